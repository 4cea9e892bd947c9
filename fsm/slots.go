package fsm

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// A schedule's records of slots never overlap, and one that has started is never dropped. A slot makes its job in the
// step that adds its record. So no slot makes two, whatever a leader's clock says and however often a command arrives.

// foldWindow bounds the search for two records to fold.
const foldWindow = 256

// MissesLast is how long missed slots count as a trouble, unless someone acknowledges them.
const MissesLast = 24 * time.Hour

// slotKey is a schedule and a time: the first of some slots, or when it is due.
type slotKey struct {
	schedule uint64
	time     int64
}

func compareSlots(a, b slotKey) int {
	return cmp.Or(cmp.Compare(a.schedule, b.schedule), cmp.Compare(a.time, b.time))
}

func compareSlotsByTime(a, b slotKey) int {
	return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.schedule, b.schedule))
}

func ofSchedule(id uint64) func(slotKey) bool {
	return func(key slotKey) bool { return key.schedule == id }
}

// SlotsFrom yields a schedule's records that begin at a time or later, oldest first.
func (v *View) SlotsFrom(id uint64, time int64) iter.Seq[*statepb.Slots] {
	return v.slots.span(slotKey{id, time}, ofSchedule(id))
}

// SlotsBackFrom yields a schedule's records that begin at a time or earlier, newest first.
func (v *View) SlotsBackFrom(id uint64, time int64) iter.Seq[*statepb.Slots] {
	return func(yield func(*statepb.Slots) bool) {
		for key, slots := range v.slots.downFrom(slotKey{id, time}) {
			if key.schedule != id || !yield(slots) {
				return
			}
		}
	}
}

// WaitingSlots returns the records of a schedule's slots that have yet to start, oldest first.
func (v *View) WaitingSlots(id uint64) (waiting []*statepb.Slots) {
	for key := range v.waitingSlots.keys(slotKey{id, math.MinInt64}, ofSchedule(id)) {
		waiting = append(waiting, v.slots.get(key))
	}
	return waiting
}

func (v *View) hasWaitingSlots(id uint64) bool {
	key, found := v.waitingSlots.seek(slotKey{id, math.MinInt64})
	return found && key.schedule == id
}

// MayHaveStarted reports whether a record's slots can make no more jobs.
func MayHaveStarted(slots *statepb.Slots) bool {
	return slots.Outcome == api.Slots_STARTED || slots.Outcome == api.Slots_FORGOTTEN
}

func (v *View) putSlots(slots *statepb.Slots) {
	if old := v.slots.get(slotKey{slots.Schedule, slots.First}); old != nil {
		v.indexSlots(old, -1)
	}
	v.slots.put(slotKey{slots.Schedule, slots.First}, slots)
	v.indexSlots(slots, +1)
}

func (v *View) dropSlots(slots *statepb.Slots) {
	v.slots.delete(slotKey{slots.Schedule, slots.First})
	v.indexSlots(slots, -1)
}

func (v *View) indexSlots(slots *statepb.Slots, sign int64) {
	if slots.Outcome == api.Slots_WAITING {
		v.waitingSlots.mark(slotKey{slots.Schedule, slots.First}, sign)
	}
	s := *v.schedules.get(slots.Schedule)
	s.records += sign
	v.schedules.put(s.Id, &s)
	v.consume(s.User, Schedules, share.Amount{Bytes: sign * slotsBytes})
}

// addSlots extends the record before them if its slots fared alike, and reports whether it did.
func (t *txn) addSlots(slots *statepb.Slots) (extended bool) {
	key, _ := t.slots.seekDown(slotKey{slots.Schedule, slots.First})
	if before := t.slots.get(key); key.schedule == slots.Schedule && before != nil && faredAlike(before, slots) {
		slots.First, slots.Count, extended = before.First, before.Count+slots.Count, true
	}
	t.putSlots(slots)
	return extended
}

// faredAlike lets the latest words stand for all refusals in a row, since those hold numbers that change.
func faredAlike(a, b *statepb.Slots) bool {
	sameReason := a.Reason == b.Reason || a.Outcome == api.Slots_REFUSED
	return a.Outcome == b.Outcome && !MayHaveStarted(a) && sameReason && a.Backfill == b.Backfill && proto.Equal(a.Timing, b.Timing)
}

// passOverWaiting has the slots that wait make no job after all.
func (t *txn) passOverWaiting(id uint64, outcome api.Slots_Outcome, reason string) {
	for _, slots := range t.WaitingSlots(id) {
		t.putSlots(&statepb.Slots{Schedule: id, First: slots.First, Last: slots.Last, Count: slots.Count, Timing: slots.Timing, Outcome: outcome, Reason: reason})
	}
}

func (t *txn) advanceSchedule(a *statepb.AdvanceSchedule) *api.Error {
	s := t.schedules.get(a.Id)
	switch {
	case s == nil:
		return refuse(api.Error_NOT_FOUND, sentence.ScheduleIsGone)
	case s.Revision != a.Revision:
		return refuse(api.Error_CONFLICT, sentence.ScheduleHasChanged)
	case !t.fitsRecord(a):
		return refuse(api.Error_INVALID, sentence.SlotsDoNotFit)
	}
	for _, first := range a.Dropped {
		t.dropSlots(t.slots.get(slotKey{a.Id, first}))
	}
	if a.Replace {
		for _, run := range slices.Collect(t.Runs(a.Id, false)) {
			t.killJob(run, sentence.ReplacedBySlot)
		}
	}
	times, announced := a.ScheduledAt, map[api.Slots_Outcome]bool{}
	for _, slots := range a.Added {
		slots.Schedule = a.Id
		if slots.Outcome == api.Slots_STARTED {
			t.startSlot(slots, times[0], a.Refusal)
			times = times[1:]
		}
		// The webhook hears of the first slots that fare badly, and not of each one that follows them.
		news := &statepb.ScheduleNews{Outcome: slots.Outcome, Slots: newlyLost(a, slots)}
		if extended := t.addSlots(slots); news.Slots > 0 && !extended && !announced[news.Outcome] {
			announced[news.Outcome] = true
			t.announce(s, news, slots.Reason)
		}
	}
	t.changeSchedule(a.Id, func(s *statepb.ScheduleRecord) {
		s.Began, s.Cursor, s.Due, s.Gap, s.BackfillParallel = a.Began, a.Cursor, a.Due, nil, a.BackfillParallel
		if s.Ends != a.Ends && t.hasWaitingSlots(s.Id) {
			s.Due = 0
		}
		if t.meta.WallMicros-s.MissedMicros > MissesLast.Microseconds() {
			s.MissedSlots = 0
		}
		if a.Missed > 0 {
			s.MissedSlots, s.MissedMicros = s.MissedSlots+a.Missed, t.meta.WallMicros
		}
		s.MissedSlots = max(s.MissedSlots-a.MadeUp, 0)
	})
	t.trimSlots(a.Id, len(a.Added)+1)
	return nil
}

// newlyLost counts the slots that a record brings bad news of. What is left of an old record brings none.
func newlyLost(a *statepb.AdvanceSchedule, slots *statepb.Slots) int64 {
	switch slots.Outcome {
	case api.Slots_MISSED, api.Slots_REWOUND:
		return a.Missed
	case api.Slots_OVERLAPPED:
		return a.Overlapped
	case api.Slots_REFUSED:
		return min(int64(len(a.ScheduledAt)), slots.Count)
	}
	return 0
}

// fitsRecord reports whether a command drops only slots that have not started, and adds only what is then not on record.
func (v *View) fitsRecord(a *statepb.AdvanceSchedule) bool {
	dropped := map[int64]bool{}
	for _, first := range a.Dropped {
		if slots := v.slots.get(slotKey{a.Id, first}); slots == nil || MayHaveStarted(slots) || dropped[first] {
			return false
		}
		dropped[first] = true
	}
	starts, previous := 0, int64(math.MinInt64)
	for _, slots := range a.Added {
		if slots.First <= previous || slots.Last < slots.First || slots.Count < 1 {
			return false
		}
		previous = slots.Last
		for other := range v.SlotsBackFrom(a.Id, slots.Last) {
			if other.Last < slots.First {
				break
			} else if !dropped[other.First] {
				return false
			}
		}
		if slots.Outcome == api.Slots_STARTED {
			starts++
		}
	}
	return starts == len(a.ScheduledAt)
}

// startSlot makes a slot's job, or notes in its record why that was refused.
func (t *txn) startSlot(slot *statepb.Slots, scheduledAt, refusal string) {
	if refusal == "" {
		result := t.startRun(slot.Schedule, slot.First, &api.ScheduledBy{ScheduledAt: scheduledAt, Backfill: slot.Backfill})
		slot.Stamp, slot.Job, refusal = result.Stamp, result.Job, result.Error.GetMessage()
	}
	if refusal != "" {
		slot.Outcome, slot.Reason = api.Slots_REFUSED, units.Cut(refusal, maxSlotReasonBytes)
	} else {
		slot.Timing = nil
	}
}

// trimSlots folds some of a schedule's oldest records, while it has more than it may keep.
func (t *txn) trimSlots(id uint64, most int) {
	own, _ := t.Consumed(t.schedules.get(id).User, Schedules)
	keep := min(max(slotRecordsPerUser/own.Items, minSlotRecords), maxSlotRecords)
	for ; most > 0 && t.schedules.get(id).records > keep; most-- {
		t.foldTwo(id, int(min(keep/2, foldWindow)))
	}
}

// foldTwo would rather lose the IDs of two jobs than the knowledge of which slots made none.
func (t *txn) foldTwo(id uint64, window int) {
	var oldest []*statepb.Slots
	for slots := range t.SlotsFrom(id, math.MinInt64) {
		// Past the cursor, there may be slots between two records.
		if len(oldest) == window || slots.Last > t.schedules.get(id).Cursor {
			break
		}
		oldest = append(oldest, slots)
	}
	foldFirstPair := func(outcome api.Slots_Outcome, fits func(*statepb.Slots) bool) bool {
		for i := 1; i < len(oldest); i++ {
			if a, b := oldest[i-1], oldest[i]; fits(a) && fits(b) {
				t.dropSlots(b)
				t.putSlots(&statepb.Slots{Schedule: id, First: a.First, Last: b.Last, Count: a.Count + b.Count, Outcome: outcome})
				return true
			}
		}
		return false
	}
	if !foldFirstPair(api.Slots_STARTED, func(slots *statepb.Slots) bool { return slots.Outcome == api.Slots_STARTED }) {
		foldFirstPair(api.Slots_FORGOTTEN, func(slots *statepb.Slots) bool { return slots.Outcome != api.Slots_WAITING })
	}
}

// announce tells a schedule's webhook of slots that made no job, or of a pause that nobody asked for.
func (t *txn) announce(s *Schedule, news *statepb.ScheduleNews, reason string) {
	spec := s.Definition.Job.Spec
	if spec.WebhookUrl == "" || t.outbox.len() >= MaxDeliveries {
		return
	}
	news.By, news.FailuresInARow = &api.ScheduledBy{Schedule: s.Name()}, s.FailuresInARow
	event := &statepb.Event{WallMicros: t.meta.WallMicros, Name: spec.Name, User: s.User, Queue: cmp.Or(spec.Queue, DefaultQueue)}
	t.enqueue(&statepb.Delivery{Event: event, WebhookUrl: spec.WebhookUrl, Diagnostics: reason, Schedule: news})
}
