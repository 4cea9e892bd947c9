//go:build linux

package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

var etcdSystem = system{
	name: etcdName, trials: []string{submissionsTrial, failoverTrial},
	version:    func() (string, error) { return versionOf("etcd", "--version") },
	newCluster: func() cluster { return &etcd{} },
}

// etcd stands for the least that a replicated write can cost: it has no jobs, and takes puts of a job's size.
type etcd struct {
	daemons
	ports []int // for clients, and then for peers
}

func (e *etcd) start(ctx context.Context, dir string, _ bool) (err error) {
	if e.ports, err = freePorts(2 * servers); err != nil {
		return err
	}
	var members []string
	for i := range servers {
		members = append(members, fmt.Sprintf("e%d=http://%s", i, loopback(e.ports[servers+i])))
	}
	for i, member := range members {
		name, peers, _ := strings.Cut(member, "=")
		clients := "http://" + loopback(e.ports[i])
		err := e.launch(ctx, dir, nil, "etcd", "--name", name, "--data-dir", filepath.Join(dir, name),
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", strings.Join(members, ","))
		if err != nil {
			return err
		}
	}
	_, err = e.leader(ctx)
	return err
}

func (e *etcd) leader(ctx context.Context) (leader int, err error) {
	err = loop.Until(ctx, 50*time.Millisecond, func() error {
		for leader = range servers {
			var status struct {
				Leader string
				Header struct {
					MemberID string `json:"member_id"`
				}
			}
			if err := (request{address: loopback(e.ports[leader]), path: "/v3/maintenance/status", body: "{}"}).into(&status); err != nil {
				return err
			}
			if status.Leader != "" && status.Leader == status.Header.MemberID {
				return nil
			}
		}
		return errors.New("no member leads")
	})
	return leader, err
}

func (e *etcd) submission(server int) request {
	encode := base64.StdEncoding.EncodeToString
	return request{address: loopback(e.ports[server]), path: "/v3/kv/put", body: fmt.Sprintf(`{"key":%q,"value":%q}`, encode([]byte("job")), encode(make([]byte, 300)))}
}
