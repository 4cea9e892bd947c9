//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

var nomadSystem = system{
	name: nomadName, trials: []string{jobsTrial, submissionsTrial, failoverTrial}, tasks: 6 * slots, slow: true,
	version:    func() (string, error) { return versionOf("nomad", "version") },
	newCluster: func() cluster { return &nomad{} },
}

// Everything that would make an agent call beyond its own cluster is off: the update check, Consul (whose
// address is a socket that does not exist), Vault, and the fingerprinters that ask clouds' metadata services.
const (
	nomadAgent = `name = "agent%[1]d"
data_dir = "%[2]s/agent%[1]d"
bind_addr = "127.0.0.1"
log_level = "WARN"
disable_update_check = true
ports {
  http = %[3]d
  rpc = %[4]d
  serf = %[5]d
}
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
limits {
  http_max_conns_per_client = 0
  rpc_max_conns_per_client = 0
}
consul {
  address = "unix://%[2]s/no-consul"
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
vault {
  enabled = false
}
`
	nomadServer = `server {
  enabled = true
  bootstrap_expect = 3
  server_join {
    retry_join = [%q, %q, %q]
    retry_interval = "1s"
  }
}
`
	nomadClient = `client {
  enabled = true
  servers = [%q, %q, %q]
  network_interface = "lo"
  cpu_total_compute = %d
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
    no_cgroups = true
  }
}
`
	nomadTaskMHz = 1000
	nomadJob     = `{"Job": {"ID": %q, "Type": "batch", "Datacenters": ["dc1"], "ParameterizedJob": %s, "TaskGroups": [{
  "Name": "group", "Count": %d, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [{
    "Name": "task", "Driver": "raw_exec", "Config": {"command": "/bin/true"}, "Resources": {"CPU": %d, "MemoryMB": 32},
    "LogConfig": {"Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1}}]}]}}`
)

// nomad takes submissions as dispatches of a parameterized job, which is its cheapest way.
type nomad struct {
	daemons
	ports []int // three for each agent
	jobs  int
}

const nomadHTTP, nomadRPC, nomadSerf = 0, 1, 2

func (n *nomad) address(agent, kind int) string { return loopback(n.ports[3*agent+kind]) }

func (n *nomad) start(ctx context.Context, dir string, workers bool) (err error) {
	if n.ports, err = freePorts(3 * (servers + 1)); err != nil {
		return err
	}
	server := fmt.Sprintf(nomadServer, n.address(0, nomadSerf), n.address(1, nomadSerf), n.address(2, nomadSerf))
	roles := []string{server, server, server}
	if workers {
		roles = append(roles, fmt.Sprintf(nomadClient, n.address(0, nomadRPC), n.address(1, nomadRPC), n.address(2, nomadRPC), slots*nomadTaskMHz))
	}
	for i, role := range roles {
		path := filepath.Join(dir, fmt.Sprintf("agent%d.hcl", i))
		config := fmt.Sprintf(nomadAgent, i, dir, n.ports[3*i+nomadHTTP], n.ports[3*i+nomadRPC], n.ports[3*i+nomadSerf]) + role
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			return err
		}
		if err := n.launch(ctx, dir, nil, "nomad", "agent", "-config", path); err != nil {
			return err
		}
	}
	return loop.Until(ctx, 200*time.Millisecond, func() error {
		if !workers {
			return n.register("template", "{}", 1)
		}
		var nodes []struct{ Status string }
		if err := n.get("/v1/nodes", &nodes); err != nil || len(nodes) == 1 && nodes[0].Status == "ready" {
			return err
		}
		return errors.New("its client is not ready")
	})
}

func (n *nomad) get(path string, reply any) error {
	return request{address: n.address(0, nomadHTTP), path: path}.into(reply)
}

func (n *nomad) register(id, parameters string, tasks int) error {
	return request{address: n.address(0, nomadHTTP), path: "/v1/jobs", body: fmt.Sprintf(nomadJob, id, parameters, tasks, nomadTaskMHz)}.into(new(any))
}

func (n *nomad) runJob(ctx context.Context, tasks int) error {
	n.jobs++
	id := fmt.Sprint("job", n.jobs)
	if err := n.register(id, "null", tasks); err != nil {
		return err
	}
	// The index makes each call wait for a change.
	for index := 0; ; {
		var job struct {
			ModifyIndex int
			Summary     map[string]struct{ Complete, Failed int }
		}
		if err := n.get(fmt.Sprintf("/v1/job/%s/summary?index=%d&wait=1s", id, index), &job); err != nil {
			return err
		}
		if group := job.Summary["group"]; group.Failed > 0 {
			return fmt.Errorf("%d tasks failed", group.Failed)
		} else if group.Complete >= tasks {
			return nil
		}
		index = job.ModifyIndex
		if !loop.Sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (n *nomad) leader(ctx context.Context) (leader int, err error) {
	err = loop.Until(ctx, 100*time.Millisecond, func() error {
		var configuration struct {
			Servers []struct {
				Address       string
				Leader, Voter bool
			}
		}
		if err := n.get("/v1/operator/raft/configuration", &configuration); err != nil {
			return err
		}
		voters := 0
		for _, server := range configuration.Servers {
			for i := range servers {
				if server.Leader && server.Address == n.address(i, nomadRPC) {
					leader = i
				}
			}
			if server.Voter {
				voters++
			}
		}
		if voters < servers {
			return fmt.Errorf("only %d servers vote", voters)
		}
		return nil
	})
	return leader, err
}

func (n *nomad) submission(server int) request {
	return request{address: n.address(server, nomadHTTP), path: "/v1/job/template/dispatch", body: "{}"}
}
