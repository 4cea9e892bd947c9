package fsm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/shallow"
	"example.com/jobtracker/internal/model/statepb"
)

// The state keeps each schedule's definition and its record of slots, and knows no calendar. The leader works
// out the times and what each slot is to do (see package slots), and slots.go holds it to the record.

// Never is the time at which a schedule is due that needs no look.
const Never = math.MaxInt64

// slotsBytes is what one record of slots counts for.
const slotsBytes = 2 * recordBytes

// Schedule is a schedule's record, with what is derived from it.
type Schedule struct {
	*statepb.ScheduleRecord
	// records counts those of its slots, and weight is that of its definition.
	records, weight int64
}

// Name returns the schedule's name among those of its user.
func (s *Schedule) Name() string { return s.Definition.Name }

// Weight returns the bytes for which its definition counts, and each of its runs before that has tasks.
func (s *Schedule) Weight() int64 { return s.weight }

// Caller is whom its runs are submitted as, which is never an admin.
func (s *Schedule) Caller() *statepb.Caller { return &statepb.Caller{User: s.User, Groups: s.Groups} }

// Schedule returns a schedule by its ID, or nil.
func (v *View) Schedule(id uint64) *Schedule { return v.schedules.get(id) }

// ScheduleNamed returns a user's schedule, or nil.
func (v *View) ScheduleNamed(user, name string) *Schedule {
	return v.schedules.get(v.scheduleNames.get(names{user, name}))
}

// SchedulesFrom yields the schedules by user and name, from one of each on.
func (v *View) SchedulesFrom(user, name string) iter.Seq[*Schedule] {
	return v.schedulesWithin(names{user, name}, always)
}

// SchedulesOf yields a user's schedules by name.
func (v *View) SchedulesOf(user string) iter.Seq[*Schedule] {
	return v.schedulesWithin(names{outer: user}, func(key names) bool { return key.outer == user })
}

func (v *View) schedulesWithin(from names, within func(names) bool) iter.Seq[*Schedule] {
	return func(yield func(*Schedule) bool) {
		for id := range v.scheduleNames.span(from, within) {
			if !yield(v.schedules.get(id)) {
				return
			}
		}
	}
}

// SchedulesByDue yields the schedules that the leader must look at, the soonest first.
func (v *View) SchedulesByDue() iter.Seq[*Schedule] {
	return func(yield func(*Schedule) bool) {
		for key := range v.dueSchedules.all() {
			if !yield(v.schedules.get(key.schedule)) {
				return
			}
		}
	}
}

func (v *View) indexSchedule(s *Schedule, sign int64) {
	if sign > 0 {
		v.scheduleNames.put(names{s.User, s.Name()}, s.Id)
	} else {
		v.scheduleNames.delete(names{s.User, s.Name()})
	}
	if s.Due != Never {
		v.dueSchedules.mark(slotKey{s.Id, s.Due}, sign)
	}
	v.consume(s.User, Schedules, share.One(s.weight+slotsBytes*s.records+recordBytes*int64(len(s.Groups))).Times(sign))
	v.consume(s.User, ScheduledJobs, share.Amount{Items: s.Definition.JobsPerHour}.Times(sign))
}

// storeSchedule writes a schedule's record.
func (v *View) storeSchedule(record *statepb.ScheduleRecord) {
	s, old := &Schedule{ScheduleRecord: record}, v.schedules.get(record.Id)
	if old != nil {
		v.indexSchedule(old, -1)
		s.records, s.weight = old.records, old.weight
	}
	if old == nil || old.Definition != record.Definition {
		s.weight = WeighSubmission(record.Definition.Job)
	}
	v.schedules.put(s.Id, s)
	v.indexSchedule(s, +1)
}

// changeSchedule also raises the revision, so that what the leader has decided from the earlier one is dropped.
func (t *txn) changeSchedule(id uint64, change func(*statepb.ScheduleRecord)) {
	record := shallow.Copy(t.schedules.get(id).ScheduleRecord)
	record.Revision++
	change(record)
	t.storeSchedule(record)
}

func (v *View) loadSchedule(record *statepb.ScheduleRecord) error {
	if err := checkDefinition(record.Definition); err != nil {
		return errors.New(err.Message)
	}
	v.storeSchedule(record)
	return nil
}

func checkDefinition(d *statepb.ScheduleDefinition) *api.Error {
	if err := checkSubmission(d.GetJob()); err != nil {
		return err
	}
	waits := func(step *statepb.PlannedStep) bool { return len(step.Job.Spec.After) > 0 }
	if d.Name == "" || d.Timing == nil || d.Job.Key != "" || d.Job.Id != "" || len(d.Job.Spec.After) > 0 || slices.ContainsFunc(d.Job.Steps, waits) {
		return refuse(api.Error_INVALID, sentence.BadSchedule)
	}
	return nil
}

func (t *txn) putSchedule(caller *statepb.Caller, p *statepb.PutSchedule) *statepb.Result {
	if err := checkDefinition(p.Definition); err != nil {
		return refused(err)
	}
	// A dry run leaves them to the real one.
	if !p.DryRun {
		defer t.spendLeases(caller.GetUser(), p.Definition.Job)
	}
	old := t.schedules.get(p.Id)
	if err := t.admitSchedule(p, old); err != nil {
		return refused(err)
	}
	result := &statepb.Result{Schedule: p.Id, Change: changeOf(p, old)}
	switch {
	case p.DryRun:
	case old == nil:
		result.Schedule = t.createSchedule(p)
	default:
		t.replaceDefinition(p, old, result.Change)
	}
	return result
}

// admitSchedule refuses a job that its queue would refuse, however little waited there.
func (t *txn) admitSchedule(p *statepb.PutSchedule, old *Schedule) *api.Error {
	uploader := p.User
	switch named := t.ScheduleNamed(p.User, p.Definition.Name); {
	case old == nil && (p.Id != 0 || p.ReplacesMicros != 0):
		return refuse(api.Error_NOT_FOUND, sentence.ScheduleIsGone)
	case named != nil && named != old:
		return refuse(api.Error_CONFLICT, sentence.ScheduleExists, p.User, p.Definition.Name)
	case old != nil && old.UpdateMicros != p.ReplacesMicros:
		return refuse(api.Error_CONFLICT, sentence.ScheduleHasChanged)
	case old != nil:
		uploader = old.User
	}
	check := func(s *statepb.Submission) *api.Error {
		queue, err := t.admit(&statepb.Caller{User: p.User, Groups: p.Groups}, cmp.Or(s.Spec.Queue, DefaultQueue))
		if err != nil {
			return err
		}
		return cmp.Or(t.checkSize(t.newJob(p.User, s, queue), queue), t.checkFiles(uploader, s.Spec))
	}
	if err := check(p.Definition.Job); err != nil {
		return err
	}
	for _, step := range p.Definition.Job.Steps {
		if err := check(step.Job); err != nil {
			return inStep(step.Name, err)
		}
	}
	return nil
}

func changeOf(p *statepb.PutSchedule, old *Schedule) api.PutScheduleResponse_Change {
	if old == nil {
		return api.PutScheduleResponse_CREATED
	}
	before, after := old.Definition, p.Definition
	samePolicies := before.Missed == after.Missed && before.Overlap == after.Overlap && proto.Equal(before.Timing, after.Timing)
	if samePolicies && bytes.Equal(before.Job.SpecHash, after.Job.SpecHash) && old.User == p.User && slices.Equal(old.Groups, p.Groups) {
		return api.PutScheduleResponse_UNCHANGED
	}
	return api.PutScheduleResponse_CHANGED
}

func (t *txn) createSchedule(p *statepb.PutSchedule) uint64 {
	t.meta.LastSchedule++
	record := &statepb.ScheduleRecord{
		Id: t.meta.LastSchedule, User: p.User, Groups: p.Groups, Definition: p.Definition, Revision: 1,
		Began: p.Now + 1, Cursor: p.Now, CreateMicros: t.meta.WallMicros, UpdateMicros: t.meta.WallMicros,
	}
	t.holdFiles(p.User, p.Definition, +1)
	t.storeSchedule(record)
	if p.Paused {
		t.pause(record.Id, &api.Pause{Reason: sentence.PausedByPrefix + p.User})
	}
	return record.Id
}

func (t *txn) replaceDefinition(p *statepb.PutSchedule, old *Schedule, change api.PutScheduleResponse_Change) {
	handedOver := p.User != old.User
	t.holdFiles(p.User, p.Definition, +1)
	if handedOver {
		for _, sha256 := range allDigests(p.Definition.Job) {
			size := SizeFor(t.files.get(sha256), RefOf(t.files.get(sha256), old.User))
			t.changeRef(sha256, p.User, func(ref *statepb.File_Hold) { ref.Stored, ref.SizeBytes = true, &size })
		}
	}
	t.holdFiles(old.User, old.Definition, -1)
	t.changeSchedule(old.Id, func(s *statepb.ScheduleRecord) {
		if !proto.Equal(s.Definition.Timing, p.Definition.Timing) {
			s.Cursor = max(s.Cursor, p.Now)
		}
		if change != api.PutScheduleResponse_UNCHANGED {
			s.UpdateMicros = max(t.meta.WallMicros, s.UpdateMicros+1)
		}
		s.User, s.Groups, s.Definition, s.Due = p.User, p.Groups, p.Definition, 0
	})
	// Its owner has a live token now.
	if cause := old.Pause.GetCause(); cause == api.Pause_NO_TOKEN || cause == api.Pause_USER_REVOKED && handedOver {
		t.resume(old.Id)
	}
}

// holdFiles keeps a definition's files for as long as the schedule has it, or lets them go.
func (t *txn) holdFiles(user string, d *statepb.ScheduleDefinition, sign int64) {
	for _, sha256 := range allDigests(d.Job) {
		t.changeRef(sha256, user, func(ref *statepb.File_Hold) { ref.Jobs += sign })
	}
}

func (t *txn) deleteSchedule(id uint64) *api.Error {
	if t.schedules.get(id) == nil {
		return refuse(api.Error_NOT_FOUND, sentence.ScheduleIsGone)
	}
	for _, slots := range slices.Collect(t.SlotsFrom(id, math.MinInt64)) {
		t.dropSlots(slots)
	}
	s := t.schedules.get(id)
	t.holdFiles(s.User, s.Definition, -1)
	t.indexSchedule(s, -1)
	t.schedules.delete(id)
	return nil
}

// rewindSchedules keeps every slot up to the new epoch's first leader from making a job unasked.
func (t *txn) rewindSchedules(last *View, cause string) {
	reason := fmt.Sprintf(sentence.SlotsAfterRewind, cause)
	for id := range last.schedules.all() {
		t.passOverWaiting(id, api.Slots_REWOUND, reason)
		t.changeSchedule(id, func(s *statepb.ScheduleRecord) {
			s.Gap, s.Due = &statepb.ScheduleRecord_Gap{Until: Never, Outcome: api.Slots_REWOUND, Reason: reason}, 0
		})
	}
}
