package present

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	shownNextTimes = 5
	shownRuns      = 10
	shownTroubles  = 10
)

// Schedules presents those of one view, to a caller who may see them.
type Schedules struct {
	*Presenter
	// Now is the wall clock.
	Now    time.Time
	Caller string
}

func second(seconds int64) *timestamppb.Timestamp { return &timestamppb.Timestamp{Seconds: seconds} }

// Troubles name a schedule as the caller must.
func (p Schedules) Troubles(s *fsm.Schedule) []*api.ScheduleTrouble {
	ref := s.Name()
	if s.User != p.Caller {
		ref = s.User + "/" + ref
	}
	return slots.Troubles(p.View, s, ref, p.Now)
}

// Listed returns a schedule as lists show it.
func (p Schedules) Listed(s *fsm.Schedule) *api.Schedule { return p.schedule(s, 1) }

// Full returns a schedule with its job.
func (p Schedules) Full(s *fsm.Schedule) *api.Schedule {
	out := p.schedule(s, shownNextTimes)
	out.Spec.Job = p.specOf(s.User, plan.SpecOf(s.Definition.Job))
	return out
}

func (p Schedules) schedule(s *fsm.Schedule, nextTimes int) *api.Schedule {
	d := s.Definition
	out := &api.Schedule{
		Spec: &api.ScheduleSpec{Name: d.Name, Timing: d.Timing, Missed: d.Missed, Overlap: d.Overlap}, Kind: describe.Kind(d.Job.Spec),
		User: s.User, Groups: s.Groups, Pause: s.Pause, FailuresInARow: s.FailuresInARow, Troubles: p.Troubles(s),
		CreateTime: timestamp(s.CreateMicros), UpdateTime: timestamp(s.UpdateMicros), LastScheduledBy: s.LastBy, LastState: s.LastState,
	}
	if s.LastJob != 0 {
		out.LastJobId = ids.Job{Stamp: s.LastStamp, Seq: s.LastJob}.String()
	}
	if times, err := calendar.New(d.Timing); err == nil && s.Pause == nil {
		for slot := range times.Upcoming(max(s.Cursor, p.Now.Unix()), nextTimes) {
			out.NextTimes = append(out.NextTimes, second(slot))
		}
	}
	for _, backfill := range []bool{false, true} {
		for run := range p.View.Runs(s.Id, backfill) {
			out.ActiveRuns++
			if len(out.ActiveJobIds) < shownRuns {
				out.ActiveJobIds = append(out.ActiveJobIds, fsm.JobID(run).String())
			}
		}
	}
	for _, waiting := range p.View.WaitingSlots(s.Id) {
		out.WaitingSlots += waiting.Count
	}
	return out
}

// SlotsInBrief returns a record without its job.
func SlotsInBrief(record *statepb.Slots) *api.Slots {
	return &api.Slots{
		FirstTime: second(record.First), LastTime: second(record.Last), Count: record.Count, Outcome: record.Outcome, Reason: record.Reason, Backfill: record.Backfill,
	}
}

// Slots returns a record, with the state that its job has or had.
func (p Schedules) Slots(record *statepb.Slots) *api.Slots {
	out := SlotsInBrief(record)
	if record.Job != 0 {
		out.JobId, out.JobState = ids.Job{Stamp: record.Stamp, Seq: record.Job}.String(), cmp.Or(p.View.Job(record.Job).GetStatus().GetState(), record.State)
	}
	return out
}

// Unrecorded returns the slots that a pause has covered so far, newest first. The state gets them only when it ends.
func (p Schedules) Unrecorded(s *fsm.Schedule) (paused []*api.Slots) {
	if s.Pause == nil && s.Gap == nil {
		return nil
	}
	settled, _ := slots.Settle(p.View, s, slots.Moment{Now: p.Now.Unix()}) // With no calendar, there are none.
	for _, record := range slices.Backward(settled.GetAdded()) {
		if record.Outcome == api.Slots_PAUSED || record.Outcome == api.Slots_REWOUND {
			paused = append(paused, SlotsInBrief(record))
		}
	}
	return paused
}

// Summary returns nil if there are no schedules.
func (p Schedules) Summary(all iter.Seq[*fsm.Schedule]) *api.ScheduleSummary {
	summary := &api.ScheduleSummary{}
	for s := range all {
		summary.Schedules++
		if s.Pause != nil {
			summary.Paused++
		}
		if troubles := p.Troubles(s); len(troubles) > 0 {
			summary.Troubled++
			summary.Troubles = append(summary.Troubles, troubles[:min(len(troubles), shownTroubles-len(summary.Troubles))]...)
		}
	}
	if summary.Schedules == 0 {
		return nil
	}
	return summary
}
