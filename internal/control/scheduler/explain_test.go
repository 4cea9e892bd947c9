package scheduler_test

import (
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func TestEveryLimitIsNamedWithItsNumbersAndHolders(t *testing.T) {
	two := &api.Share{Resources: CPUs(2)}
	counted := func(name string, n int64) *api.Resources { return &api.Resources{Counts: map[string]int64{name: n}} }
	for _, c := range []struct {
		limit, summary string
		queue          *api.Queue
		holder, waiter *api.JobSpec
		then           func(w *World)
	}{
		{limit: "queue_max", summary: "queue default uses 2 CPUs of its maximum of 2 CPUs, and this needs 1 CPU more", queue: &api.Queue{Max: two}, holder: &api.JobSpec{Resources: CPUs(2)}},
		{limit: "user_max", summary: "user etl in queue default uses 1.5 CPUs of its maximum of 2 CPUs", queue: &api.Queue{UserMax: two}, holder: &api.JobSpec{Resources: CPUs(1.5)}},
		{limit: "queue_running_jobs", summary: "queue default is at its limit on running jobs: 1 of 1", queue: &api.Queue{MaxRunningJobs: 1}, holder: &api.JobSpec{}},
		{limit: "user_running_jobs", summary: "user etl in queue default is at its limit on running jobs: 1 of 1", queue: &api.Queue{UserMaxRunningJobs: 1}, holder: &api.JobSpec{}},
		{limit: "cluster_count", summary: "2 of the cluster's 3 db are in use, and it needs 2", holder: &api.JobSpec{Resources: counted("db", 2)}, waiter: &api.JobSpec{Resources: counted("db", 2)}},
		{limit: "capacity", summary: "it needs 2 CPUs, and the most that is free on the 1 node that could run it is 1 CPU", holder: &api.JobSpec{Resources: CPUs(3)}, waiter: &api.JobSpec{Resources: CPUs(2)}},
		{limit: "capacity", summary: "it needs 1 licence, and the most that is free", holder: &api.JobSpec{Resources: counted("licence", 1)}, waiter: &api.JobSpec{Resources: counted("licence", 1)}},
		{limit: "no_node", summary: "each task needs 1 GPU, but the largest node has 0 GPUs", waiter: &api.JobSpec{Resources: &api.Resources{Gpus: 1}, WaitForNode: true}},
		{limit: "nodes_out", summary: "no node that could run it takes tasks: n1 is drained", waiter: &api.JobSpec{Hold: true}, then: func(w *World) {
			w.Do(&statepb.DrainNode{Name: "n1"})
			w.Do(&api.UpdateJobRequest{Id: "last", Held: new(false)})
		}},
		{limit: "held", summary: "it is held", waiter: &api.JobSpec{Hold: true}},
		{limit: "dependency", summary: "it waits for job_202601310900_0001 (RUNNING) to fail", holder: &api.JobSpec{}, waiter: &api.JobSpec{After: []*api.Dependency{{JobId: "1", Condition: api.Dependency_FAILURE}}}},
		{limit: "max_parallel", summary: "it runs 2 tasks, which is its own limit", waiter: &api.JobSpec{Array: &api.Array{Ranges: Tasks(9).Ranges, MaxParallel: 2}}},
		{limit: "retry_delay", summary: "1 task waits to be tried again after a failure, task 0 in 1s", waiter: &api.JobSpec{Retries: 1}, then: func(w *World) { w.End(api.Attempt_EXIT_CODE, w.Live(1)...) }},
	} {
		t.Run(c.limit, func(t *testing.T) {
			w := New(t)
			w.AddNodes(&api.Resources{Cpus: 4, Counts: map[string]int64{"licence": 1}}, "n1")
			if c.queue == nil {
				c.queue = &api.Queue{}
			}
			c.queue.Name = "default"
			w.Do(&api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{c.queue}, Counts: map[string]int64{"db": 3}}})
			if c.holder != nil {
				w.Submit(c.holder)
			}
			if c.waiter == nil {
				c.waiter = &api.JobSpec{}
			}
			waiter := w.Submit(c.waiter)
			if w.Schedule(); c.then != nil {
				c.then(w)
			}
			explainer := scheduler.NewExplainer(w.Input())
			reason := explainer.Explain(w.View().Job(waiter))
			if reason.Limit != c.limit || !strings.Contains(reason.Summary, c.summary) || reason.Remedy == "" {
				t.Fatalf("got %+v", reason)
			}
			if holders := explainer.Holders(reason); c.holder != nil && c.limit != "dependency" && (len(holders) != 1 || holders[0].JobId != w.ID(1)) {
				t.Errorf("holders: %v", holders)
			}
		})
	}
}

func TestAJobOnAnEmptyClusterSaysSo(t *testing.T) {
	w := New(t)
	job := w.Submit(&api.JobSpec{})
	if reason := scheduler.NewExplainer(w.Input()).Explain(w.View().Job(job)); reason.Summary != "the cluster has no nodes yet" {
		t.Errorf("got %+v", reason)
	}
}
