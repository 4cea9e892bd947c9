package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// copyIsRefused starts a copy of a node's data folder while the node runs a task.
func (r *rig) copyIsRefused(node *devcluster.Member) {
	long := r.startLongJob()
	// A copy of a file that is being written may be torn, which is another matter.
	r.check(node.Pause())
	r.check(exec.Command("cp", "-a", node.Dir, r.path("copy")).Run())
	r.check(node.Resume())
	r.Cleanup(func() { _ = executor.KillAll(r.ctx, r.path("copy")) })
	flags := []string{"--insecure"}
	if r.Credentials != "" {
		flags = []string{"--credentials", r.Credentials + "/nodemanager"}
	}
	command := exec.CommandContext(r.ctx, clustertest.Binary(r), append([]string{"nodemanager", "--name", node.Name, "--data-dir", r.path("copy"),
		"--listen", "127.0.0.1:0", "--join", r.Servers[0].Address}, flags...)...)
	output, _ := command.CombinedOutput()
	if command.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), "is a copy: node n1 is running at "+node.Address) {
		r.Errorf("the copy ended with %v:\n%s", command.ProcessState, output)
	}
	r.write("finish", "")
	r.wait(long, api.Job_SUCCEEDED)
	if attempts := r.words("attempts"); len(attempts) != 1 {
		r.Errorf("the original's task was started as %q", attempts)
	}
	for line := range strings.Lines(r.Servers[0].LogTail(1000)) {
		if strings.Contains(line, "gossip has news") && strings.Contains(line, "member=n1") && !strings.Contains(line, node.Address) {
			r.Errorf("the copy has gossiped: %s", line)
		}
	}
}

func TestACopyOfARunningNodesFolderIsRefused(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	node := r.Nodes[0]
	r.copyIsRefused(node)

	// The node itself may move, even to another name for the same address.
	r.check(node.Stop(r.ctx))
	node.Flags = append(node.Flags, "--advertise", strings.Replace(node.Address, "127.0.0.1", "localhost", 1))
	r.check(r.Start(r.ctx))
	r.wait(r.submit(r.shell("true")), api.Job_SUCCEEDED)
}
