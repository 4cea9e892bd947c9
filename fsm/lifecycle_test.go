package fsm_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func nodeOf(w *World, key fsm.AttemptKey) string { return w.View().Attempt(key).NodeId }

func lose(w *World, node string) { w.Do(&statepb.NodeGone{NodeId: node, Incarnation: 1}) }

// startPipeline runs the setup of a job, and places what follows.
func startPipeline(w *World, maps, reduces int64) uint64 {
	job := w.Do(Batch(w.Pipeline(&api.JobSpec{}, reduces))).Jobs[0].Job
	w.Schedule()
	w.Do(w.Report(w.Live(job)[0], &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, NextStageTasks: maps}))
	w.Schedule()
	return job
}

func TestEventsTellAJobsLife(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{})
	id := w.ID(job)
	w.Do(&api.UpdateJobRequest{Id: "last", Priority: api.Priority_HIGH})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	w.Advance(7 * day)
	var got []string
	for _, e := range w.View().EventsAfter(0, 10) {
		got = append(got, fmt.Sprint(e.Sequence, e.Type, e.State, e.Priority))
	}
	want := []string{"1 JOB_ADDED PREP NORMAL", "2 JOB_UPDATED PREP HIGH", "3 JOB_UPDATED RUNNING HIGH", "4 JOB_UPDATED SUCCEEDED HIGH", "5 JOB_REMOVED SUCCEEDED HIGH"}
	if _, err := w.View().FindJob(id, ""); !slices.Equal(got, want) || err.GetReason() != api.Error_EXPIRED {
		t.Errorf("events %q; the job is then %v", got, err)
	}
}

func TestRetriesBackOffAndMoveToAnotherNode(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1", "n2", "n3")
	job := w.Submit(&api.JobSpec{Retries: 2, RetryDelay: durationpb.New(1e9)})
	nodes := map[string]bool{}
	for _, delay := range []int64{1000, 2000} {
		w.Schedule()
		nodes[nodeOf(w, w.Live(job)[0])] = true
		w.End(api.Attempt_EXIT_CODE, w.Live(job)...)
		w.Advance(delay - 1)
		if w.Schedule(); len(w.Live(job)) != 0 {
			t.Fatalf("a retry came before %d ms", delay)
		}
		w.Advance(1)
	}
	w.Schedule()
	if nodes[nodeOf(w, w.Live(job)[0])] = true; len(nodes) != 3 {
		t.Errorf("three attempts used the nodes %v", nodes)
	}
	w.End(api.Attempt_EXIT_CODE, w.Live(job)...)
	wantState(w, job, api.Job_FAILED, "failed 3 times, last on node")
}

func TestALostNodeCostsNoRetryAndItsLateReportIsRefused(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "n1")
	job, once := w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{NoRerun: true})
	w.Schedule()
	late := w.Report(w.Live(job)[0], &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED})
	lose(w, "n1")
	wantState(w, once, api.Job_FAILED, "node n1 was lost; it may have started, and its job allows no rerun")
	w.AddNodes(CPUs(2), "n2")
	w.Schedule()
	w.Do(late)
	late.Ended[0].AttemptId = fsm.AttemptID(w.View().Job(job), w.Live(job)[0])
	w.Do(late)
	wantState(w, job, api.Job_RUNNING, "")
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	wantState(w, job, api.Job_SUCCEEDED, "")
}

func TestARestartedNodeKeepsWhatItListsAndLosesTheRest(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "n1")
	job := w.Submit(&api.JobSpec{Array: Tasks(2)})
	w.Schedule()
	kept := w.Live(job)[1]
	info := &statepb.NodeInfo{Id: "n1", Name: "n1", Incarnation: 2, Capacity: CPUs(2)}
	w.Do(&statepb.RegisterNode{Node: info, AttemptIds: []string{fsm.AttemptID(w.View().Job(job), kept)}})
	lose(w, "n1") // A verdict on the earlier incarnation.
	if live := w.Live(job); !slices.Equal(live, []fsm.AttemptKey{kept}) || w.Status(job).Stages[0].Ready != 1 {
		t.Fatalf("live: %v", live)
	}
	wiped := &statepb.RegisterNode{Node: &statepb.NodeInfo{Id: "other", Name: "n1", Incarnation: 1}}
	wantRefusal(t, w.Try(wiped), api.Error_CONFLICT, "--name")
	wiped.Replaces = "n1"
	if w.Do(wiped); len(w.Live(job)) != 0 || w.View().Node("n1") != nil {
		t.Error("a replaced node still counts")
	}
}

func TestStalePlacementsAreRefused(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	first, second := w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{})
	place := func(job uint64, index int64) *statepb.Placement {
		return &statepb.Placement{Job: job, Index: index, NodeId: "n1"}
	}
	result := w.Do(&statepb.Schedule{Placements: []*statepb.Placement{place(first, 7), place(first, 0), place(first, 0), place(second, 0), place(99, 0)}})
	if result.Accepted != 1 || len(w.Live(first)) != 1 {
		t.Fatalf("%d were accepted", result.Accepted)
	}
}

func TestAKillHoldsResourcesUntilTheTaskHasStopped(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job, next := w.Submit(&api.JobSpec{Array: Tasks(5)}), w.Submit(&api.JobSpec{})
	w.Schedule()
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(job)}, Reason: "wrong input"})
	if w.Schedule(); w.Status(job).Ending != api.Job_KILLED || len(w.Live(next)) != 0 {
		t.Fatalf("got %v", w.Status(job))
	}
	w.End(api.Attempt_KILLED, w.Live(job)...)
	wantState(w, job, api.Job_KILLED, "killed by etl: wrong input")
}

func TestRetryRerunsOnlyWhatFailed(t *testing.T) {
	w := New(t)
	w.AddNodes(&api.Resources{Cpus: 3, MemoryBytes: 8 << 30}, "n1")
	job := w.Submit(&api.JobSpec{Array: &api.Array{Ranges: []*api.Array_Range{{First: 10, Last: 30, Step: 10}}}})
	w.Schedule()
	live := w.Live(job)
	w.End(api.Attempt_OUT_OF_MEMORY, live[1])
	wantRefusal(t, w.Try(&api.RetryJobRequest{Id: w.ID(job)}), api.Error_WRONG_STATE, "RUNNING")
	w.End(api.Attempt_SUCCEEDED, live[0], live[2])
	wantState(w, job, api.Job_FAILED, "1 of 3 tasks failed; task 20 failed on node n1")
	wantRefusal(t, w.Try(&api.RetryJobRequest{Id: w.ID(job), MemoryBytes: 9 << 30}), api.Error_EXCEEDS_RESOURCES, "9 GiB")
	w.Do(&api.RetryJobRequest{Id: w.ID(job), MemoryBytes: 4 << 30})
	w.Schedule()
	if again := w.Live(job); len(again) != 1 || again[0].Index != 20 || again[0].Number != 1 || w.View().Node("n1").Used.Memory != 4<<30 {
		t.Fatalf("live: %v", again)
	}
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	wantState(w, job, api.Job_SUCCEEDED, "")
}

func TestAnArrayStopsPastItsLimitOnFailures(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(8), "n1")
	array := Tasks(1_000_000)
	array.MaxParallel, array.MaxFailures = 3, new(int64(1))
	job := w.Submit(&api.JobSpec{Array: array})
	if len(w.Log[len(w.Log)-1]) > 200 {
		t.Errorf("a million tasks took an entry of %d bytes", len(w.Log[len(w.Log)-1]))
	}
	for range 2 {
		if w.Schedule(); len(w.Live(job)) != 3 {
			t.Fatalf("%d run", len(w.Live(job)))
		}
		w.End(api.Attempt_EXIT_CODE, w.Live(job)[0])
	}
	w.End(api.Attempt_KILLED, w.Live(job)...)
	wantState(w, job, api.Job_FAILED, "2 of 1000000 tasks failed")
}

func TestAHugeArrayKeepsBoundedDetail(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4000), "n1")
	job := w.Submit(&api.JobSpec{Array: Tasks(fsm.DetailedTasks + 2000)})
	for w.Schedule(); len(w.Live(job)) > 0; w.Schedule() {
		w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	}
	wantState(w, job, api.Job_SUCCEEDED, "")
	if kept := len(slices.Collect(w.View().Tasks(fsm.TaskKey{Job: job}))); kept != fsm.DetailedTasks {
		t.Errorf("%d records are kept", kept)
	}
}

func TestDependencies(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(8), "n1")
	after := func(job uint64, condition api.Dependency_Condition) uint64 {
		return w.Submit(&api.JobSpec{After: []*api.Dependency{{JobId: w.ID(job), Condition: condition}}})
	}
	first := w.Submit(&api.JobSpec{})
	onSuccess, onFailure, onAny := after(first, api.Dependency_SUCCESS), after(first, api.Dependency_FAILURE), after(first, api.Dependency_ANY)
	last := onSuccess
	for range 500 {
		last = after(last, api.Dependency_SUCCESS)
	}
	if w.Schedule(); w.View().Node("n1").Running != 1 {
		t.Fatal("a dependent holds resources")
	}
	w.End(api.Attempt_EXIT_CODE, w.Live(first)...)
	w.Schedule()
	wantState(w, onSuccess, api.Job_KILLED, "after the success of "+w.ID(first)+", which ended as FAILED")
	wantState(w, last, api.Job_KILLED, "can no longer be met")
	wantState(w, onFailure, api.Job_RUNNING, "")
	wantState(w, onAny, api.Job_RUNNING, "")
	wantState(w, after(first, api.Dependency_SUCCESS), api.Job_KILLED, "can no longer be met")

	wantRefusal(t, w.Try(&api.RetryJobRequest{Id: w.ID(onSuccess)}), api.Error_WRONG_STATE, "retry that job first")
	w.Do(&api.RetryJobRequest{Id: w.ID(first)})
	w.Do(&api.RetryJobRequest{Id: w.ID(onSuccess)})
	w.Schedule()
	wantState(w, onSuccess, api.Job_PREP, "")
	w.End(api.Attempt_SUCCEEDED, w.Live(first)...)
	late := after(first, api.Dependency_SUCCESS)
	w.Schedule()
	wantState(w, onSuccess, api.Job_RUNNING, "")
	wantState(w, late, api.Job_RUNNING, "")
}

func TestFinishedMapsAreRunAgainWithTheirNodeAndCountedOnce(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1", "n2")
	job := startPipeline(w, 2, 2)
	win := &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, Counters: []*api.Counter{{Group: "g", Name: "lines", Value: 5}}}
	for _, key := range w.Live(job) {
		w.Do(w.Report(key, win))
	}
	w.Schedule()
	lose(w, "n1")
	if maps := w.Status(job).Stages[1]; maps.Succeeded != 1 || maps.Ready != 1 || w.Status(job).Counters[0].Value != 5 {
		t.Fatalf("got %v", w.Status(job))
	}
	// The one CPU left is held by a reducer, which waits for the map.
	w.Advance(2000)
	w.End(api.Attempt_KILLED, w.Live(job)...)
	w.Schedule()
	w.Do(w.Report(w.Live(job)[0], win))
	for range 2 {
		w.Schedule()
		w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	}
	wantRefusal(t, w.Try(&api.KillJobsRequest{Ids: []string{w.ID(job)}}), api.Error_WRONG_STATE, "too late")
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	if wantState(w, job, api.Job_SUCCEEDED, ""); w.Status(job).Counters[0].Value != 10 {
		t.Errorf("counters: %v", w.Status(job).Counters)
	}
}

func TestOnlyOneOfTwoAttemptsWins(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1", "n2")
	job := startPipeline(w, 1, 1)
	in := w.Input()
	in.Stragglers = []fsm.TaskKey{w.Live(job)[0].TaskKey}
	w.Do(w.Scheduler.Pass(in))
	both := w.Live(job)
	w.End(api.Attempt_SUCCEEDED, both[1], both[0])
	if task := w.View().Task(both[0].TaskKey); fsm.Winner(task).Number != 1 || task.Attempts[0].End.Outcome != api.Attempt_KILLED || w.Status(job).Stages[1].Succeeded != 1 {
		t.Fatalf("got %v", task)
	}
}

func TestAStoppedJobCleansUpOrGivesUpOnIt(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := startPipeline(w, 3, 1)
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(job)}})
	w.End(api.Attempt_KILLED, w.Live(job)...)
	if w.Schedule(); w.Live(job)[0].Stage != 3 {
		t.Fatalf("live: %v", w.Live(job))
	}
	lose(w, "n1")
	w.Advance(2 * minute)
	wantState(w, job, api.Job_KILLED, "no node was there to clean up")

	w.AddNodes(CPUs(1), "n2")
	w.Do(&api.RetryJobRequest{Id: w.ID(job)})
	if w.Schedule(); w.Live(job)[0].Stage != 0 || w.Live(job)[0].Number == 0 {
		t.Fatalf("a job that starts over has %v", w.Live(job))
	}
}

func TestADrainStopsTasksByItsDeadlineAtNoCostInRetries(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{KillGrace: durationpb.New(3600e9)})
	w.Schedule()
	w.Do(&statepb.DrainNode{Name: "n1", DeadlineMillis: new(int64(minute))})
	if w.Advance(49_999); w.View().Attempt(w.Live(job)[0]).Stop != nil {
		t.Fatal("the task was stopped early")
	}
	if w.Advance(1); w.View().Attempt(w.Live(job)[0]).Stop.GetGraceMillis() != 9750 {
		t.Fatalf("got %v", w.View().Attempt(w.Live(job)[0]))
	}
	w.End(api.Attempt_KILLED, w.Live(job)...)
	if w.Schedule(); len(w.Live(job)) != 0 {
		t.Fatal("a drained node got a task")
	}
	w.Do(&statepb.ResumeNode{Name: "n1"})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	wantState(w, job, api.Job_SUCCEEDED, "")
}

func TestAFailuresEvidenceOutlastsItsNodeAndTenThousandJobs(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{})
	w.Schedule()
	key := w.Live(job)[0]
	w.Do(w.Report(key, &statepb.AttemptEnd{Outcome: api.Attempt_EXIT_CODE, ExitCode: 7, StderrTail: []byte("no such table")}))
	lose(w, "n1")
	w.AddNodes(CPUs(10_000), "n2")
	w.Do(Batch(slices.Repeat([]*statepb.Submission{w.Submission(&api.JobSpec{})}, 10_000)...))
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, slices.Collect(w.View().Live())...)
	w.Advance(7*day - 1)
	if end := w.View().Attempt(key).GetEnd(); end.GetExitCode() != 7 || string(end.StderrTail) != "no such table" || w.View().JobsInState(api.Job_SUCCEEDED) != 10_000 {
		t.Fatalf("got %v", end)
	}
	w.Advance(1)
	if _, err := w.View().FindJob("1", ""); err.GetReason() != api.Error_EXPIRED {
		t.Errorf("got %v", err)
	}
}

func TestRetentionByCountSparesJobsThatHaveJustEnded(t *testing.T) {
	w := New(t)
	w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: day, RetainJobs: 2, RetainBytes: 1 << 20}})
	for range 5 {
		w.Do(&api.KillJobsRequest{Ids: []string{w.ID(w.Submit(&api.JobSpec{}))}})
	}
	before := w.View().JobsInState(api.Job_KILLED)
	if w.Advance(minute); before != 5 || w.View().JobsInState(api.Job_KILLED) != 2 || w.View().Job(4) == nil {
		t.Errorf("%d were kept, and then %d", before, w.View().JobsInState(api.Job_KILLED))
	}
}
