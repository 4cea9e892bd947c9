//go:build upgrade

package e2e

import (
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestTheCommandLinePrintsOutputInTurnFromServersOfTheRelease(t *testing.T) {
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1})
	r.checkOrderOfOutput()

	run := r.startRun("echo 1; test $JOBTRACKER_ATTEMPT != 0 || exec sleep 600; echo 2")
	r.rerun(run, 2)
	r.equal(run.finish(0, "the task starts again"), "1\n2\n")

	r.Nodes[0].Kill()
	r.command(1, "all of it is missing", "job", "logs", "last", "--retry-for", "1s")
}

func TestTheCommandLineHidesTheSecretsThatServersOfTheReleaseSend(t *testing.T) {
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1, Secure: true})
	for _, args := range [][]string{{"run", "--json", "--env", "PASS=planted", "--", "true"}, {"job", "show", "1", "--json"}, {"job", "wait", "1", "--json"}} {
		if out := r.command(0, `"PASS": "\(redacted\)"`, args...); strings.Contains(out, "planted") {
			t.Errorf("%q prints the value:\n%s", args, out)
		}
	}
	r.command(0, "PASS=planted", "job", "show", "1", "--secrets")
}

func TestAFailureThatTheReleaseKeptNoDetailsOfGetsTrueAnswers(t *testing.T) {
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1, NodeFlags: []string{"--cpus", "8"}})
	r.command(0, "", "submit", "--array", "1-10100", "--", "sh", "-c", "echo out $JOBTRACKER_TASK_INDEX; exit 3")
	r.wait("1", api.Job_FAILED)
	r.command(1, "task 10100 has failed, and", "job", "logs", "1", "--failed", "--task", "10100")

	r.check(r.Servers[0].Stop(r.ctx))
	r.Servers[0].Binary = clustertest.Binary(t)
	r.check(r.Start(r.ctx))
	r.equal(r.command(0, "", "job", "logs", "1", "--failed", "--task", "10100"), "out 10100\n")
	r.equal(r.command(0, "", "job", "logs", "1", "--task", "10100"), "out 10100\n")
	r.command(0, `task 10100 +0 +failed`, "job", "show", "1", "--tasks")
}
