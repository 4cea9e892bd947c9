package fsm

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/tag"
	"example.com/jobtracker/internal/model/usage"
)

// An attempt's usage is counted in the step that records its end, which happens once. Until then, readers
// work it out from the live attempt. Periods are named by wall time, but expire by the replicated clock,
// so a leader whose wall clock is wrong misdates what runs meanwhile, and removes nothing.

const (
	// The periods past those that are kept leave room for wrong dates.
	maxUsageHours = 100
	maxUsageDays  = 450
	// maxEarlierQueues is how many moves of a job are told apart while its attempts run.
	maxEarlierQueues = 16
	// liveTick bounds what a failover takes from the held time of an attempt whose node is then lost.
	liveTick = minute
	// shortestCPUSample is the least run whose mean says anything of how many CPUs a program needs.
	shortestCPUSample = second
)

type periodKey struct{ length, start int64 }

func comparePeriods(a, b periodKey) int {
	return cmp.Or(cmp.Compare(a.length, b.length), cmp.Compare(a.start, b.start))
}

type sheetKey struct {
	periodKey
	user string
}

func compareSheets(a, b sheetKey) int {
	return cmp.Or(comparePeriods(a.periodKey, b.periodKey), strings.Compare(a.user, b.user))
}

// usagePeriod is a period with the count of its sheets' lines.
type usagePeriod struct {
	*statepb.UsagePeriod
	lines usage.Lines
}

// UsageCalendar is nil until counting has begun, at cluster version 2.
func (v *View) UsageCalendar() *statepb.UsageCalendar { return v.calendar }

// UsageSheets yields the usage of ended attempts, for the hours or the days that start in a range.
func (v *View) UsageSheets(length, since, until int64) iter.Seq[*statepb.UsageSheet] {
	within := func(key sheetKey) bool { return key.length == length && key.start < until }
	return v.usageSheets.span(sheetKey{periodKey: periodKey{length, since}}, within)
}

// LiveUsage yields what the live attempts have held up to a time on the replicated clock.
func (v *View) LiveUsage(now int64) iter.Seq[usage.Charge] {
	return func(yield func(usage.Charge) bool) {
		for key := range v.Live() {
			for _, charge := range v.charges(v.jobs.get(key.Job), v.Takes(key.TaskKey), v.Attempt(key).PlacedAt, now, nil) {
				if !yield(charge) {
					return
				}
			}
		}
	}
}

// charges divides an attempt's time among dates, and among the queues that its job was in.
func (v *View) charges(job *statepb.Job, holds resource.Amount, from, to millis, end *statepb.AttemptEnd) (charges []usage.Charge) {
	spans, length := usage.Spans(v.calendar, from, to, end.GetRunMillis())
	charge := usage.Charge{User: job.Profile.User, Tags: job.Profile.Spec.Tags, Rate: usage.Rate(holds, end, max(length, 1))}
	add := func(queue string, span usage.Span) {
		if span.Millis > 0 {
			charge.Queue, charge.Span = queue, span
			charges = append(charges, charge)
		}
	}
	for _, rest := range spans {
		for _, stay := range job.Status.EarlierQueues {
			var there usage.Span
			there, rest = rest.Cut(stay.LeftAt - rest.At)
			add(stay.Queue, there)
		}
		add(job.Status.Queue, rest)
	}
	return charges
}

func (t *txn) followWallClock() {
	if !t.atVersion1() {
		t.calendar = usage.Follow(t.calendar, t.meta.Clock, t.meta.WallMicros/1000)
	}
}

// countUsage takes an attempt's end as its node reported it, once the attempt has left its job's count of live ones.
func (t *txn) countUsage(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt, end *statepb.AttemptEnd) {
	if t.atVersion1() {
		return
	}
	to := t.meta.Clock
	if end.CpuMillis > 0 {
		to = max(to, attempt.PlacedAt+1) // so that its CPU time has a date
	}
	for _, charge := range t.charges(job, taskNeed(job, task), attempt.PlacedAt, to, end) {
		t.addUsage(charge, usage.Hour)
		t.addUsage(charge, usage.Day)
	}
	if liveAttempts(job) == 0 {
		job.Status.EarlierQueues = nil
	}
	notePeaks(job.Status.Stages[task.Stage], end)
}

func notePeaks(stage *statepb.StageStatus, end *statepb.AttemptEnd) {
	if stage.Peaks == nil {
		stage.Peaks = &statepb.Peaks{}
	}
	peaks := stage.Peaks
	peaks.RunMillis = max(peaks.RunMillis, end.RunMillis)
	peaks.MemoryBytes = max(peaks.MemoryBytes, end.PeakMemoryBytes)
	peaks.RanOutOfMemory = peaks.RanOutOfMemory || end.Outcome == api.Attempt_OUT_OF_MEMORY
	if end.RunMillis >= shortestCPUSample {
		peaks.MilliCpu = max(peaks.MilliCpu, 1000*end.CpuMillis/end.RunMillis)
	}
}

// leaveQueue notes, before a job moves, that its live attempts have run in its present queue until now.
func (t *txn) leaveQueue(job *statepb.Job) {
	if t.atVersion1() || liveAttempts(job) == 0 {
		return
	}
	stays := append(job.Status.EarlierQueues, &statepb.QueueStay{Queue: job.Status.Queue, LeftAt: t.meta.Clock})
	if len(stays) > maxEarlierQueues {
		// The shortest stay counts for the next queue.
		shortest := 1
		for i := 2; i < len(stays); i++ {
			if stays[i].LeftAt-stays[i-1].LeftAt < stays[shortest].LeftAt-stays[shortest-1].LeftAt {
				shortest = i
			}
		}
		stays = slices.Delete(stays, shortest, shortest+1)
	}
	job.Status.EarlierQueues = stays
}

// addUsage adds a charge to each hour, or each day, that it touches and that is still kept.
func (t *txn) addUsage(charge usage.Charge, length millis) {
	_, recent := charge.Cut(t.meta.Clock - usage.Kept(length) - length - charge.At)
	for start, part := range recent.ByPeriod(length) {
		endsAt := part.At + (start + length - part.Wall)
		if expiresAt := endsAt + usage.Kept(length); expiresAt > t.meta.Clock {
			key := periodKey{length, start}
			t.keepPeriod(key, expiresAt)
			charge.Span = part
			t.addToSheet(key, charge)
		}
	}
}

// keepPeriod makes a period exist until some time, at least.
func (t *txn) keepPeriod(key periodKey, expiresAt millis) {
	period := t.usagePeriods.get(key)
	if period.UsagePeriod == nil {
		t.makeRoomForPeriod(key.length)
	}
	if expiresAt > period.GetExpiresAt() {
		t.putUsagePeriod(&statepb.UsagePeriod{StartMillis: key.start, LengthMillis: key.length, ExpiresAt: expiresAt})
	}
}

func (t *txn) addToSheet(key periodKey, charge usage.Charge) {
	lines, user := t.usagePeriods.get(key).lines, charge.User
	sheet := t.usageSheets.get(sheetKey{key, user})
	if sheet == nil && !lines.HasRoomForUser() {
		user = tag.Other
		sheet = t.usageSheets.get(sheetKey{key, user})
	}
	others := lines.Plus(usage.LinesOf(sheet), -1)
	if sheet == nil {
		sheet = &statepb.UsageSheet{StartMillis: key.start, LengthMillis: key.length, User: user}
	}
	t.putUsageSheet(usage.Add(sheet, charge, others))
}

// makeRoomForPeriod is needed only if the wall clock has been wrong, or far ahead of the replicated one because the
// cluster is often off. Of the periods that a report would not show today, it removes the one in which least ran.
func (t *txn) makeRoomForPeriod(length millis) {
	most := maxUsageDays
	if length == usage.Hour {
		most = maxUsageHours
	}
	periods := slices.Collect(t.usagePeriods.keys(periodKey{length, math.MinInt64}, func(key periodKey) bool { return key.length == length }))
	if len(periods) < most {
		return
	}
	wall := t.meta.WallMicros / 1000
	least, leastTime := periods[0], math.Inf(1)
	for _, key := range periods {
		if wall-usage.Kept(length)-length < key.start && key.start <= wall {
			continue
		}
		if taskTime := t.taskTimeIn(key); taskTime < leastTime {
			least, leastTime = key, taskTime
		}
	}
	t.dropUsagePeriod(least)
}

func (v *View) taskTimeIn(key periodKey) (sum float64) {
	for sheet := range v.UsageSheets(key.length, key.start, key.start+1) {
		for _, line := range sheet.Lines {
			if line.Tag == "" {
				sum += line.Amounts[usage.TaskTime]
			}
		}
	}
	return sum
}

func periodTimer(period *statepb.UsagePeriod) timer {
	key := TaskKey{Job: uint64(period.GetLengthMillis()), Index: period.GetStartMillis()}
	return timer{at: period.GetExpiresAt(), kind: usageTimer, task: key}
}

// periodOf is the inverse of periodTimer.
func periodOf(t timer) periodKey { return periodKey{length: int64(t.task.Job), start: t.task.Index} }

func (v *View) putUsagePeriod(record *statepb.UsagePeriod) {
	key := periodKey{record.LengthMillis, record.StartMillis}
	old := v.usagePeriods.get(key)
	v.markTimer(periodTimer(old.UsagePeriod), -1)
	v.markTimer(periodTimer(record), +1)
	v.usagePeriods.put(key, usagePeriod{record, old.lines})
}

func (v *View) putUsageSheet(sheet *statepb.UsageSheet) {
	key := sheetKey{periodKey{sheet.LengthMillis, sheet.StartMillis}, sheet.User}
	if growth := usage.LinesOf(sheet).Plus(usage.LinesOf(v.usageSheets.get(key)), -1); growth != (usage.Lines{}) {
		period := v.usagePeriods.get(key.periodKey)
		v.usagePeriods.put(key.periodKey, usagePeriod{period.UsagePeriod, period.lines.Plus(growth, 1)})
	}
	v.usageSheets.put(key, sheet)
}

func (t *txn) dropUsagePeriod(key periodKey) {
	for _, sheet := range slices.Collect(t.UsageSheets(key.length, key.start, key.start+1)) {
		t.usageSheets.delete(sheetKey{key, sheet.User})
	}
	t.markTimer(periodTimer(t.usagePeriods.get(key).UsagePeriod), -1)
	t.usagePeriods.delete(key)
}

func (v *View) loadUsageCalendar(calendar *statepb.UsageCalendar) error {
	if len(calendar.Offsets) == 0 {
		return errors.New("its calendar of usage is empty")
	}
	v.calendar = calendar
	return nil
}

func (v *View) loadUsageSheet(sheet *statepb.UsageSheet) error {
	if v.usagePeriods.get(periodKey{sheet.LengthMillis, sheet.StartMillis}).UsagePeriod == nil {
		return errors.New("it holds usage of a period that is missing")
	}
	if err := usage.Check(sheet); err != nil {
		return err
	}
	v.putUsageSheet(sheet)
	return nil
}
