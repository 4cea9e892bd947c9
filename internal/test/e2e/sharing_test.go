package e2e

import (
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func alive(pid string) bool {
	_, err := os.Stat("/proc/" + pid)
	return err == nil
}

func TestADrainHoldsAcrossAFailoverAndLeavesNoProcess(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2, NodeFlags: []string{"--cpus", "1"}})
	spec := r.shell(`trap '' TERM; echo $$ >> $JOBTRACKER_NODE; until [ -e open ]; do sleep 0.05; done`)
	spec.Array, spec.KillGrace = array(2), durationpb.New(time.Hour)
	id := r.submit(spec)
	r.until("the cluster is full", func() bool { return len(r.words("n1"))+len(r.words("n2")) == 2 })
	must(r.client.DrainNode(r.ctx, &api.DrainNodeRequest{Name: "n1", Deadline: durationpb.New(2 * time.Second)}))(r)
	r.leader().Kill()
	r.until("n1 is drained", func() bool { return r.nodeState("n1") == "drained" })
	if alive(r.words("n1")[0]) {
		t.Fatal("a process is left on a drained node")
	}
	if why := must(r.client.Explain(r.ctx, &api.ExplainJobRequest{Id: id}))(r); why.Limit != "capacity" && why.Limit != "nodes_out" {
		t.Errorf("the task waits because of %v", why)
	}
	r.write("open", "")
	if r.wait(id, api.Job_SUCCEEDED); len(r.words("n1")) != 1 || len(r.words("n2")) != 2 {
		t.Errorf("n1 ran %v, and n2 %v", r.words("n1"), r.words("n2"))
	}
}

func TestPreemptionGivesAGraceAndCostsNoRetry(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, NodeFlags: []string{"--cpus", "2"}})
	queues := []*api.Queue{{Name: "default", Preemptible: true}, {Name: "owner", Guarantee: &api.Share{Percent: 50}}}
	must(r.client.ApplyQueues(r.ctx, &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues}}))(r)
	borrower := r.shell(`trap 'echo saved >> checkpoints; exit 1' TERM; echo started >> starts; until [ -e open ]; do sleep 0.05; done`)
	borrower.Array = array(2)
	borrowed := r.submit(borrower)
	r.until("the borrower has the node", func() bool { return len(r.words("starts")) == 2 })
	r.leader().Kill()
	owner := r.shell("touch open")
	owner.Queue = "owner"
	r.wait(r.submit(owner), api.Job_SUCCEEDED)
	r.wait(borrowed, api.Job_SUCCEEDED)
	preempted := slices.ContainsFunc(r.tasks(borrowed, ""), func(task *api.Task) bool { return task.Attempts[0].Outcome == api.Attempt_PREEMPTED })
	if !preempted || len(r.words("starts")) != 3 || len(r.words("checkpoints")) != 1 {
		t.Errorf("starts %v, checkpoints %v, tasks %v", r.words("starts"), r.words("checkpoints"), r.tasks(borrowed, ""))
	}
}

func TestANodeThatFailsEverythingIsTakenOut(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 2, NodeFlags: []string{"--cpus", "2"}})
	spec := r.shell(`[ $JOBTRACKER_NODE != n1 ] && sleep 0.1`)
	spec.Array = array(40)
	if r.wait(r.submit(spec), api.Job_SUCCEEDED); r.nodeState("n1") != "quarantined" {
		t.Errorf("n1 is %s", r.nodeState("n1"))
	}
	must(r.client.ResumeNode(r.ctx, &api.ResumeNodeRequest{Name: "n1"}))(r)
	spec = r.shell("false")
	spec.Array = array(40)
	if r.wait(r.submit(spec), api.Job_FAILED); r.nodeState("n1")+r.nodeState("n2") != "readyready" {
		t.Errorf("a job that fails everywhere left the nodes %s and %s", r.nodeState("n1"), r.nodeState("n2"))
	}
}

func TestAFailuresLogOutlastsItsNode(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	failure := r.wait(r.submit(r.shell(`seq 100000 >&2; echo no such table >&2; exit 7`)), api.Job_FAILED).Failure
	r.stopNodes()
	r.wipe(r.Nodes...)
	log := r.client.Log(r.ctx, &api.ReadLogRequest{AttemptId: failure.Id, Stream: api.LogStream_STDERR})
	r.equal(string(must(io.ReadAll(log))(r)), sequence(100_000)+"no such table\n")
	if failure.ExitCode != 7 || log.Notice() != "" || log.Dropped() != 0 {
		t.Errorf("exit code %d, notice %q, %d bytes dropped", failure.ExitCode, log.Notice(), log.Dropped())
	}
}
