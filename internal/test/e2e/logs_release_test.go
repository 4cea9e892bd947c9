//go:build upgrade

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestASearchIsRefusedByNameUntilTheUpgradeIsFinalized(t *testing.T) {
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1})
	r.command(0, "", "run", "--array", "1-2", "--", "echo", "old")
	check := func() {
		r.equal(r.command(0, "", "job", "logs", "1"), "[1] old\n[2] old\n")
		r.command(2, "searching logs needs cluster version 2", "job", "logs", "1", "--grep", "old")
		r.command(1, "searching logs needs cluster version 2", "job", "logs", "1", "--lines", "1")
	}
	check()
	r.check(r.Servers[0].Stop(r.ctx))
	r.Servers[0].Binary = clustertest.Binary(t)
	r.check(r.Start(r.ctx))
	check()

	r.check(r.Nodes[0].Stop(r.ctx))
	r.Nodes[0].Binary = clustertest.Binary(t)
	r.check(r.Start(r.ctx))
	r.command(0, "", "cluster", "upgrade", "--finalize")
	r.equal(r.command(0, "", "job", "logs", "1", "--grep", "old", "--lines", "1"), "[1] old\n[2] old\n")
}

// This needs no release. It is here, with the other job of its size, because it is too slow for every run.
func TestTasksPastTheStatesRecordsHaveTheirRowsAndLogs(t *testing.T) {
	const tasks = 10_020
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, NodeFlags: []string{"--cpus", "8"}})
	spec := r.shell("echo task $JOBTRACKER_TASK_INDEX")
	spec.Array = array(tasks)
	r.wait(r.submit(spec), api.Job_SUCCEEDED)
	r.stopNodes()

	listed := 0
	for task, err := range r.client.Tasks(r.ctx, &api.ListTasksRequest{JobId: "1", PageSize: 1000}) {
		if a := must(task, err)(r).Attempts[0]; a.Node != "n1" || a.FinishTime == nil || task.Incomplete != "" {
			t.Fatalf("got %v", task)
		}
		listed++
	}
	last := must(r.client.Poll(r.ctx, &api.WaitJobRequest{Id: "1", TaskIndexes: []int64{tasks}}))(r).Tasks.Tasks[0].Attempts[0]
	if _, page := r.request(http.MethodGet, r.Servers[0], "/jobs/"+r.job("1").Id+"?attempt="+last.Id, ""); listed != tasks || last.Node != "n1" || !strings.Contains(page, ">task 10020\n") {
		t.Errorf("%d tasks are listed, the last is %v, or its page lacks its log", listed, last)
	}
	r.equal(r.command(0, "", "job", "logs", "1", "--grep", "task (7|10019)$"), "[7] task 7\n[10019] task 10019\n")
	r.equal(strings.ReplaceAll(r.command(0, "", "job", "logs", "1", "--no-labels"), "task ", ""), sequence(tasks))
}
