package fsm_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func TestANoRerunTaskThatIsLostWhileBeingStoppedDoesNotRunAgain(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{NoRerun: true})
	w.Schedule()
	w.Do(&statepb.DrainNode{Name: "n1", DeadlineMillis: new(int64)})
	w.Do(&statepb.NodeGone{NodeId: "n1", Incarnation: 1})
	w.AddNodes(CPUs(1), "n2")
	w.Schedule()
	if status := w.Status(job); status.State != api.Job_FAILED || status.Stages[0].Attempts != 1 {
		t.Fatalf("the job is %v", status)
	}
}

func TestAReportOutlivesAPanicLaterInItsEntry(t *testing.T) {
	w := New(t)
	w.Machine = fsm.New(slog.New(slog.DiscardHandler))
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{})
	w.Schedule()
	broken := w.Submit(&api.JobSpec{Priority: api.Priority_LOW})
	w.Status(broken).Stages = nil // No command could do this.
	report := w.Report(w.Live(job)[0], &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED})
	results := w.Apply(w.Command(report), w.Command(&api.KillJobsRequest{Ids: []string{w.ID(broken)}}))
	if results[1].Error == nil || w.Status(job).State != api.Job_SUCCEEDED {
		t.Fatalf("the results are %v, and the job is %v", results, w.Status(job))
	}
}

// Such as one whose shipped file no server has any more.
func TestAJobThatNoNodeCanStartTakesOutNone(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "n1", "n2", "n3")
	job := w.Submit(&api.JobSpec{Array: Tasks(30)})
	for round := 0; !w.Status(job).State.Ended(); round++ {
		w.Schedule()
		w.Advance(31_000)
		w.End(api.Attempt_NODE_FAULT, w.Live(job)...)
		for node := range w.View().Nodes() {
			if !node.Open() || node.QuarantineFor("etl") != nil || round == 1000 {
				t.Fatalf("in round %d, node %s is taken out for %q, and the job is %v", round, node.Info.Name, node.Quarantine, w.Status(job))
			}
		}
	}
}

// failedOnce returns jobs that wait a second for their next attempt, in a world that survives panics.
func failedOnce(t *testing.T, count int) (w *World, jobs []uint64, log *strings.Builder) {
	w, log = New(t), &strings.Builder{}
	w.Machine = fsm.New(slog.New(slog.NewTextHandler(log, nil)))
	w.Do(&statepb.Configure{Stamp: Stamp, Settings: &statepb.Settings{RetainMillis: 600_000, RetainJobs: 100, RetainBytes: 1 << 30}})
	w.AddNodes(CPUs(float64(count)), "n1")
	for range count {
		submission := w.Submission(&api.JobSpec{})
		submission.Plan[0].MaxAttempts, submission.Plan[0].RetryDelayMillis = 2, 1000
		jobs = append(jobs, w.Do(Batch(submission)).Jobs[0].Job)
	}
	w.Schedule()
	w.End(api.Attempt_EXIT_CODE, slices.Collect(w.View().Live())...)
	return w, jobs, log
}

func wantNothingOverdue(t *testing.T, w *World) {
	t.Helper()
	if urgent, tidying := w.View().Deadlines(); min(urgent, tidying) <= w.Clock {
		t.Fatalf("at %d the leader is asked for entries by %d and %d", w.Clock, urgent, tidying)
	}
}

func TestADeadlineThatPanicsHoldsUpNoOther(t *testing.T) {
	w, jobs, log := failedOnce(t, 2)
	status := w.Status(jobs[0])
	w.View().Job(jobs[0]).Status = nil // No command could do this.
	waits := func(job uint64) bool {
		return slices.Collect(w.View().Tasks(fsm.TaskKey{Job: job}))[0].ReadyAt != 0
	}
	for range 3 {
		w.Advance(1000)
		wantNothingOverdue(t, w)
	}
	if !waits(jobs[0]) || waits(jobs[1]) || strings.Count(log.String(), "passing it panicked") != 1 {
		t.Fatalf("the jobs wait: %t and %t; log %s", waits(jobs[0]), waits(jobs[1]), log)
	}
	w.View().Job(jobs[0]).Status = status
	if w.Advance(1); waits(jobs[0]) {
		t.Fatal("the deadline did not pass once it could")
	}
}

func TestARetirementThatPanicsHoldsUpNoOther(t *testing.T) {
	w, jobs, _ := failedOnce(t, 2)
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(jobs[0]), w.ID(jobs[1])}})
	w.View().Job(jobs[0]).Profile = nil // No command could do this.
	w.Advance(600_000)
	wantNothingOverdue(t, w)
	if w.View().Job(jobs[0]) == nil || w.View().Job(jobs[1]) != nil {
		t.Fatalf("the jobs are %v and %v", w.View().Job(jobs[0]), w.View().Job(jobs[1]))
	}
}

func TestCommandsAreAppliedWhenEveryDeadlinePanics(t *testing.T) {
	w, jobs, _ := failedOnce(t, 20)
	for _, job := range jobs {
		w.View().Job(job).Status = nil // No command could do this.
	}
	w.Clock += 1000
	if job := w.Submit(&api.JobSpec{}); w.View().Job(job) == nil {
		t.Fatal("the submission is lost")
	}
	wantNothingOverdue(t, w)
}
