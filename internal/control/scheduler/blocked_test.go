package scheduler_test

import (
	"fmt"
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

// These tests hold that a job which cannot start, or a task which never ends, holds up nothing that could.

// neverEnding lets the tasks of some jobs run for ever. The others take 1 to 3 seconds, and seldom end together.
func neverEnding(jobs ...uint64) func(fsm.AttemptKey) int64 {
	return func(key fsm.AttemptKey) int64 {
		if slices.Contains(jobs, key.Job) {
			return forever(key)
		}
		return 1000 + key.Index*key.Index*7919%2000
	}
}

func on(nodes ...string) []*api.Constraint {
	return []*api.Constraint{{Label: "name", Operator: api.Constraint_IN, Values: nodes}}
}

func wantStarted(w *World, job uint64) {
	w.T.Helper()
	if w.Status(job).State == api.Job_PREP {
		w.T.Fatalf("job %d has not started: %s", job, scheduler.NewExplainer(w.Input()).Explain(w.View().Job(job)).Summary)
	}
}

func TestAJobStartsBehindAnyNumberOfBlockedSizes(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	for i := range 400 {
		w.Submit(&api.JobSpec{Resources: CPUs(float64(i+1) / 1000), Constraints: on("absent"), WaitForNode: true})
		w.Submit(&api.JobSpec{Constraints: on(fmt.Sprint("absent", i)), WaitForNode: true})
	}
	jobs := []uint64{w.Submit(&api.JobSpec{Constraints: on("n1")}), w.Submit(&api.JobSpec{Constraints: on("n1", "n2")}), w.Submit(&api.JobSpec{Constraints: on("n1", "n3")})}
	w.Run(2000, forever, nil)
	for _, job := range jobs {
		wantStarted(w, job)
	}
}

func TestAGuaranteeIsWonBackForAJobBehindOneThatCannotStart(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	w.Queues(&api.Queue{Name: "default", Preemptible: true}, &api.Queue{Name: "owner", Guarantee: percent(50)})
	w.Submit(&api.JobSpec{Array: Tasks(4)})
	w.Schedule()
	w.Submit(&api.JobSpec{Queue: "owner", Resources: CPUs(4)})
	job := w.Submit(&api.JobSpec{Queue: "owner"})
	w.Run(2000, forever, nil)
	wantStarted(w, job)
}

func TestALargeTaskStartsBehindAHigherPriorityThatCannot(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	w.Submit(&api.JobSpec{Array: Tasks(endless)})
	w.Run(5000, varied, nil)
	w.As("analyst").Submit(&api.JobSpec{Resources: CPUs(64), Priority: api.Priority_HIGH, WaitForNode: true})
	job := w.Submit(&api.JobSpec{Resources: CPUs(4)})
	w.Run(12_000+2*3000, varied, nil)
	wantStarted(w, job)
}

func TestAReservationMovesOnFromNodesWhoseTasksNeverEnd(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), nodeNames(3)...)
	services := []uint64{w.Submit(&api.JobSpec{Constraints: on("n1")}), w.Submit(&api.JobSpec{Constraints: on("n2")})}
	w.Submit(&api.JobSpec{Array: Tasks(endless)})
	w.Schedule()
	job := w.As("analyst").Submit(&api.JobSpec{Resources: CPUs(4)})
	w.Run(2*61_000+2*3000, neverEnding(services...), nil)
	wantStarted(w, job)
}

func TestAReservationThatKeepsNothingYetStandsInNoOthersWay(t *testing.T) {
	for _, queue := range []string{"default", "other"} {
		t.Run(queue, func(t *testing.T) {
			w := New(t)
			w.AddNodes(CPUs(5), "n1")
			w.Queues(&api.Queue{Name: "default"}, &api.Queue{Name: "other"})
			service := w.Submit(&api.JobSpec{})
			w.Submit(&api.JobSpec{Array: Tasks(endless)})
			w.Schedule()
			w.As("analyst").Submit(&api.JobSpec{Resources: CPUs(5)})
			w.Run(15_000, neverEnding(service), nil)
			job := w.As("etl").Submit(&api.JobSpec{Queue: queue, Resources: CPUs(4)})
			w.Run(12_000+2*3000, neverEnding(service), nil)
			wantStarted(w, job)
		})
	}
}

func TestAQueueWorksOnWhileItsLargeTaskWaitsForALongOneElsewhere(t *testing.T) {
	for name, scarce := range map[string]*api.Resources{"a GPU": {Cpus: 4, Gpus: 1}, "a count": {Cpus: 4, Counts: map[string]int64{"db": 1}}} {
		t.Run(name, func(t *testing.T) {
			w := New(t)
			w.AddNodes(&api.Resources{Cpus: 16, Gpus: 1}, "n1")
			queues := []*api.Queue{{Name: "default"}, {Name: "capped", Max: &api.Share{Resources: CPUs(4)}}}
			w.Do(&api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues, Counts: map[string]int64{"db": 1}}})
			long := w.Submit(&api.JobSpec{Resources: scarce})
			w.Schedule()
			large := w.Submit(&api.JobSpec{Queue: "capped", Resources: scarce})
			w.Submit(&api.JobSpec{Queue: "capped", Array: Tasks(endless)})
			w.Run(30_000, neverEnding(long), func() {
				if used := w.View().QueueUse("capped", "").Used.MilliCPU; used < 4000 {
					t.Fatalf("the queue uses only %d thousandths of a CPU", used)
				}
			})
			w.Run(2000+2*3000, varied, nil)
			wantStarted(w, large)
		})
	}
}

func TestRetriesThatWaitForAnotherNodeHoldUpNoOtherJob(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "busy")
	w.Submit(&api.JobSpec{})
	w.Schedule()
	w.AddNodes(CPUs(100), "n1")
	array := w.Submit(&api.JobSpec{Array: Tasks(100)})
	w.Schedule()
	w.Advance(10)
	w.End(api.Attempt_NODE_FAULT, w.Live(array)...)
	job := w.Submit(&api.JobSpec{})
	w.Schedule()
	wantStarted(w, job)
	if reason := scheduler.NewExplainer(w.Input()).Explain(w.View().Job(array)); reason.Limit != "avoiding_node" {
		t.Errorf("the array waits for %s: %s", reason.Limit, reason.Summary)
	}
}

func TestARetryIsNotSaidToAvoidANodeOnceItWouldTakeAny(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1", "n2")
	job := w.Submit(&api.JobSpec{Retries: 1})
	w.Schedule()
	w.Do(w.Report(w.Live(job)[0], &statepb.AttemptEnd{Outcome: api.Attempt_EXIT_CODE, ExitCode: 1}))
	w.Advance(31_000)
	if reason := scheduler.NewExplainer(w.Input()).Explain(w.View().Job(job)); reason.Limit != "turn" {
		t.Errorf("it waits for %s: %s", reason.Limit, reason.Summary)
	}
}

// The master ends only after its container, so room that is kept until it ends is kept for ever.
func TestRoomIsNotKeptFromAMasterThatALargeTaskWaitsFor(t *testing.T) {
	for name, nodeCPUs := range map[string]float64{"on a node": 4, "under a maximum": 16} {
		t.Run(name, func(t *testing.T) {
			w := New(t)
			w.AddNodes(CPUs(nodeCPUs), "n1")
			w.Queues(&api.Queue{Name: "default", Max: &api.Share{Resources: CPUs(min(nodeCPUs, 5))}})
			first := w.Submit(&api.JobSpec{Resources: CPUs(2)})
			w.Schedule()
			large := w.Submit(&api.JobSpec{Resources: CPUs(min(nodeCPUs, 5))})
			w.Submit(&api.JobSpec{})
			w.Run(5000, neverEnding(first), nil)
			application := w.Submit(Application(&api.JobSpec{}))
			w.Schedule()
			w.End(api.Attempt_SUCCEEDED, w.Live(first)...)
			w.Run(15_000, forever, nil)

			master := w.Live(application)[0]
			id := fsm.AttemptID(w.View().Job(application), master)
			w.Do(&api.RegisterMasterRequest{AttemptId: id})
			w.Do(&api.AllocateRequest{AttemptId: id, Asks: []*api.Ask{{Id: "work", Count: 1}}})
			w.Run(2000, forever, nil)
			if len(w.Live(application)) != 2 {
				t.Fatal("the master has no container:", scheduler.NewExplainer(w.Input()).Explain(w.View().Job(application)).Summary)
			}
			w.Do(&api.FinishApplicationRequest{AttemptId: id, State: api.Job_SUCCEEDED})
			w.End(api.Attempt_SUCCEEDED, w.Live(application)...)
			w.Schedule()
			wantStarted(w, large)
		})
	}
}

func TestAnOvergrownUserOnlyFinishesJobsAndPreemptsNobody(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "n1")
	w.Queues(&api.Queue{Name: "default", Preemptible: true}, &api.Queue{Name: "owner", Guarantee: percent(100)})
	array := w.Submit(&api.JobSpec{Queue: "owner", Array: &api.Array{Ranges: Tasks(5).Ranges, MaxParallel: 1}})
	ending := w.Do(Batch(w.Pipeline(&api.JobSpec{Queue: "owner"}, 1))).Jobs[0].Job
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, slices.Concat(w.Live(array), w.Live(ending))...)
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(ending)}})
	waiting := w.Submit(&api.JobSpec{Queue: "owner"})
	other := w.As("analyst").Submit(&api.JobSpec{Array: Tasks(5)})
	for range 3 {
		w.Advance(10_000)
		in := w.Input()
		in.Overgrown = map[string]string{"etl": "too large"}
		if proposal := w.Scheduler.Pass(in); proposal != nil {
			w.Do(proposal)
		}
	}
	// The final stage takes no CPU, so the other user has both.
	preempted := slices.ContainsFunc(w.Live(other), func(key fsm.AttemptKey) bool { return w.View().Attempt(key).Stop != nil })
	if len(w.Live(array))+len(w.Live(waiting)) > 0 || len(w.Live(ending)) != 1 || len(w.Live(other)) != 2 || preempted {
		t.Errorf("these run: %v", slices.Collect(w.View().Live()))
	}
}
