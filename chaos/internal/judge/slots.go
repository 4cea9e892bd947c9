package judge

import (
	"maps"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

// clockSlack is how far the machine's wall clock, which slots follow, may drift from its monotonic one in a run.
const clockSlack = 500 * time.Millisecond

// timeOf returns when a slot came, by the machine's own clock, which no fault touches.
func (f *facts) timeOf(slot history.Slot) history.Time {
	return time.Unix(slot, 0).Sub(f.Setup.Started)
}

// slotOf is 0 for a job whose listing names none.
func slotOf(job *history.Job) history.Slot {
	at, err := time.Parse(time.RFC3339, job.ScheduledBy.At)
	if err != nil {
		return 0
	}
	return at.Unix()
}

func slotText(slot history.Slot) string { return time.Unix(slot, 0).UTC().Format(time.RFC3339) }

// runsMadeBy returns a schedule's jobs, less their steps. It goes by their plans, and not by what their listings claim.
func (f *facts) runsMadeBy(schedule string) (runs []*history.Job) {
	for i, job := range f.Final.Jobs {
		if plan := f.Plans[job.Name]; plan.Schedule == schedule && plan.Workflow == "" {
			runs = append(runs, &f.Final.Jobs[i])
		}
	}
	return runs
}

// attemptsIn returns those of a job and of its steps.
func (f *facts) attemptsIn(job *history.Job) []attempt {
	attempts := slices.Clone(f.attemptsOf[job.ID])
	for _, step := range f.stepsOf[job.ID] {
		attempts = append(attempts, f.attemptsOf[step.ID]...)
	}
	return attempts
}

// scheduleCalls returns the calls of one kind that may have taken effect on a schedule, in order.
func (f *facts) scheduleCalls(schedule string, kind history.Kind) []*history.Op {
	return slices.DeleteFunc(slices.Clone(f.ofKind[kind]), func(op *history.Op) bool { return op.Schedule != schedule || !op.Possible() })
}

// slots holds each schedule's record against the jobs that exist, and those against what their tasks saw and what users asked for.
func slots(t *checker) {
	if t.Final.Status == nil {
		return
	}
	for _, s := range t.Schedules {
		jobOf := map[history.Slot]*history.Job{}
		var manual []*history.Job
		for _, run := range t.runsMadeBy(s.Name) {
			t.judgeRun(s, run)
			if slot := slotOf(run); run.ScheduledBy.Manual {
				manual = append(manual, run)
			} else if other := jobOf[slot]; other != nil {
				t.fail(t.timeOf(slot), "slot %s of %s made two jobs, %s and %s", slotText(slot), s.Name, other.ID, run.ID)
			} else {
				jobOf[slot] = run
			}
		}
		t.judgeManualRuns(s, manual)
		t.judgeCoverage(s)
		t.judgeRecord(s, jobOf)
		if runsEverySlot(s) {
			t.judgeGaps(s, jobOf)
		}
	}
}

func runsEverySlot(s history.Schedule) bool {
	return s.Missed == api.ScheduleSpec_ALL && (s.Overlap == api.ScheduleSpec_ALLOW || s.Overlap == api.ScheduleSpec_WAIT)
}

func (t *checker) judgeRun(s history.Schedule, run *history.Job) {
	by, slot := run.ScheduledBy, slotOf(run)
	if by.Schedule != s.Name || slot == 0 {
		t.fail(t.Final.At, "%s is a run of %s, and is listed as made by %q for %q", run.ID, s.Name, by.Schedule, by.At)
		return
	}
	existedAt := t.Final.At
	for _, a := range t.attemptsIn(run) {
		if a.run == nil {
			continue
		}
		existedAt = min(existedAt, a.run.Start)
		if a.run.ScheduledAt != by.At {
			t.fail(a.run.Start, "%s saw the slot %q, and its run is listed for %s", a.ID, a.run.ScheduledAt, by.At)
		}
	}
	asksForIt := func(op *history.Op) bool { return op.Slots.Has(slot) }
	switch due := t.timeOf(slot); {
	case existedAt+clockSlack < due:
		t.fail(existedAt, "%s was made before its slot %s had come", run.ID, by.At)
	case by.Backfill && !slices.ContainsFunc(t.scheduleCalls(s.Name, history.Backfill), asksForIt):
		t.fail(due, "%s backfills slot %s of %s, which nobody asked for", run.ID, by.At, s.Name)
	case !by.Backfill && !by.Manual && t.surelyPaused(s.Name, due):
		t.fail(due, "slot %s of %s came during a pause, and made %s", by.At, s.Name, run.ID)
	}
}

func (t *checker) judgeManualRuns(s history.Schedule, runs []*history.Job) {
	calls := t.scheduleCalls(s.Name, history.RunSchedule)
	if len(runs) > len(calls) {
		t.fail(t.Final.At, "%s has %d manual runs, and at most %d were asked for", s.Name, len(runs), len(calls))
	}
	for _, op := range calls {
		if i := slices.IndexFunc(runs, func(run *history.Job) bool { return run.ID == op.ID }); i >= 0 {
			runs = slices.Delete(runs, i, i+1)
		} else if op.Outcome == history.OK {
			t.fail(op.Return, "a manual run of %s was acknowledged as %s, which is gone or was another call's", s.Name, op.ID)
		}
	}
}

// judgeCoverage wants each slot on record once. A backfill may have added some from before the first.
func (t *checker) judgeCoverage(s history.Schedule) {
	record := t.Final.Slots[s.Name]
	next := s.First
	if len(record.Entries) > 0 {
		next = min(next, record.Entries[0].First)
	}
	for _, entry := range record.Entries {
		t.Examined += int(entry.Count)
		switch {
		case entry.First > next:
			t.fail(t.timeOf(next), "slot %s of %s is not on record", slotText(next), s.Name)
		case entry.First < next:
			t.fail(t.timeOf(entry.First), "slot %s of %s is on record twice", slotText(entry.First), s.Name)
		case entry.Count != entry.Last-entry.First+1:
			t.fail(t.timeOf(entry.First), "the record of %s counts %d slots from %s to %s", s.Name, entry.Count, slotText(entry.First), slotText(entry.Last))
		}
		next = max(next, entry.Last+1)
	}
	if next <= record.Until || len(record.Entries) == 0 {
		t.fail(t.timeOf(next), "slot %s of %s, and all after it, are not on record", slotText(next), s.Name)
	}
}

func (t *checker) judgeRecord(s history.Schedule, jobOf map[history.Slot]*history.Job) {
	unrecorded := maps.Clone(jobOf)
	for _, entry := range t.Final.Slots[s.Name].Entries {
		at, job := t.timeOf(entry.First), jobOf[entry.First]
		switch {
		case entry.Outcome != api.Slots_STARTED:
			if !mayFare(s, entry) {
				t.fail(at, "slot %s of %s is on record as %s (%q), which its policies %s and %s do not account for", slotText(entry.First), s.Name, entry.Outcome, entry.Reason, s.Missed, s.Overlap)
			}
		case job == nil || entry.Count != 1:
			t.fail(at, "%d slots of %s from %s are on record as started, and no job is theirs alone", entry.Count, s.Name, slotText(entry.First))
		case entry.JobID != job.ID || entry.JobState != job.State || entry.Backfill != job.ScheduledBy.Backfill:
			t.fail(at, "slot %s of %s is on record with %s, %s (backfill: %t), and its job is %s, %s (backfill: %t)",
				slotText(entry.First), s.Name, entry.JobID, entry.JobState, entry.Backfill, job.ID, job.State, job.ScheduledBy.Backfill)
		}
		if entry.Outcome == api.Slots_STARTED {
			delete(unrecorded, entry.First)
		}
	}
	for slot, job := range unrecorded {
		t.fail(t.timeOf(slot), "slot %s of %s made %s, and is not on record as started", slotText(slot), s.Name, job.ID)
	}
}

// mayFare reports whether slots of a schedule that is paused for good can have made no job for the reason that the record gives.
func mayFare(s history.Schedule, entry history.SlotEntry) bool {
	switch entry.Outcome {
	case api.Slots_PAUSED:
		return true
	case api.Slots_EARLIER:
		return entry.Last < s.First
	case api.Slots_MISSED:
		return s.Missed != api.ScheduleSpec_ALL
	case api.Slots_OVERLAPPED:
		return s.Overlap != api.ScheduleSpec_ALLOW && !runsEverySlot(s)
	}
	return false
}

// judgeGaps is for a schedule that runs every slot, in order. A pause also stops the slots that had yet to start when it began.
// So a stretch of slots that made no job unasked may begin before a pause, but must end in one.
func (t *checker) judgeGaps(s history.Schedule, jobOf map[history.Slot]*history.Job) {
	fired := []history.Slot{t.Final.Slots[s.Name].Until + 1}
	for slot, job := range jobOf {
		if !job.ScheduledBy.Backfill {
			fired = append(fired, slot)
		}
	}
	slices.Sort(fired)
	next := s.First
	for _, slot := range fired {
		if last := slot - 1; last >= next && !t.maybePaused(s.Name, history.Span{Start: t.timeOf(last), End: t.timeOf(slot)}) {
			t.fail(t.timeOf(next), "the slots of %s from %s to %s made no job, and no pause accounts for that", s.Name, slotText(next), slotText(last))
		}
		next = max(next, slot+1)
	}
}

// maybePaused reports whether a schedule can have been paused at any moment of a span.
func (f *facts) maybePaused(schedule string, span history.Span) bool {
	return slices.ContainsFunc(f.scheduleCalls(schedule, history.PauseSchedule), func(pause *history.Op) bool {
		isOver := slices.ContainsFunc(f.scheduleCalls(schedule, history.ResumeSchedule), func(resume *history.Op) bool {
			return pause.Outcome == history.OK && resume.Outcome == history.OK && pause.Return <= resume.Call && resume.Return+clockSlack < span.Start
		})
		return pause.Call-clockSlack <= span.End && !isOver
	})
}

// surelyPaused reports whether a pause was acknowledged before a time, and no resume can have come between the two.
func (f *facts) surelyPaused(schedule string, at history.Time) bool {
	return slices.ContainsFunc(f.scheduleCalls(schedule, history.PauseSchedule), func(pause *history.Op) bool {
		mayBeOver := slices.ContainsFunc(f.scheduleCalls(schedule, history.ResumeSchedule), func(resume *history.Op) bool {
			return resume.Call-clockSlack <= at && (resume.Outcome == history.Unknown || resume.Return >= pause.Call)
		})
		return pause.Outcome == history.OK && pause.Return+clockSlack < at && !mayBeOver
	})
}
