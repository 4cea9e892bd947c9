//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/server/devcluster"
)

// ours is three servers and, with workers, two node managers.
type ours struct {
	*devcluster.Cluster
	binary string
	secure bool
	jobs   bench.Jobs
	tls    *tls.Config
}

func ourSystem(binary string, secure bool) system {
	s := system{name: plainName, tasks: 2000, trials: []string{jobsTrial, submissionsTrial, failoverTrial, blockedTrial, steadyTrial}}
	if secure {
		s.name, s.trials = secureName, []string{jobsTrial, submissionsTrial, failoverTrial}
	}
	s.version = func() (string, error) {
		output, err := exec.Command(binary, "version").Output()
		if words := strings.Fields(string(output)); err == nil && len(words) > 1 {
			return strings.TrimSuffix(words[1], ","), nil
		}
		return "", fmt.Errorf("%s does not run; try 'make build'", binary)
	}
	s.newCluster = func() cluster { return &ours{binary: binary, secure: secure} }
	return s
}

func (o *ours) start(ctx context.Context, dir string, workers bool) (err error) {
	members := devcluster.Config{Binary: o.binary, Dir: dir, Servers: servers, Secure: o.secure, NodeFlags: []string{"--cpus", fmt.Sprint(slots / 2)}}
	if workers {
		members.Nodes = 2
	}
	if o.Cluster, err = devcluster.Start(ctx, members); err != nil {
		return err
	}
	config := o.ClientConfig()
	if o.jobs.Client, err = client.New(config); err != nil || !o.secure {
		return err
	}
	pem, err := os.ReadFile(config.CAFile)
	o.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", MinVersion: tls.VersionTLS12}
	o.tls.RootCAs.AppendCertsFromPEM(pem)
	return err
}

func (o *ours) close() {
	if o.jobs.Client != nil {
		o.jobs.Client.Close()
	}
	if o.Cluster != nil {
		o.Close()
	}
}

func (o *ours) runJob(ctx context.Context, tasks int) error { return o.jobs.Run(ctx, tasks, 0, nil) }

func (o *ours) serverPIDs() (pids []int) {
	for _, server := range o.Servers {
		pids = append(pids, server.PID())
	}
	return pids
}

func (o *ours) leader(ctx context.Context) (int, error) {
	leader, err := o.Leader(ctx)
	return slices.Index(o.Servers, leader), err
}

func (o *ours) submission(server int) request {
	return request{
		address: o.Servers[server].Address, path: apiconnect.JobServiceSubmitJobProcedure,
		body: `{"spec":{"command":{"argv":["/bin/true"]}}}`, token: o.ClientConfig().Token, tls: o.tls,
	}
}

func (o *ours) stop(ctx context.Context, server int, signal syscall.Signal) error {
	if signal == syscall.SIGKILL {
		o.Servers[server].Kill()
		return nil
	}
	return o.Servers[server].Stop(ctx)
}

func (o *ours) restart(ctx context.Context, _ int) error { return o.Start(ctx) }
