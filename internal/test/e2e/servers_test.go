package e2e

import (
	"encoding/json"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// steady is for tests in which only their own steps should move leadership, however busy the machine.
var steady = []string{"--election-timeout", "1s"}

// checkNetwork has the members probe each other. What doctor thinks of this machine's disk is left aside.
func (r *rig) checkNetwork() {
	r.Helper()
	report := must(r.client.Diagnose(r.ctx))(r)
	if len(report.Members) != len(r.Members()) || slices.ContainsFunc(report.Findings, func(f *api.Finding) bool { return f.Check != "disk" }) {
		r.Fatalf("doctor finds %v", report)
	}
}

func TestServersAreRemovedAddedAndReplaced(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, ServerFlags: steady})
	r.checkNetwork()
	leader, down := r.leader(), r.follower()
	up := r.Servers[slices.IndexFunc(r.Servers, func(m *devcluster.Member) bool { return m != leader && m != down })]

	r.wipe(down)
	r.command(1, "no majority", "cluster", "remove", up.Name)
	r.command(1, `no such server "s9"`, "cluster", "remove", "s9")
	r.command(1, "jobtracker server --name "+down.Name+"(?s:.*)has no vote after", "cluster", "replace", down.Name, "--timeout", "200ms")
	r.check(down.Start())
	r.command(0, "3 servers, and can lose 1", "cluster", "replace", down.Name)

	leader = r.leader()
	r.command(0, "removed "+leader.Name+"; the cluster has 2 servers", "cluster", "remove", leader.Name)
	r.wipe(leader)
	r.check(leader.Start())
	r.command(0, "3 servers, and can lose 1", "cluster", "add", leader.Name)
	r.wait(r.submit(r.shell("true")), api.Job_SUCCEEDED)

	r.command(1, "has not left", "node", "forget", "n1")
	r.check(r.Nodes[0].Stop(r.ctx))
	r.until("the node has gone", func() bool { return slices.Contains([]string{"left", "lost"}, r.nodeState("n1")) })
	r.command(0, "forgot n1", "node", "forget", "n1")
	if state := r.nodeState("n1"); state != "" {
		t.Errorf("the forgotten node is %s", state)
	}
	r.check(r.Start(r.ctx))
}

func TestMembersReachEachOtherByNameAndOverIPv6(t *testing.T) {
	for _, c := range []struct{ name, listen, advertise string }{{"name", "127.0.0.1", "localhost"}, {"IPv6", "::1", "::1"}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp", net.JoinHostPort(c.listen, "0"))
			if err != nil {
				t.Skipf("this machine has no %s: %v", c.listen, err)
			}
			listener.Close()
			r := &rig{T: t, ctx: t.Context(), dir: t.TempDir()}
			r.Cluster = must(devcluster.New(devcluster.Config{Binary: clustertest.Binary(t), Dir: t.TempDir(), Servers: 3, Nodes: 1, ServerFlags: steady}))(r)
			defer r.Close()
			for _, member := range r.Members() {
				_, port, _ := net.SplitHostPort(member.Address)
				member.Address = net.JoinHostPort(c.advertise, port)
				member.Flags = append(member.Flags, "--listen", net.JoinHostPort(c.listen, port), "--advertise", member.Address)
			}
			r.check(r.Start(r.ctx))
			r.client = clustertest.Client(t, r.Cluster)
			r.checkNetwork()
			r.leader().Kill()
			id := r.submit(r.shell(`sh "$JOBTRACKER_TASK_DIR/hello.sh"`), client.File{Path: r.write("hello.sh", "echo hello")})
			r.wait(id, api.Job_SUCCEEDED)
			r.command(0, "hello", "job", "logs", id)
		})
	}
}

func TestADaemonTakesFlagsOverVariablesOverItsFile(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1})
	server := r.Servers[0]
	r.check(server.Stop(r.ctx))
	r.check(os.Truncate(server.LogPath, 0))
	file := r.write("server.yaml", "\ufeffLog_Format: text\r\nlog-level: error\r\nmax-unfinished-jobs: 1\r\n")
	server.Flags, server.Env = []string{"--config", file, "--log-level", "info"}, []string{"JOBTRACKER_LOG_FORMAT=JSON", "JOBTRACKER_LOG_LEVEL=error"}
	r.check(r.Start(r.ctx))
	r.command(0, "", "submit", "--", "true")
	r.command(1, "of the limit of 1;", "submit", "--", "true")
	for line := range strings.Lines(server.LogTail(100)) {
		if !json.Valid([]byte(line)) {
			t.Errorf("this line of the log is not JSON: %q", line)
		}
	}

	check := []string{"server", "--check", "--insecure", "--data-dir", "unused", "--expect", "1"}
	r.command(0, `max-unfinished-jobs +1 +\S*server.yaml`, append(check, "--config", file)...)
	r.command(1, "log.level", append(check, "--config", r.write("typo.yaml", "log_lvl: info"))...)
	r.command(1, "not HOST:PORT", append(check, "--listen", "127.0.0.1")...)
	r.command(2, "debug, info, warn or error", append(check, "--log-level", "loud")...)
	r.command(1, "--join", "nodemanager", "--check", "--insecure", "--data-dir", "unused")
	if _, err := os.Stat(r.path("unused")); err == nil {
		t.Error("a check made the data folder")
	}
}
