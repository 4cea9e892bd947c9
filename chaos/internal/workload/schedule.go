package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/internal/base/loop"
)

// scheduledCPUs is so small that a schedule's runs keep up with the clock on a full cluster.
const scheduledCPUs = 0.125

// Each has a slot every second.
var scheduleKinds = []struct {
	name    string
	missed  api.ScheduleSpec_Missed
	overlap api.ScheduleSpec_Overlap
	adjust  func(*draft)
}{
	{"every-slot", api.ScheduleSpec_ALL, api.ScheduleSpec_ALLOW, lasting(100 * time.Millisecond)},
	{"in-turn", api.ScheduleSpec_ALL, api.ScheduleSpec_WAIT, lasting(600 * time.Millisecond)},
	// Some of its runs end in time, and some are replaced.
	{"replacing", api.ScheduleSpec_NONE, api.ScheduleSpec_REPLACE, lasting(900 * time.Millisecond)},
	{"latest", api.ScheduleSpec_LAST, api.ScheduleSpec_SKIP, func(d *draft) { bePipeline(d, 5000) }},
}

func lasting(span time.Duration) func(*draft) {
	return func(d *draft) { d.task.For, d.task.PrintBytes, d.task.Leaves = span, 200, nil }
}

// schedule is what the timekeeper knows of one.
type schedule struct {
	history.Schedule
	mayBePaused bool
	// calm is how it was first seen after the faults, at calmAt. recovered says that it has fired since.
	calm      *api.Schedule
	calmAt    time.Time
	recovered bool
}

func (w *Workload) makeSchedules(ctx context.Context) error {
	c := &caller{Workload: w, name: "timekeeper", user: w.operator.user, client: w.operator.client, limit: w.operator.limit, random: rand.New(rand.NewPCG(w.seed, 300))}
	w.timekeeper = c
	for _, kind := range scheduleKinds {
		j := c.newJob(&shape{name: kind.name, adjust: func(d *draft) {
			d.spec.Queue, d.spec.Priority, d.spec.Resources.Cpus, d.plan.Schedule = etlQueue, api.Priority_VERY_HIGH, scheduledCPUs, kind.name
			kind.adjust(d)
		}})
		w.recordPlans(j)
		request := &api.PutScheduleRequest{Mode: api.PutScheduleRequest_APPLY, Spec: &api.ScheduleSpec{
			Name: kind.name, Timing: &api.Timing{Every: durationpb.New(time.Second)}, Missed: kind.missed, Overlap: kind.overlap, Job: j.request.Spec,
		}}
		var made *api.PutScheduleResponse
		err := rig.Await(ctx, func() (err error) { made, err = c.client.PutSchedule(ctx, request); return err })
		times := made.GetSchedule().GetNextTimes()
		if err == nil && len(times) == 0 {
			err = errors.New("it has no next time")
		}
		if err != nil {
			return fmt.Errorf("make schedule %s: %w", kind.name, err)
		}
		s := &schedule{Schedule: history.Schedule{Name: kind.name, Missed: kind.missed, Overlap: kind.overlap, First: times[0].GetSeconds()}}
		w.schedules = append(w.schedules, s)
		w.recorder.With(func(h *history.History) { h.Schedules = append(h.Schedules, s.Schedule) })
	}
	return nil
}

// changeSchedules leaves each one running for most of the time.
func (c *caller) changeSchedules(ctx, active context.Context) {
	for loop.Sleep(active, c.upTo(time.Second)) {
		switch s := oneOf(c.random, c.schedules...); {
		case s.mayBePaused && c.chance(0.6):
			s.mayBePaused = c.resumeSchedule(ctx, s.Name) != nil
		case c.chance(0.1):
			s.mayBePaused = true
			_ = c.pauseSchedule(ctx, s.Name)
		case c.chance(0.3):
			c.backfill(ctx, s.Name)
		case c.chance(0.3):
			c.runSchedule(ctx, s.Name)
		}
	}
}

func (c *caller) pauseSchedule(ctx context.Context, name string) error {
	return c.record(ctx, history.Op{Kind: history.PauseSchedule, Schedule: name}, func(ctx context.Context, _ *history.Op) error {
		_, err := c.client.PauseSchedule(ctx, &api.PauseScheduleRequest{Name: name})
		return err
	})
}

func (c *caller) resumeSchedule(ctx context.Context, name string) error {
	return c.record(ctx, history.Op{Kind: history.ResumeSchedule, Schedule: name}, func(ctx context.Context, _ *history.Op) error {
		_, err := c.client.ResumeSchedule(ctx, &api.ResumeScheduleRequest{Name: name})
		return err
	})
}

// backfill asks for a few recent slots, whatever became of them. Early in a run, some lie before the schedule was made.
func (c *caller) backfill(ctx context.Context, name string) {
	first := time.Now().Unix() - c.random.Int64N(12)
	slots := history.SlotRange{First: first, Last: first + c.random.Int64N(5)}
	_ = c.record(ctx, history.Op{Kind: history.Backfill, Schedule: name, Slots: slots}, func(ctx context.Context, _ *history.Op) error {
		_, err := c.client.BackfillSchedule(ctx, &api.BackfillScheduleRequest{
			Name: name, FromTime: &timestamppb.Timestamp{Seconds: slots.First}, ToTime: &timestamppb.Timestamp{Seconds: slots.Last},
		})
		return err
	})
}

func (c *caller) runSchedule(ctx context.Context, name string) {
	_ = c.record(ctx, history.Op{Kind: history.RunSchedule, Schedule: name}, func(ctx context.Context, op *history.Op) error {
		job, err := c.client.RunSchedule(ctx, &api.RunScheduleRequest{Name: name})
		op.ID = job.GetId()
		return err
	})
}

// stopSchedules returns those that are not paused for good yet. Each must first fire again, since a
// pause would excuse all the slots of one that is stuck.
func (c *caller) stopSchedules(ctx context.Context) (problems []string) {
	for _, s := range c.schedules {
		if err := c.stopSchedule(ctx, s); err != nil {
			problems = append(problems, fmt.Sprintf("schedule %s has not settled: %v", s.Name, err))
		}
	}
	return problems
}

func (c *caller) stopSchedule(ctx context.Context, s *schedule) error {
	now, err := c.client.Schedule(ctx, &api.GetScheduleRequest{Name: s.Name})
	if err != nil {
		return err
	}
	s.noteRecovery(now)
	switch paused := now.GetPause() != nil; {
	case s.recovered && paused:
		return nil
	case s.recovered:
		return c.pauseSchedule(ctx, s.Name)
	case paused:
		err = c.resumeSchedule(ctx, s.Name)
	}
	return errors.Join(errors.New("it has yet to fire again"), err)
}

// noteRecovery wants any new run of one whose runs take turns, and of any other a run for a slot that came after the faults.
func (s *schedule) noteRecovery(now *api.Schedule) {
	if s.calm == nil {
		s.calm, s.calmAt = now, time.Now()
	}
	slot, _ := time.Parse(time.RFC3339, now.GetLastScheduledBy().GetScheduledAt()) // With no run yet, the zero time will do.
	tookTurn := s.Overlap != api.ScheduleSpec_ALLOW && now.GetLastJobId() != s.calm.GetLastJobId()
	if tookTurn || slot.After(s.calmAt) {
		s.recovered = true
	}
}

func (c *caller) readSlots(ctx context.Context) (map[string]history.SlotRecord, error) {
	records := map[string]history.SlotRecord{}
	for _, s := range c.schedules {
		record := history.SlotRecord{Until: time.Now().Unix()}
		for slots, err := range c.client.Slots(ctx, &api.ListSlotsRequest{Name: s.Name}) {
			if err != nil {
				return nil, err
			}
			record.Entries = append(record.Entries, history.SlotEntry{
				SlotRange: history.SlotRange{First: slots.GetFirstTime().GetSeconds(), Last: slots.GetLastTime().GetSeconds()}, Count: slots.GetCount(),
				Outcome: slots.GetOutcome(), Reason: slots.GetReason(), Backfill: slots.GetBackfill(), JobID: slots.GetJobId(), JobState: slots.GetJobState(),
			})
		}
		slices.Reverse(record.Entries)
		records[s.Name] = record
	}
	return records, nil
}

// planScheduledJob gives a run, or one of its steps, a name of its own and a plan under that.
func (w *Workload) planScheduledJob(job *api.Job) (name string) {
	prefix := cmp.Or(job.GetWorkflowId(), job.GetId()) + ":"
	name = prefix + job.GetName()
	w.recorder.With(func(h *history.History) {
		plan := h.Plans[job.GetName()]
		if plan.Workflow != "" {
			plan.Workflow = prefix + plan.Workflow
		}
		h.Plans[name] = plan
	})
	return name
}
