package fsm

import (
	"cmp"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/shallow"
	"example.com/jobtracker/internal/model/statepb"
)

// A run is a job that a schedule made: for a slot, for a backfill, or because someone asked.

type runKey struct {
	schedule uint64
	backfill bool
	job      uint64
}

func compareRuns(a, b runKey) int {
	switch {
	case a.schedule != b.schedule:
		return cmp.Compare(a.schedule, b.schedule)
	case a.backfill == b.backfill:
		return cmp.Compare(a.job, b.job)
	case a.backfill:
		return 1
	}
	return -1
}

// isRun is false for the steps of a run, which only name its schedule.
func isRun(profile *statepb.JobProfile) bool { return profile.Run != nil && profile.Step == nil }

// Runs yields a schedule's runs that have not ended, oldest first: those of backfills, or else the others.
func (v *View) Runs(id uint64, backfill bool) iter.Seq[*statepb.Job] {
	return func(yield func(*statepb.Job) bool) {
		for key := range v.runs.from(runKey{id, backfill, 0}) {
			if key.schedule != id || key.backfill != backfill || !yield(v.jobs.get(key.job)) {
				return
			}
		}
	}
}

// startRun submits a schedule's job as its user would, with the same checks.
func (t *txn) startRun(id uint64, slot int64, by *api.ScheduledBy) *statepb.JobResult {
	s := t.schedules.get(id)
	by.Schedule = s.Name()
	result := t.submitAndCount(s.Caller(), s.Definition.Job, &statepb.RunOf{Schedule: id, Slot: slot, By: by})
	if result.Error == nil {
		t.changeSchedule(id, func(s *statepb.ScheduleRecord) {
			s.LastBy, s.LastStamp, s.LastJob, s.LastState = by, result.Stamp, result.Job, api.Job_STATE_UNSPECIFIED
		})
	}
	return result
}

func (t *txn) runSchedule(r *statepb.RunSchedule) *statepb.Result {
	s := t.schedules.get(r.Id)
	if s == nil {
		return refused(refuse(api.Error_NOT_FOUND, sentence.ScheduleIsGone))
	}
	var earlier []*statepb.Dependency
	if s.Definition.Overlap != api.ScheduleSpec_ALLOW {
		for _, run := range slices.AppendSeq(slices.Collect(t.Runs(r.Id, false)), t.Runs(r.Id, true)) {
			earlier = append(earlier, anyEndOf(run.Profile.Seq))
		}
	}
	if len(earlier) > maxRunsAhead {
		return refused(refuse(api.Error_LIMIT_REACHED, sentence.TooManyRunsAhead, len(earlier), maxRunsAhead))
	}
	result := t.startRun(r.Id, 0, &api.ScheduledBy{ScheduledAt: r.ScheduledAt, Manual: true})
	if result.Error != nil {
		return refused(result.Error)
	}
	for job := range t.WithSteps(t.jobs.get(result.Job)) {
		// The other steps of a workflow wait for these.
		if len(earlier) > 0 && !IsWorkflow(job) && len(job.Status.Awaited) == 0 {
			t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
				job.Status.Awaited = earlier
				t.addDependencies(job)
			})
		}
	}
	return &statepb.Result{Jobs: []*statepb.JobResult{result}}
}

// followRun notes that a run has ended, or is being retried. That leaves the schedule's revision
// as it is, or runs that end all the time would keep the leader from starting any.
func (t *txn) followRun(run *statepb.Job) {
	id, state := run.Profile.Run.Schedule, run.Status.State
	s := t.schedules.get(id)
	if s == nil {
		return
	}
	if !state.Ended() {
		state = api.Job_STATE_UNSPECIFIED
	}
	record := shallow.Copy(s.ScheduleRecord)
	record.Ends++
	switch {
	case state == api.Job_FAILED, state == api.Job_KILLED && run.Status.Diagnostics == sentence.ReplacedBySlot:
		record.FailuresInARow++
	case state == api.Job_SUCCEEDED:
		record.FailuresInARow = 0
	}
	if record.LastJob == run.Profile.Seq {
		record.LastState = state
	}
	if t.hasWaitingSlots(id) {
		record.Due = 0
	}
	t.storeSchedule(record)
	if slot := t.slots.get(slotKey{id, run.Profile.Run.Slot}); slot.GetJob() == run.Profile.Seq {
		slot = proto.CloneOf(slot)
		slot.State = state
		t.putSlots(slot)
	}
}

// newsOfRun is what the webhook of a job that has ended hears of its schedule, or nil.
func (v *View) newsOfRun(job *statepb.Job) *statepb.ScheduleNews {
	run := job.Profile.Run
	if run == nil {
		return nil
	}
	news := &statepb.ScheduleNews{By: run.By}
	if s := v.schedules.get(run.Schedule); s != nil {
		news.FailuresInARow = s.FailuresInARow
	}
	return news
}
