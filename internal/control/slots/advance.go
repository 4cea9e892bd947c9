package slots

import (
	"slices"
	"sort"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

// These are in seconds.
const (
	// A slot is missed once it is lateAfter old, or if it came more than electionTime before its leader did.
	lateAfter    = 60
	electionTime = 10
	// reportTime is how long a new leader gives the nodes to say which runs have ended while there was none.
	reportTime = 2
	// aheadBy is how far past the clock a cursor must be to show that the clock has gone back.
	aheadBy = 60
)

const (
	// maxCatchUp keeps a clock that jumps by a year from starting millions of runs.
	maxCatchUp = 10_000
	// jobsPerCommand keeps one schedule's turn short. A larger workflow starts alone.
	jobsPerCommand = 200
)

// These are stored, and records join only if their reasons are equal.
const (
	reasonMissed     = "no leader could start it in time"
	reasonOverlapped = "an earlier run was still under way"
	reasonEarlier    = "the schedule did not exist yet"
)

// Moment is a time by the leader's clock, in seconds since 1970.
type Moment struct {
	Now int64
	// LedSince is when this leader began.
	LedSince int64
}

// Advance puts the slots that have come due on record, and starts those that may start.
func Advance(view *fsm.View, s *fsm.Schedule, at Moment) (*statepb.AdvanceSchedule, error) {
	d, err := newDraft(view, s)
	if err != nil {
		return nil, err
	}
	d.record(at)
	undecided := d.skipOverlapped(at)
	d.startWaiting()
	starts := slices.ContainsFunc(d.records, func(slots *statepb.Slots) bool { return slots.Outcome == api.Slots_STARTED })
	switch {
	case starts && slices.ContainsFunc(d.records, isWaiting):
		return d.finish(0), nil // If a job is refused, no run's end will bring the next one's turn.
	case s.Pause != nil:
		return d.finish(fsm.Never), nil
	case undecided:
		return d.finish(min(at.LedSince+reportTime+1, d.calendar.Next(d.command.Cursor))), nil
	}
	return d.finish(d.calendar.Next(d.command.Cursor)), nil
}

// Settle brings the record up to a moment and starts nothing, before a schedule's timing changes.
func Settle(view *fsm.View, s *fsm.Schedule, at Moment) (*statepb.AdvanceSchedule, error) {
	d, err := newDraft(view, s)
	if err != nil {
		return nil, err
	}
	d.record(at)
	return d.finish(0), nil
}

// IsAhead reports whether a schedule has passed slots that are yet to come, because the clocks were wrong then or are now.
func IsAhead(s *fsm.Schedule, now int64) bool { return s.Cursor > now+aheadBy }

// SetBack takes the slots after now off the record, so that they run when they come. Those that have made jobs stay.
func SetBack(view *fsm.View, s *fsm.Schedule, now int64) (*statepb.AdvanceSchedule, error) {
	d, err := newDraft(view, s)
	if err != nil {
		return nil, err
	}
	d.openBetween(now+1, fsm.Never)
	d.rewrite(func(slots *statepb.Slots) []*statepb.Slots { return []*statepb.Slots{d.part(slots, slots.First, now)} })
	d.command.Began, d.command.Cursor = min(s.Began, now+1), now
	for latest := range view.SlotsBackFrom(s.Id, now) {
		if fsm.MayHaveStarted(latest) {
			d.command.Cursor = max(now, latest.Last)
		}
		break
	}
	return d.finish(0), nil
}

func isWaiting(slots *statepb.Slots) bool { return slots.Outcome == api.Slots_WAITING }

// record gives each slot that has come due its outcome, which is WAITING if it is to run.
func (d *draft) record(at Moment) {
	s := d.schedule
	if gap := s.Gap; gap != nil {
		for _, slots := range d.take(min(gap.Until, at.Now)) {
			if count := d.add(slots, gap.Outcome, gap.Reason); gap.Outcome == api.Slots_REWOUND && s.Pause == nil {
				d.command.Missed += count
			}
		}
	}
	due := d.take(at.Now)
	for i, slots := range due {
		switch {
		case s.Pause != nil:
			d.add(slots, api.Slots_PAUSED, s.Pause.Reason)
		case i < len(due)-1:
			d.command.Missed += d.add(slots, api.Slots_MISSED, reasonMissed)
		default:
			d.applyPolicies(slots, at)
		}
	}
}

func (d *draft) applyPolicies(due *statepb.Slots, at Moment) {
	overlap, running := d.schedule.Definition.Overlap, d.countRuns(false, 1) > 0
	// A run that seems to be under way just after an outage may have ended long ago, so the slot waits to see.
	if overlap == api.ScheduleSpec_SKIP && running && due.Last > at.LedSince+reportTime {
		d.supersedeWaiting()
		d.command.Overlapped += d.add(due, api.Slots_OVERLAPPED, reasonOverlapped)
		return
	}
	from := d.firstToRun(due, at)
	d.command.Missed += d.add(d.part(due, due.First, from-1), api.Slots_MISSED, reasonMissed)
	if wanted := d.part(due, from, due.Last); wanted != nil {
		d.supersedeWaiting()
		d.add(wanted, api.Slots_WAITING, "")
		d.command.Replace = overlap == api.ScheduleSpec_REPLACE && running
	}
}

// skipOverlapped settles the slots that have waited to see whether a run was really under way. It reports whether it is too soon for that.
func (d *draft) skipOverlapped(at Moment) (undecided bool) {
	if d.schedule.Definition.Overlap != api.ScheduleSpec_SKIP {
		return false
	}
	for oldest := range d.view.Runs(d.schedule.Id, false) {
		began := time.UnixMicro(oldest.Profile.SubmitMicros).Unix()
		d.rewrite(func(slots *statepb.Slots) []*statepb.Slots {
			if !isWaiting(slots) || slots.Backfill || slots.Last <= began {
				return []*statepb.Slots{slots}
			} else if at.Now <= at.LedSince+reportTime {
				undecided = true
				return []*statepb.Slots{slots}
			}
			during := as(d.part(slots, began+1, slots.Last), api.Slots_OVERLAPPED, reasonOverlapped)
			d.command.Overlapped += during.Count
			return []*statepb.Slots{d.part(slots, slots.First, began), during}
		})
		break
	}
	return undecided
}

// firstToRun returns the time from which slots that are due together are to run.
func (d *draft) firstToRun(due *statepb.Slots, at Moment) int64 {
	isLate := at.Now-due.Last > lateAfter || at.LedSince-due.Last > electionTime
	switch missed := d.schedule.Definition.Missed; {
	case missed == api.ScheduleSpec_NONE && isLate:
		return due.Last + 1
	case missed != api.ScheduleSpec_ALL:
		return due.Last
	case due.Count <= maxCatchUp:
		return due.First
	}
	fewEnough := func(i int) bool { return d.calendar.Count(due.First+int64(i), due.Last) <= maxCatchUp }
	return due.First + int64(sort.Search(int(due.Last-due.First), fewEnough))
}

// supersedeWaiting is for when a later slot has come. Only under the policy ALL does each slot keep its turn.
func (d *draft) supersedeWaiting() {
	if d.schedule.Definition.Missed == api.ScheduleSpec_ALL {
		return
	}
	d.rewrite(func(slots *statepb.Slots) []*statepb.Slots {
		if isWaiting(slots) && !slots.Backfill {
			d.command.Overlapped += slots.Count
			slots = as(slots, api.Slots_OVERLAPPED, reasonOverlapped)
		}
		return []*statepb.Slots{slots}
	})
}

// countRuns counts the runs that are under way, up to a number.
func (d *draft) countRuns(backfill bool, most int) (count int) {
	for range d.view.Runs(d.schedule.Id, backfill) {
		count++
		if count == most {
			break
		}
	}
	return count
}

// startWaiting lets the schedule's own slots go before a backfill's.
func (d *draft) startWaiting() {
	definition := d.schedule.Definition
	most := int(max(jobsPerCommand/fsm.CountJobs(definition.Job), 1))
	backfills := d.countRuns(true, maxParallel)
	backfillRoom := int(d.command.BackfillParallel) - backfills
	ownWait := slices.ContainsFunc(d.records, func(slots *statepb.Slots) bool { return isWaiting(slots) && !slots.Backfill })
	switch {
	case definition.Overlap == api.ScheduleSpec_ALLOW:
		started := d.start(false, most)
		d.start(true, min(backfillRoom, most-started))
	case d.countRuns(false, 1) > 0:
	case !ownWait:
		d.start(true, min(backfillRoom, most))
	case backfills == 0:
		d.start(false, 1)
	}
}

// start starts some of the oldest slots that wait, and counts them.
func (d *draft) start(backfill bool, most int) (started int) {
	d.rewrite(func(slots *statepb.Slots) (parts []*statepb.Slots) {
		if !isWaiting(slots) || slots.Backfill != backfill || started >= most {
			return []*statepb.Slots{slots}
		}
		times, next := d.calendarOf(slots), slots.First
		for ; started < most && next <= slots.Last; next = times.Next(next) {
			parts = append(parts, &statepb.Slots{First: next, Last: next, Count: 1, Timing: slots.Timing, Backfill: backfill, Outcome: api.Slots_STARTED})
			started++
		}
		return append(parts, d.part(slots, next, slots.Last))
	})
	return started
}
