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
	for _, step := range steps {
		t.reopen(step)
	}
	// Only now, since a step that is skipped again could end the workflow before the others are back.
	for _, step := range steps {
		if undecided(t.jobs.get(step.Profile.Seq)) {
			t.changeJob(step.Profile.Seq, t.awaitNeeds)
		}
	}
	t.followUp()
	return err
}

// admitRetriedSteps gives the new memory to the step that was named, or else to those that failed.
func (t *txn) admitRetriedSteps(caller *statepb.Caller, named *statepb.Job, memory int64) (steps []admittedJob, _ *api.Error) {
	retried := map[uint64]bool{}
	for step := range t.Steps(t.WorkflowOrSelf(named)) {
		status := step.Status
		picked := step == named || IsWorkflow(named) && status.Skip != statepb.JobStatus_NEEDLESS
		didNotRun := status.Skip != statepb.JobStatus_NOT_SKIPPED || status.StartMicros == 0
		follows := slices.ContainsFunc(step.Profile.Step.Needs, func(need *statepb.Dependency) bool { return retried[need.Job] })
		if wanted := picked || didNotRun && follows; !wanted || !retriable(step) {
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
