package accesstest

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestAUserWhoFillsTheDiskThroughTmpLosesThoseFiles(t *testing.T) {
	if os.Geteuid() != 0 || !mayMount() {
		t.Skip("a small disk needs root, and the right to mount")
	}
	t.Parallel()
	dir := must(os.MkdirTemp("/var/tmp", "jobtracker-accounts-"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1, OwnAccounts: true})
	node := c.Nodes[0]
	// The node's own /tmp is a disk of 40 MiB, which holds its data folder too.
	c.restart(node, func() {
		node.Binary = dir + "/jobtracker"
		c.check(os.WriteFile(node.Binary, must(os.ReadFile(clustertest.Binary(t))), 0o755))
		node.Launch = func(command *exec.Cmd) error {
			script := fmt.Sprintf(`mount -n -t tmpfs -o size=40m tmpfs /tmp; cp -a %s /tmp/node; mount -n --bind /tmp/node %[1]s; exec "$@"`, node.Dir)
			command.Path, command.Args = "/bin/sh", append([]string{"sh", "-ec", script, "sh"}, command.Args...)
			command.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
			return nil
		}
	})
	c.wantRun("analyst", "head -c 5000000 /dev/zero >/tmp/results", "")
	etl := c.as(c.token("etl", api.Token_USER))
	for _, fill := range []string{"cat /dev/zero >/tmp/large; sleep 600", "mkdir /tmp/parts; head -c 45000000 /dev/zero | split -b 1000000 - /tmp/parts/"} {
		job := must(etl.Wait(c.ctx, c.submit(etl, shell(fill)), nil))
		if got := c.firstAttempt(job.Id); job.State != api.Job_FAILED || got.Outcome == api.Attempt_NODE_FAULT {
			t.Errorf("%q ended with %v", fill, got)
		}
		c.wantRun("analyst", "ls -d /tmp/large /tmp/parts /tmp/results 2>/dev/null; head -c 5000000 /dev/zero >file && rm file", "/tmp/results")
	}
}
