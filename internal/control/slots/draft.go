package slots

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/statepb"
)

// draft is one command in the making, with the records that it may change.
type draft struct {
	view     *fsm.View
	schedule *fsm.Schedule
	calendar *calendar.Calendar
	command  *statepb.AdvanceSchedule
	// opened holds records of the state. Those that are not in records at the end are dropped, and those only in records are added.
	opened  map[*statepb.Slots]bool
	records []*statepb.Slots
}

func newDraft(view *fsm.View, s *fsm.Schedule) (*draft, error) {
	times, err := calendar.New(s.Definition.Timing)
	if err != nil {
		return nil, err
	}
	d := &draft{view: view, schedule: s, calendar: times, opened: map[*statepb.Slots]bool{}, command: &statepb.AdvanceSchedule{
		Id: s.Id, Revision: s.Revision, Ends: s.Ends, Began: s.Began, Cursor: s.Cursor, BackfillParallel: s.BackfillParallel,
	}}
	for _, waiting := range view.WaitingSlots(s.Id) {
		d.open(waiting)
	}
	return d, nil
}

func (d *draft) open(slots *statepb.Slots) {
	if !d.opened[slots] {
		d.opened[slots], d.records = true, append(d.records, slots)
	}
}

// openBetween opens the records that have slots between two times, and may yet make jobs.
func (d *draft) openBetween(from, to int64) {
	for slots := range d.view.SlotsBackFrom(d.schedule.Id, to) {
		if slots.Last < from {
			return
		} else if !fsm.MayHaveStarted(slots) {
			d.open(slots)
		}
	}
}

// rewrite puts in each record's place what change returns for it, oldest first. Nil stands for no slots.
func (d *draft) rewrite(change func(*statepb.Slots) []*statepb.Slots) {
	d.sort()
	var records []*statepb.Slots
	for _, slots := range d.records {
		records = append(records, change(slots)...)
	}
	d.records = slices.DeleteFunc(records, func(slots *statepb.Slots) bool { return slots == nil })
}

func (d *draft) sort() {
	slices.SortFunc(d.records, func(a, b *statepb.Slots) int { return cmp.Compare(a.First, b.First) })
}

// add returns how many slots it has added.
func (d *draft) add(slots *statepb.Slots, outcome api.Slots_Outcome, reason string) int64 {
	if slots != nil {
		d.records = append(d.records, as(slots, outcome, reason))
	}
	return slots.GetCount()
}

// as returns the same slots with another outcome.
func as(slots *statepb.Slots, outcome api.Slots_Outcome, reason string) *statepb.Slots {
	if slots == nil {
		return nil
	}
	return &statepb.Slots{First: slots.First, Last: slots.Last, Count: slots.Count, Timing: slots.Timing, Backfill: slots.Backfill, Outcome: outcome, Reason: reason}
}

// between returns a calendar's slots from one time up to and including another, or nil.
func between(times *calendar.Calendar, from, to int64) *statepb.Slots {
	first := times.Next(from - 1)
	if first > to {
		return nil
	}
	slots := &statepb.Slots{First: first, Last: first, Count: 1, Timing: times.Timing}
	if first < to && times.Next(first) <= to {
		slots.Last, slots.Count = times.Latest(to), times.Count(first, to)
	}
	return slots
}

// calendarOf returns the calendar that some slots came from, which need not be the schedule's any more.
func (d *draft) calendarOf(slots *statepb.Slots) *calendar.Calendar {
	if proto.Equal(slots.Timing, d.calendar.Timing) {
		return d.calendar
	} else if own, err := calendar.New(slots.Timing); err == nil {
		return own
	}
	return d.calendar
}

// part returns those of some slots that lie from one time up to and including another, or nil.
func (d *draft) part(slots *statepb.Slots, from, to int64) *statepb.Slots {
	switch {
	case from <= slots.First && slots.Last <= to:
		return slots
	case to < slots.First || slots.Last < from:
		return nil
	}
	part := between(d.calendarOf(slots), max(from, slots.First), min(to, slots.Last))
	if part != nil {
		part.Outcome, part.Reason, part.Backfill = slots.Outcome, slots.Reason, slots.Backfill
	}
	return part
}

// take moves the cursor on to a time, and returns the slots that it passes. After the clock has been set
// back, some may be on record already.
func (d *draft) take(until int64) (taken []*statepb.Slots) {
	keep := func(to int64) {
		if slots := between(d.calendar, d.command.Cursor+1, to); slots != nil {
			taken = append(taken, slots)
		}
	}
	for known := range d.view.SlotsFrom(d.schedule.Id, d.command.Cursor+1) {
		if known.First > until {
			break
		}
		keep(known.First - 1)
		d.command.Cursor = known.Last
	}
	keep(until)
	d.command.Cursor = max(d.command.Cursor, until)
	return taken
}

// finish takes when the schedule is next due.
func (d *draft) finish(due int64) *statepb.AdvanceSchedule {
	d.sort()
	for _, slots := range d.records {
		if d.opened[slots] {
			delete(d.opened, slots)
			continue
		}
		d.command.Added = append(d.command.Added, slots)
		if slots.Outcome == api.Slots_STARTED {
			d.command.ScheduledAt = append(d.command.ScheduledAt, d.calendarOf(slots).Format(slots.First))
		}
	}
	for slots := range d.opened {
		d.command.Dropped = append(d.command.Dropped, slots.First)
	}
	slices.Sort(d.command.Dropped)
	d.command.Due = due
	return d.command
}
