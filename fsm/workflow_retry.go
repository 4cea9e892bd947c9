package fsm

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// retrySteps retries a workflow, or one step with those that did not run for it, all or none.
func (t *txn) retrySteps(caller *statepb.Caller, named *statepb.Job, memory int64) *api.Error {
	workflow := t.WorkflowOrSelf(named)
	switch {
	case Ending(workflow):
		return refuse(api.Error_WRONG_STATE, sentence.WorkflowIsStopping, JobID(workflow))
	case workflow.Status.NotifyingDependents:
		return stillNotifying(workflow)
	case named != workflow && !retriable(named):
		return refuse(api.Error_WRONG_STATE, sentence.CannotRetry, JobID(named), named.Status.State)
	case named != workflow:
		if why, diagnostics := t.whySkip(named); why != statepb.JobStatus_NOT_SKIPPED {
			return refuse(api.Error_WRONG_STATE, sentence.StepWouldBeSkipped, JobID(named), diagnostics)
		}
	}
	steps, err := t.admitRetriedSteps(caller, named, memory)
	if err == nil && len(steps) == 0 {
		err = refuse(api.Error_WRONG_STATE, sentence.NoStepToRetry, JobID(workflow))
	}
	if err == nil {
		t.reopenSteps(workflow, steps)
	}
	return err
}

// reopenSteps may end the workflow anew, since a step whose tasks succeeded as it was killed has nothing left to run.
func (t *txn) reopenSteps(workflow *statepb.Job, steps []admittedJob) {
	held, retried := workflow.Status.Held, map[uint64]bool{}
	t.retriedWorkflow = workflow.Profile.Seq
	if workflow.Status.State.Ended() {
		t.changeJob(workflow.Profile.Seq, func(workflow *statepb.Job) { forgetEnd(workflow.Status) })
	}
	for _, step := range steps {
		retried[step.Profile.Seq] = true
		t.reopen(step)
		if held && undecided(t.jobs.get(step.Profile.Seq)) {
			t.changeJob(step.Profile.Seq, func(step *statepb.Job) { step.Status.Held = true })
		}
	}
	// Only now, since a step is judged by the states of those that it needs.
	// One that has yet to start waits anew too, or a clean-up would run beside what it follows.
	for step := range t.Steps(workflow) {
		if undecided(step) && (retried[step.Profile.Seq] || step.Status.StartMicros == 0 && needsOneOf(step, retried)) {
			t.changeJob(step.Profile.Seq, t.awaitNeeds)
		}
	}
	t.retriedWorkflow = 0
	t.changeJob(workflow.Profile.Seq, func(*statepb.Job) {}) // which advances it
	t.followUp()
}

func needsOneOf(step *statepb.Job, others map[uint64]bool) bool {
	return slices.ContainsFunc(step.Profile.Step.Needs, func(need *statepb.Dependency) bool { return others[need.Job] })
}

// admitRetriedSteps gives the new memory to the step that was named, or else to those that failed.
func (t *txn) admitRetriedSteps(caller *statepb.Caller, named *statepb.Job, memory int64) (steps []admittedJob, _ *api.Error) {
	retried := map[uint64]bool{}
	for step := range t.Steps(t.WorkflowOrSelf(named)) {
		status := step.Status
		picked := step == named || IsWorkflow(named) && status.Skip != statepb.JobStatus_NEEDLESS
		didNotRun := status.Skip != statepb.JobStatus_NOT_SKIPPED || status.StartMicros == 0
		if wanted := picked || didNotRun && needsOneOf(step, retried); !wanted || !retriable(step) {
			continue
		}
		var ownMemory int64
		if step == named || picked && status.State == api.Job_FAILED {
			ownMemory = memory
		}
		again, err := t.admitRetry(caller, step, ownMemory)
		if err == nil && !t.MayControl(caller, step) {
			err = mayNotControl(caller, step)
		}
		if err != nil {
			return nil, inStep(step.Profile.Step.Name, err)
		}
		defer t.pretend(again.Status.Queue, step.Profile.User, QueueUse{WaitingJobs: 1}, +1)()
		retried[step.Profile.Seq], steps = true, append(steps, again)
	}
	return steps, nil
}
