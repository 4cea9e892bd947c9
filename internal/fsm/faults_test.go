package fsm_test

import (
	"log/slog"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/fsm"
	. "example.com/jobtracker/internal/fsmtest"
	"example.com/jobtracker/internal/statepb"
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
	w.Status(broken).Stages = append(w.Status(broken).Stages, &statepb.StageStatus{Live: 1}) // No command could do this.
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
			if !node.Open() || round == 1000 {
				t.Fatalf("in round %d, node %s is taken out for %q, and the job is %v", round, node.Info.Name, node.Quarantine, w.Status(job))
			}
		}
	}
}
