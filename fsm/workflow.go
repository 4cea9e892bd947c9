package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// A workflow is a job with no tasks. Its steps are ordinary jobs, which have sequence numbers in a row and wait for each
// other as dependents do. Each change of a step's state is counted in the workflow, which ends with the last of them.

// IsWorkflow reports whether a job is one.
func IsWorkflow(job *statepb.Job) bool { return job.Profile.FirstStep != 0 }

// Steps yields a workflow's steps, each after those that it needs, and nothing for any other job. They may be changed meanwhile.
func (v *View) Steps(job *statepb.Job) iter.Seq[*statepb.Job] {
	return func(yield func(*statepb.Job) bool) {
		if !IsWorkflow(job) {
			return
		}
		for i := range uint64(job.Profile.Plan[0].Tasks) {
			if !yield(v.jobs.get(job.Profile.FirstStep + i)) {
				return
			}
		}
	}
}

// WithSteps yields a job, and then its steps.
func (v *View) WithSteps(job *statepb.Job) iter.Seq[*statepb.Job] {
	return func(yield func(*statepb.Job) bool) {
		if yield(job) {
			v.Steps(job)(yield)
		}
	}
}

// WorkflowOrSelf returns the workflow of a step, and any other job as it is.
func (v *View) WorkflowOrSelf(job *statepb.Job) *statepb.Job {
	if step := job.Profile.Step; step != nil {
		return v.jobs.get(step.Workflow)
	}
	return job
}

func (v *View) findStep(ref, name, user string) (*statepb.Job, *api.Error) {
	workflow, err := v.FindJob(ref, user)
	if err != nil {
		return nil, err
	} else if !IsWorkflow(workflow) {
		return nil, refuse(api.Error_NOT_FOUND, sentence.NotAWorkflow, JobID(workflow), name)
	}
	for step := range v.Steps(workflow) {
		if step.Profile.Step.Name == name {
			return step, nil
		}
	}
	return nil, refuse(api.Error_NOT_FOUND, sentence.NoSuchStep, JobID(workflow), name)
}

// checkSubmission is checkPlan for a job and its steps.
func checkSubmission(s *statepb.Submission) *api.Error {
	if err := checkPlan(s.GetSpec(), s.GetPlan()); err != nil {
		return err
	}
	if stage := s.Plan[0]; !stage.Properties.GetSteps() && len(s.Steps) == 0 {
		return nil
	} else if !stage.Properties.GetSteps() || stage.Tasks != int64(len(s.Steps)) || stage.Tasks > MaxSteps {
		return malformedWorkflow()
	}
	for position, step := range s.Steps {
		if err := checkPlan(step.GetJob().GetSpec(), step.GetJob().GetPlan()); err != nil {
			return inStep(step.GetName(), err)
		}
		comesLater := func(need *statepb.Dependency) bool { return need.Job >= uint64(position) }
		if step.Job.Plan[0].Properties.GetSteps() || step.Job.Key != "" || slices.ContainsFunc(step.Needs, comesLater) {
			return malformedWorkflow()
		}
	}
	return nil
}

func malformedWorkflow() *api.Error { return refuse(api.Error_INVALID, sentence.BadWorkflow, MaxSteps) }

// checkSteps is for a snapshot: each workflow must have its steps, and each step its workflow.
func (v *View) checkSteps() error {
	var unclaimed int64
	for job := range v.jobs.values() {
		if job.Profile.Step != nil {
			unclaimed++
		}
		for step := range v.Steps(job) {
			place := step.GetProfile().GetStep()
			isNoEarlierStep := func(need *statepb.Dependency) bool {
				return need.Job < job.Profile.FirstStep || need.Job >= step.Profile.Seq
			}
			if place.GetWorkflow() != job.Profile.Seq || IsWorkflow(step) || slices.ContainsFunc(place.GetNeeds(), isNoEarlierStep) {
				return fmt.Errorf("a step of %s is missing, or does not fit it", JobID(job))
			}
			unclaimed--
		}
	}
	if unclaimed != 0 {
		return errors.New("it holds a step whose workflow is missing")
	}
	return nil
}

func inStep(name string, err *api.Error) *api.Error {
	message := err.Message
	if err.Reason == api.Error_LIMIT_REACHED {
		message += sentence.StepsCountSuffix
	}
	return refuse(err.Reason, sentence.InStep, name, message)
}

// admitSteps counts each step as waiting while it checks the later ones, so that all fit their queues together.
func (t *txn) admitSteps(caller *statepb.Caller, planned []*statepb.PlannedStep) (steps []admittedJob, _ *api.Error) {
	for _, p := range planned {
		step, err := t.admitJob(caller, p.Job)
		if err != nil {
			return nil, inStep(p.Name, err)
		}
		defer t.pretend(step.Status.Queue, caller.GetUser(), QueueUse{WaitingJobs: 1}, +1)()
		steps = append(steps, step)
	}
	return steps, nil
}

// addWorkflow leaves the waiting for other jobs to the steps, which have inherited it.
func (t *txn) addWorkflow(workflow admittedJob, steps []admittedJob, planned []*statepb.PlannedStep) {
	first := t.meta.LastJob + 1
	t.meta.LastJob += uint64(len(steps))
	workflow.Profile.FirstStep = first
	workflow.Profile.StepsHaveOutputs = slices.ContainsFunc(steps, func(step admittedJob) bool { return len(step.Profile.Spec.Outputs) > 0 })
	workflow.Status = proto.CloneOf(workflow.Status)
	workflow.Status.UnsettledSteps = int64(len(steps))
	t.addJob(admittedJob{Job: workflow.Job})
	for position, step := range steps {
		place := &statepb.StepOf{Workflow: workflow.Profile.Seq, Name: planned[position].Name}
		for _, need := range planned[position].Needs {
			place.Needs = append(place.Needs, &statepb.Dependency{Job: first + need.Job, Condition: need.Condition})
		}
		step.Profile.Seq, step.Profile.Step, step.Profile.Run = first+uint64(position), place, workflow.Profile.Run
		for _, need := range place.Needs {
			step.awaited = append(step.awaited, anyEndOf(need.Job))
		}
		t.addJob(step)
	}
	// A step that was skipped as it was added had no dependents to tell yet.
	for step := range t.Steps(workflow.Job) {
		if step.Status.State.Ended() {
			t.later(func() { t.notifyDependents(step.Profile.Seq) })
		}
	}
}

func anyEndOf(seq uint64) *statepb.Dependency {
	return &statepb.Dependency{Job: seq, Condition: api.Dependency_ANY}
}

// awaitNeeds is for a job that may just have stopped waiting. A step is decided only once all that it needs has
// ended, so that a clean-up after it never runs beside them. It waits anew for those that are being retried.
func (t *txn) awaitNeeds(job *statepb.Job) {
	if job.Profile.Step == nil || len(job.Status.Awaited) > 0 || Ending(job) {
		return
	}
	for _, need := range job.Profile.Step.Needs {
		if !t.jobs.get(need.Job).Status.State.Ended() {
			job.Status.Awaited = append(slices.Clip(job.Status.Awaited), anyEndOf(need.Job))
		}
	}
	if len(job.Status.Awaited) > 0 {
		t.addDependencies(job)
	} else if why, diagnostics := t.whySkip(job); why != statepb.JobStatus_NOT_SKIPPED {
		t.skip(job, why, diagnostics)
	}
}

// whySkip judges a step by those of its needs that have ended. A step that was needless has not failed.
func (v *View) whySkip(step *statepb.Job) (why statepb.JobStatus_Skip, diagnostics string) {
	var wantsFailure, mayHaveFailure bool
	for _, need := range step.Profile.Step.Needs {
		other := v.jobs.get(need.Job)
		needless := other.Status.Skip == statepb.JobStatus_NEEDLESS
		switch {
		case need.Condition == api.Dependency_FAILURE:
			wantsFailure = true
			mayHaveFailure = mayHaveFailure || other.Status.State != api.Job_SUCCEEDED && !needless
		case need.Condition != api.Dependency_SUCCESS || !retriable(other):
		case needless:
			return statepb.JobStatus_NEEDLESS, unmetNeed(other)
		case why == statepb.JobStatus_NOT_SKIPPED:
			why, diagnostics = statepb.JobStatus_UNMET, unmetNeed(other)
		}
	}
	if wantsFailure && !mayHaveFailure {
		return statepb.JobStatus_NEEDLESS, sentence.NothingFailed
	}
	return why, diagnostics
}

func unmetNeed(step *statepb.Job) string {
	end := sentence.NeedFailed
	if step.Status.Skip != statepb.JobStatus_NOT_SKIPPED {
		end = sentence.NeedWasSkipped
	} else if step.Status.State == api.Job_KILLED {
		end = sentence.NeedWasKilled
	}
	return fmt.Sprintf(sentence.NeedDidNotSucceed, step.Profile.Step.Name, end)
}

// followStep counts a change of a step in its workflow. No change of a workflow changes a step, so this may run at once.
func (t *txn) followStep(workflow uint64, before, after indexed) {
	if before.state == after.state && before.inHistory == after.inHistory {
		return
	}
	t.changeJob(workflow, func(workflow *statepb.Job) {
		status := workflow.Status
		countStep(status, before, -1)
		countStep(status, after, +1)
		if after.state == api.Job_RUNNING {
			status.State, status.StartMicros = api.Job_RUNNING, cmp.Or(status.StartMicros, t.meta.WallMicros, 1)
		}
	})
}

func countStep(workflow *statepb.JobStatus, step indexed, sign int64) {
	if !step.inHistory {
		workflow.UnsettledSteps += sign
	}
	switch stage := workflow.Stages[0]; step.state {
	case api.Job_RUNNING:
		stage.Running += sign
	case api.Job_SUCCEEDED:
		stage.Succeeded += sign
	case api.Job_FAILED:
		stage.Failed += sign
	case api.Job_KILLED:
		stage.Killed += sign
	}
}

// advanceWorkflow is advance for a workflow.
func (t *txn) advanceWorkflow(workflow *statepb.Job) {
	if stage := workflow.Status.Stages[0]; stage.Succeeded+stage.Failed+stage.Killed < stage.Tasks || t.retriedWorkflow == workflow.Profile.Seq {
		return
	}
	if !Ending(workflow) {
		outcome, diagnostics := t.outcomeOfSteps(workflow)
		t.setOutcome(workflow, outcome, diagnostics)
	}
	t.finish(workflow)
}

// outcomeOfSteps is a success only if every step has succeeded or was needless. One that has dealt with a failure does not undo it.
func (v *View) outcomeOfSteps(workflow *statepb.Job) (outcome api.Job_State, diagnostics string) {
	outcome = api.Job_SUCCEEDED
	for step := range v.Steps(workflow) {
		switch name, failed := step.Profile.Step.Name, workflow.Status.Stages[0].Failed; {
		case step.Status.State == api.Job_FAILED && failed > 1:
			return api.Job_FAILED, fmt.Sprintf(sentence.StepsFailed, failed, name)
		case step.Status.State == api.Job_FAILED:
			return api.Job_FAILED, fmt.Sprintf(sentence.StepFailed, name)
		case step.Status.State != api.Job_KILLED || outcome == api.Job_KILLED:
		case step.Status.Skip == statepb.JobStatus_NOT_SKIPPED:
			outcome, diagnostics = api.Job_KILLED, fmt.Sprintf(sentence.StepWasKilled, name)
		case step.Status.Skip == statepb.JobStatus_UNMET:
			outcome, diagnostics = api.Job_KILLED, fmt.Sprintf(sentence.StepWasSkipped, name, step.Status.Diagnostics)
		}
	}
	return outcome, diagnostics
}
