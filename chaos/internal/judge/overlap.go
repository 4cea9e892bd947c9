package judge

import (
	"maps"
	"math"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

// replaced reports whether a job may have been killed for a later slot. That spares the runs of backfills.
func (f *facts) replaced(job *history.Job) bool {
	return !job.ScheduledBy.Backfill && slices.ContainsFunc(f.Schedules, func(s history.Schedule) bool {
		return s.Name == f.Plans[job.Name].Schedule && s.Overlap == api.ScheduleSpec_REPLACE
	})
}

// runsApart goes by the order of the events, and again by the processes' own account.
func runsApart(t *checker) {
	for _, s := range t.Schedules {
		if s.Overlap == api.ScheduleSpec_ALLOW {
			continue
		}
		runs := t.runsMadeBy(s.Name)
		t.Examined += len(runs)
		t.judgeTurns(s, runs)
		var attempts []attempt
		for _, run := range runs {
			attempts = append(attempts, t.attemptsIn(run)...)
		}
		attempts = slices.DeleteFunc(attempts, func(a attempt) bool { return a.run == nil || t.writtenOff(a) })
		atEachStart(attempts, func(a attempt, running []attempt) {
			for _, other := range running {
				if sameRun := other.job == a.job || a.job.WorkflowID != "" && other.job.WorkflowID == a.job.WorkflowID; !sameRun {
					t.fail(a.run.Start, "%s of %s started while %s, of another run, still ran", a.ID, s.Name, other.ID)
				}
			}
		})
	}
}

// turn is the numbers of the events with which a run began and ended.
type turn struct {
	run          *history.Job
	began, ended uint64
}

// turnOf reports false for a run that never began. A manual one is made at once, and begins when it starts.
func (f *facts) turnOf(run *history.Job) (_ turn, began bool) {
	own := turn{run: run, ended: math.MaxUint64}
	for _, event := range f.eventsOf[run.ID] {
		if !began && (event.State == api.Job_RUNNING || !run.ScheduledBy.Manual) {
			own.began, began = event.Sequence, true
		}
		if event.State.Ended() {
			own.ended = event.Sequence
		}
	}
	return own, began
}

func (t *checker) judgeTurns(s history.Schedule, runs []*history.Job) {
	turns := map[uint64]turn{}
	for _, run := range runs {
		if own, began := t.turnOf(run); began {
			turns[own.began] = own
		}
	}
	var earlier turn
	for _, began := range slices.Sorted(maps.Keys(turns)) {
		if began < earlier.ended {
			t.fail(t.submitted(turns[began].run.Name), "%s of %s began with event %d, before %s had ended", turns[began].run.ID, s.Name, began, earlier.run.ID)
		}
		earlier = turns[began]
	}
}
