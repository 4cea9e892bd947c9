package slots

import (
	"cmp"
	"errors"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// maxBackfill is how many slots of backfills may wait in one schedule.
	maxBackfill = 10_000
	// A backfill runs one at a time unless runs may overlap.
	usualParallel = 4
	maxParallel   = 100
)

// Range is what a backfill is asked for. It includes both times.
type Range struct {
	From, To int64
	// Parallel is 0 for the default.
	Parallel int32
}

// Backfill has the slots of a range that made no job wait for their turns, and also returns those, oldest first.
// Each is a slot of the timing that the schedule had then; before it was made, of the one that it has now.
func Backfill(view *fsm.View, s *fsm.Schedule, at Moment, r Range) (*statepb.AdvanceSchedule, []*statepb.Slots, error) {
	d, err := newDraft(view, s)
	if err != nil {
		return nil, nil, err
	}
	if err := d.checkRange(r, at.Now); err != nil {
		return nil, nil, err
	}
	d.record(at)
	from, to := r.From, min(r.To, at.Now)
	if from < s.Began {
		d.add(between(d.calendar, from, s.Began-1), api.Slots_EARLIER, reasonEarlier)
		d.command.Began = from
	}
	d.openBetween(from, to)
	var chosen []*statepb.Slots
	var waiting int64
	missedSince := firstMissed(view, s)
	d.rewrite(func(slots *statepb.Slots) []*statepb.Slots {
		inRange := as(d.part(slots, from, to), api.Slots_WAITING, "")
		if isWaiting(slots) && slots.Backfill {
			waiting += slots.Count
		}
		if isWaiting(slots) || inRange == nil {
			return []*statepb.Slots{slots}
		}
		inRange.Backfill = true
		if isMissed(slots) {
			d.command.MadeUp += d.part(inRange, missedSince, to).GetCount()
		}
		chosen, waiting = append(chosen, inRange), waiting+inRange.Count
		return []*statepb.Slots{d.part(slots, slots.First, from-1), inRange, d.part(slots, to+1, slots.Last)}
	})
	if waiting > maxBackfill {
		return nil, nil, fmt.Errorf("%d slots would wait to be backfilled, and the limit is %d; choose a shorter range", waiting, maxBackfill)
	}
	d.command.BackfillParallel = cmp.Or(r.Parallel, 1)
	if s.Definition.Overlap == api.ScheduleSpec_ALLOW {
		d.command.BackfillParallel = cmp.Or(r.Parallel, usualParallel)
	}
	return d.finish(0), chosen, nil
}

func (d *draft) checkRange(r Range, now int64) error {
	switch {
	case r.Parallel < 0 || r.Parallel > maxParallel:
		return fmt.Errorf("a backfill runs from 1 to %d at once, not %d", maxParallel, r.Parallel)
	case r.From < 0:
		return errors.New("a backfill begins in 1970 or later")
	case r.From > now:
		return fmt.Errorf("a backfill is for the past, and %s is yet to come", d.calendar.Format(r.From))
	case r.To < r.From:
		return fmt.Errorf("the range ends at %s, before it begins at %s", d.calendar.Format(r.To), d.calendar.Format(r.From))
	}
	for slots := range d.view.SlotsBackFrom(d.schedule.Id, r.To) {
		if slots.Last < r.From {
			break
		} else if slots.Outcome == api.Slots_FORGOTTEN {
			return fmt.Errorf("the record is too short to tell which slots from %s to %s made jobs; choose a range without those",
				d.calendar.Format(slots.First), d.calendar.Format(slots.Last))
		}
	}
	return nil
}
