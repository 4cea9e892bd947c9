package judge

import (
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

// storyBegan is the slot with which the story begins, so slot storyBegan+n comes at n seconds.
const storyBegan history.Slot = 1_800_000_000

// The places of the schedule's runs in the final listing, after the workflow's jobs.
const (
	firstRun = iota + alertStep + 1
	secondRun
	backfilledRun
	manualRun
	lastRun
)

// addRun adds one for the slot at some second, which runs for a quarter of a second.
func (h *story) addRun(second int64, start history.Time, by history.ScheduledBy) int {
	by.Schedule, by.At = "tick", slotText(storyBegan+second)
	job := h.addJob(history.Job{Name: "tick at " + start.String(), ScheduledBy: by}, history.Plan{Schedule: "tick", Tasks: 1, Expect: api.Job_SUCCEEDED})
	h.become(api.Job_RUNNING, job)
	h.run(job, "task", 0, "n2", api.Attempt_SUCCEEDED, start, start+s/4, 0)
	h.processOf(job, 0).ScheduledAt = by.At
	h.become(api.Job_SUCCEEDED, job)
	return job
}

func slotsAt(first, last int64) history.SlotRange {
	return history.SlotRange{First: storyBegan + first, Last: storyBegan + last}
}

// addSchedule has one that runs every slot in turn, from 30s. It is paused from 31.5s to 36.1s, and for good at 37.8s.
// Meanwhile the slot at 32s is backfilled, and someone asks for a run.
func (h *story) addSchedule() {
	h.Setup.Started = time.Unix(storyBegan, 0)
	h.Schedules = []history.Schedule{{Name: "tick", Missed: api.ScheduleSpec_ALL, Overlap: api.ScheduleSpec_WAIT, First: storyBegan + 30}}
	h.addRun(30, 30*s, history.ScheduledBy{})
	h.addRun(31, 31*s, history.ScheduledBy{})
	h.call(31*s+s/2, history.Op{Kind: history.PauseSchedule, Schedule: "tick"})
	h.call(33*s, history.Op{Kind: history.Backfill, Schedule: "tick", Slots: slotsAt(31, 32)})
	h.addRun(32, 34*s, history.ScheduledBy{Backfill: true})
	h.addRun(35, 35*s, history.ScheduledBy{Manual: true})
	h.call(35*s, history.Op{Kind: history.RunSchedule, Schedule: "tick", ID: h.Final.Jobs[manualRun].ID})
	h.call(36*s+s/10, history.Op{Kind: history.ResumeSchedule, Schedule: "tick"})
	h.addRun(37, 37*s, history.ScheduledBy{})
	h.call(37*s+4*s/5, history.Op{Kind: history.PauseSchedule, Schedule: "tick"})
	h.readCount(38*s, 14)

	started := func(second int64, job int) history.SlotEntry {
		return history.SlotEntry{
			SlotRange: slotsAt(second, second), Count: 1, Outcome: api.Slots_STARTED,
			JobID: h.Final.Jobs[job].ID, JobState: api.Job_SUCCEEDED, Backfill: job == backfilledRun,
		}
	}
	h.Final.Slots = map[string]history.SlotRecord{"tick": {Until: storyBegan + 39, Entries: []history.SlotEntry{
		started(30, firstRun), started(31, secondRun), started(32, backfilledRun), {SlotRange: slotsAt(33, 36), Count: 4, Outcome: api.Slots_PAUSED},
		started(37, lastRun), {SlotRange: slotsAt(38, 39), Count: 2, Outcome: api.Slots_PAUSED},
	}}}
}

func (h *story) entry(i int) *history.SlotEntry { return &h.Final.Slots["tick"].Entries[i] }

func (h *story) dropEntry(i int) {
	record := h.Final.Slots["tick"]
	record.Entries = slices.Delete(record.Entries, i, i+1)
	h.Final.Slots["tick"] = record
}

// firstPause is the one at 31.5s.
func (h *story) firstPause() *history.Op {
	return &h.Ops[slices.IndexFunc(h.Ops, func(op history.Op) bool { return op.Kind == history.PauseSchedule })]
}

// killLastRun ends it as KILLED, on record too.
func (h *story) killLastRun() {
	h.become(api.Job_KILLED, lastRun)
	h.entry(4).JobState = api.Job_KILLED
}

var oddSchedules = map[string]func(*story){
	"a pause in doubt lands":                      func(h *story) { h.firstPause().Outcome = history.Unknown },
	"a pause covers slots that were waiting":      func(h *story) { h.firstPause().Call, h.firstPause().Return = 36*s, 36*s },
	"a resume in doubt lands":                     func(h *story) { h.latestCall(history.ResumeSchedule).Outcome = history.Unknown },
	"a manual run in doubt was made":              func(h *story) { h.latestCall(history.RunSchedule).Outcome = history.Unknown },
	"a manual run is made while another is going": func(h *story) { h.moveEvent(manualRun, api.Job_PREP, backfilledRun, api.Job_SUCCEEDED) },
	"slots are missed, and only the last is owed": func(h *story) {
		h.Schedules[0].Missed, h.firstPause().Outcome, h.entry(3).Outcome = api.ScheduleSpec_LAST, history.TryAgain, api.Slots_MISSED
	},
	"runs overlap, as they may": func(h *story) {
		h.Schedules[0].Overlap, h.processOf(firstRun, 0).End = api.ScheduleSpec_ALLOW, 32*s
		h.moveEvent(secondRun, api.Job_PREP, firstRun, api.Job_SUCCEEDED)
	},
	"a run is replaced": func(h *story) {
		h.Schedules[0].Overlap = api.ScheduleSpec_REPLACE
		h.killLastRun()
	},
}

var badSchedules = []badHistory{
	{"slots", "a slot makes a second job", "made two jobs", func(h *story) { h.addRun(30, 38*s, history.ScheduledBy{}) }},
	{"slots", "a backfill repeats a slot", "made two jobs", func(h *story) { h.addRun(31, 38*s, history.ScheduledBy{Backfill: true}) }},
	{"slots", "a task sees another slot", "saw the slot", func(h *story) { h.processOf(secondRun, 0).ScheduledAt = slotText(storyBegan + 30) }},
	{"slots", "a run names no slot", "is listed as made by", func(h *story) { h.Final.Jobs[firstRun].ScheduledBy = history.ScheduledBy{} }},
	{"slots", "a wrong clock fires the future", "before its slot", func(h *story) { h.addRun(3630, 38*s, history.ScheduledBy{}) }},
	{"slots", "a paused schedule fires", "during a pause", func(h *story) { h.addRun(34, 38*s, history.ScheduledBy{}) }},
	{"slots", "a backfill leaves its range", "nobody asked for", func(h *story) { h.latestCall(history.Backfill).Slots = slotsAt(30, 31) }},
	{"slots", "a manual run is doubled", "2 manual runs", func(h *story) { h.addRun(35, 38*s, history.ScheduledBy{Manual: true}) }},
	{"slots", "a manual run is lost", "which is gone", func(h *story) {
		h.call(38*s, history.Op{Kind: history.RunSchedule, Schedule: "tick", ID: "job_1_0099"})
	}},
	{"slots", "the record has a hole", "08:00:33Z of tick is not on record", func(h *story) { h.dropEntry(3) }},
	{"slots", "the record begins late", "08:00:30Z of tick is not on record", func(h *story) { h.dropEntry(0) }},
	{"slots", "the record ends early", "all after it", func(h *story) { h.dropEntry(5) }},
	{"slots", "the record has a slot twice", "on record twice", func(h *story) { h.entry(3).First-- }},
	{"slots", "the record miscounts", "counts 5 slots", func(h *story) { h.entry(3).Count++ }},
	{"slots", "the record denies a job", "not on record as started", func(h *story) { h.entry(4).Outcome = api.Slots_PAUSED }},
	{"slots", "the record claims a job", "no job is theirs", func(h *story) { h.Final.Jobs = h.Final.Jobs[:lastRun] }},
	{"slots", "the record names another job", "on record with job_1_0001", func(h *story) { h.entry(0).JobID = arrayID }},
	{"slots", "the record gives another end", "FAILED", func(h *story) { h.entry(0).JobState = api.Job_FAILED }},
	{"slots", "a slot is missed, and all are owed", "as MISSED", func(h *story) { h.entry(3).Outcome = api.Slots_MISSED }},
	{"slots", "a slot loses its turn", "as OVERLAPPED", func(h *story) { h.entry(3).Outcome = api.Slots_OVERLAPPED }},
	{"slots", "a slot waits in a paused schedule", "as WAITING", func(h *story) { h.entry(5).Outcome = api.Slots_WAITING }},
	{"slots", "slots are called paused, and were not", "no pause accounts", func(h *story) { h.firstPause().Outcome = history.Refused }},
	{"slots", "a pause outlasts its resume", "no pause accounts", func(h *story) {
		h.call(34*s, history.Op{Kind: history.ResumeSchedule, Schedule: "tick"})
	}},

	{"overlap", "a run is made before the last has ended", "before job_1_0010 had ended", func(h *story) { h.moveEvent(secondRun, api.Job_PREP, firstRun, api.Job_SUCCEEDED) }},
	{"overlap", "a manual run does not wait", "before job_1_0012 had ended", func(h *story) {
		h.moveEvent(backfilledRun, api.Job_SUCCEEDED, manualRun, api.Job_SUCCEEDED)
	}},
	{"overlap", "two runs' processes meet", "of another run", func(h *story) { h.processOf(firstRun, 0).End = 32 * s }},

	{"counters", "a run is counted twice", "count of 15 submissions, when there were from 14 to 14", func(h *story) { h.latestCall(history.ReadStatus).Status.Submissions++ }},
	{"progress", "a run is killed, and may not be replaced", "no good reason", (*story).killLastRun},
}
