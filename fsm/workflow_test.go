package fsm_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

// This is the simulation's part for workflows and schedules.

var simulatedItems = strings.Repeat("cd", 32)

func (s *simulation) stage(digest string) {
	s.Do(&api.LeaseFileRequest{Sha256: digest, SizeBytes: 1})
	s.Do(&statepb.FileStored{Sha256: digest, Generation: s.View().File(digest).Generation})
}

func (s *simulation) workflow() *api.JobSpec {
	var steps []*api.Step
	for i := range 1 + s.rand.IntN(4) {
		step := &api.Step{Name: fmt.Sprint("s", i), Spec: &api.JobSpec{
			Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}, Queue: pick(s, "", "", "nightly"), Hold: s.chance(5), Outputs: []string{"list"},
		}}
		for _, earlier := range steps {
			if s.chance(55) {
				step.Needs = append(step.Needs, &api.Need{Step: earlier.Name, Condition: pick(s, api.Dependency_SUCCESS, api.Dependency_Condition(s.rand.IntN(3)))})
			}
		}
		if i > 0 && len(step.Needs) > 0 && proto.Equal(step.Needs[0], &api.Need{Step: "s0"}) && s.chance(30) {
			step.Spec.Array = &api.Array{Input: "inputs/s0/list"}
		}
		steps = append(steps, step)
	}
	if s.chance(15) {
		s.stage(simulatedFile)
		steps[0].Spec.Files = []*api.File{{Name: "f", Sha256: simulatedFile}}
	}
	return &api.JobSpec{Queue: pick(s, simulatedQueues...), Hold: s.chance(5), Kind: &api.JobSpec_Workflow{Workflow: &api.Workflow{Steps: steps}}}
}

func (s *simulation) workflowOrScheduleCommand() proto.Message {
	if wanting := slices.Collect(s.View().JobsWantingItems()); len(wanting) > 0 && s.chance(50) {
		seq := pick(s, wanting...)
		s.As(s.View().Job(seq).Profile.User).Caller.Unverified = true
		s.stage(simulatedItems)
		return pick(s, &statepb.SetItems{Job: seq, Lines: &api.Array_Lines{Sha256: simulatedItems, Count: 2}}, &statepb.SetItems{Job: seq}, &statepb.SetItems{Job: seq, Problem: "no"})
	}
	switch n := s.rand.IntN(100); {
	case n < 25:
		spec := s.workflow()
		if s.chance(20) {
			spec.After = []*api.Dependency{{JobId: s.anyJob(), Condition: api.Dependency_Condition(s.rand.IntN(3))}}
		}
		return Batch(s.Submission(spec))
	case n < 40:
		return &api.RetryJobRequest{Id: s.anyJob(), Dependents: s.chance(50)}
	case n < 60:
		return s.report(70)
	}
	return s.scheduleCommand()
}

func (s *simulation) scheduleCommand() proto.Message {
	at := slots.Moment{Now: s.Clock/1000 + pick[int64](s, 0, 0, 0, -9, 9)}
	schedule := s.View().ScheduleNamed(s.Caller.User, "nightly")
	n := s.rand.IntN(100)
	if schedule == nil || n < 8 {
		return s.putSchedule(schedule, at.Now)
	}
	var advance *statepb.AdvanceSchedule
	var err error
	switch {
	case n < 11:
		return &statepb.DeleteSchedule{Id: schedule.Id}
	case n < 20:
		return &statepb.PauseSchedule{Id: schedule.Id, Pause: pick(s, nil, &api.Pause{Reason: "asked"})}
	case n < 28:
		return &statepb.RunSchedule{Id: schedule.Id}
	case n < 33:
		advance, err = slots.SetBack(s.View(), schedule, at.Now)
	case n < 45:
		advance, _, err = slots.Backfill(s.View(), schedule, at, slots.Range{From: at.Now - s.rand.Int64N(20), To: at.Now})
	default:
		advance, err = slots.Advance(s.View(), schedule, at)
	}
	if err != nil {
		s.T.Fatal(err)
	}
	return advance
}

func (s *simulation) putSchedule(old *fsm.Schedule, now int64) proto.Message {
	job := &api.JobSpec{}
	if s.chance(40) {
		job = s.workflow()
	}
	definition, err := plan.Schedule(&api.ScheduleSpec{
		Name: "nightly", Timing: &api.Timing{Every: durationpb.New(pick(s, 3*time.Second, 7*time.Second))},
		Missed: api.ScheduleSpec_Missed(s.rand.IntN(4)), Overlap: api.ScheduleSpec_Overlap(s.rand.IntN(5)),
	}, s.Submission(job), nil)
	if err != nil {
		s.T.Fatal(err)
	}
	put := &statepb.PutSchedule{User: s.Caller.User, Definition: definition, Now: now}
	if old != nil {
		put.Id, put.ReplacesMicros = old.Id, old.UpdateMicros
	}
	return put
}

// checkSlots holds that no slot ever makes a second job, and that a schedule's records never overlap.
func (s *simulation) checkSlots() {
	for job := range s.View().JobsBefore(math.MaxUint64, "") {
		if run := job.Profile.Run; run != nil && !run.By.Manual && job.Profile.Step == nil {
			slot := [2]int64{int64(run.Schedule), run.Slot}
			if first := s.slots[slot]; first != 0 && first != job.Profile.Seq {
				s.T.Fatalf("slot %v made jobs %d and %d", slot, first, job.Profile.Seq)
			}
			s.slots[slot] = job.Profile.Seq
		}
	}
	for schedule := range s.View().SchedulesFrom("", "") {
		previous := int64(math.MinInt64)
		for record := range s.View().SlotsFrom(schedule.Id, math.MinInt64) {
			if record.First <= previous || record.Job != 0 && s.View().Job(record.Job) != nil && s.View().Job(record.Job).Profile.Run.Slot != record.First {
				s.T.Fatalf("the record %v does not fit, after one that ends at %d", record, previous)
			}
			previous = record.Last
		}
	}
}

// checkWorkflow recounts a workflow from its steps, and holds that no step has started without what it needs.
func checkWorkflow(v *fsm.View, job *statepb.Job) error {
	for _, need := range job.Profile.Step.GetNeeds() {
		if other := v.Job(need.Job); job.Status.Stages[0].Live > 0 && need.Condition == api.Dependency_SUCCESS && other.Status.State != api.Job_SUCCEEDED {
			return fmt.Errorf("%s runs, and a step that it needs is %s", fsm.JobID(job), other.Status.State)
		}
	}
	if !fsm.IsWorkflow(job) {
		return nil
	}
	states, needless := map[api.Job_State]int64{}, int64(0)
	for step := range v.Steps(job) {
		states[step.Status.State]++
		if step.Status.Skip == statepb.JobStatus_NEEDLESS {
			needless++
		}
	}
	stage, state := job.Status.Stages[0], job.Status.State
	switch {
	case stage.Running != states[api.Job_RUNNING] || stage.Succeeded != states[api.Job_SUCCEEDED] || stage.Failed != states[api.Job_FAILED] || stage.Killed != states[api.Job_KILLED],
		state.Ended() != (states[api.Job_PREP]+states[api.Job_RUNNING] == 0),
		state == api.Job_SUCCEEDED && stage.Succeeded+needless != stage.Tasks,
		state == api.Job_FAILED && stage.Failed == 0:
		return fmt.Errorf("workflow %s is %s with %v, and its steps are %v", fsm.JobID(job), state, stage, states)
	}
	return nil
}
