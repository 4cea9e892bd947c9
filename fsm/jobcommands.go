package fsm

import (
	"cmp"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// MayControl reports whether a caller owns a job or administers its queue. A workflow has those of all its steps.
func (v *View) MayControl(caller *statepb.Caller, job *statepb.Job) bool {
	if caller.GetUser() == job.Profile.User {
		return true
	}
	for part := range v.WithSteps(job) {
		if !v.queues.Get(part.Status.Queue).AdministeredBy(caller) {
			return false
		}
	}
	return true
}

func (v *View) findControlled(caller *statepb.Caller, ref string) (*statepb.Job, *api.Error) {
	job, err := v.FindJob(ref, caller.GetUser())
	if err == nil && !v.MayControl(caller, job) {
		err = mayNotControl(caller, job)
	}
	return job, err
}

func mayNotControl(caller *statepb.Caller, job *statepb.Job) *api.Error {
	return refuse(api.Error_DENIED, sentence.MayNotControlJob, caller.GetUser(), job.Status.Queue, JobID(job), job.Profile.User)
}

func (t *txn) kill(caller *statepb.Caller, r *api.KillJobsRequest) *statepb.Result {
	reason := sentence.KilledByPrefix + caller.GetUser()
	if r.Reason != "" {
		reason += ": " + r.Reason
	}
	result := &statepb.Result{}
	for _, ref := range r.Ids {
		job, err := t.findControlled(caller, ref)
		switch {
		case err != nil:
		case job.Status.Ending == api.Job_SUCCEEDED && job.Status.Master.GetFinished():
			err = refuse(api.Error_WRONG_STATE, sentence.TooLateMasterFinished, JobID(job))
		case job.Status.Ending == api.Job_SUCCEEDED:
			err = refuse(api.Error_WRONG_STATE, sentence.TooLateCommitting, JobID(job))
		case undecided(job):
			job = t.killJob(job, reason)
		}
		result.Jobs = append(result.Jobs, resultFor(job, err))
	}
	return result
}

// killJob kills all steps of a workflow before any hears of another's end, so that none starts to clean up.
func (t *txn) killJob(named *statepb.Job, reason string) *statepb.Job {
	for job := range t.WithSteps(named) {
		if !undecided(job) {
			continue
		}
		diagnostics := reason
		if job != named {
			diagnostics = sentence.WorkflowWasKilled
		}
		t.changeJob(job.Profile.Seq, func(job *statepb.Job) { t.setOutcome(job, api.Job_KILLED, diagnostics) })
	}
	t.followUp()
	return t.jobs.get(named.Profile.Seq)
}

// update changes a workflow's steps with it, all or none.
func (t *txn) update(caller *statepb.Caller, r *api.UpdateJobRequest) (*statepb.Job, *api.Error) {
	named, err := t.findControlled(caller, r.Id)
	switch {
	case err != nil:
		return nil, err
	case named.Status.State.Ended() && (t.atVersion1() || !MovesEndedJob(named, r)):
		return nil, refuse(api.Error_WRONG_STATE, sentence.JobHasEnded, JobID(named), named.Status.State)
	case r.Priority < 0 || r.Priority > api.Priority_VERY_HIGH:
		return nil, refuse(api.Error_INVALID, sentence.BadPriority, r.Priority)
	}
	jobs := slices.DeleteFunc(slices.Collect(t.WithSteps(named)), func(job *statepb.Job) bool { return job.Status.State == api.Job_SUCCEEDED })
	if err := t.checkMoves(caller, jobs, r.Queue); err != nil {
		return nil, err
	}
	queue := t.queues.Get(r.Queue)
	for _, job := range jobs {
		t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
			if queue != nil && queue.Name != job.Status.Queue {
				t.leaveQueue(job)
				job.Status.Queue = queue.Name
			}
			job.Status.Priority = cmp.Or(r.Priority, job.Status.Priority)
			if r.Held != nil && !job.Status.State.Ended() {
				job.Status.Held, job.Status.HoldReason = *r.Held, ""
			}
		})
	}
	return t.jobs.get(named.Profile.Seq), nil
}

// checkMoves counts each job in the queue that they move to, while it checks the later ones.
func (t *txn) checkMoves(caller *statepb.Caller, jobs []*statepb.Job, name string) *api.Error {
	if name == "" {
		return nil
	}
	for i, job := range jobs {
		if target := t.queues.Get(name); target != nil && target.Name == job.Status.Queue {
			continue
		}
		queue, err := t.checkMove(caller, job, name)
		if err != nil && i > 0 {
			return inStep(job.Profile.Step.Name, err)
		} else if err != nil {
			return err
		}
		user, own := job.Profile.User, queueUseOf(job)
		defer t.pretend(job.Status.Queue, user, own, -1)()
		defer t.pretend(queue.Name, user, own, +1)()
	}
	return nil
}

// MovesEndedJob reports whether a request only moves a job that can be retried, which is all that may happen to one that has ended.
func MovesEndedJob(job *statepb.Job, r *api.UpdateJobRequest) bool {
	return retriable(job) && r.Queue != "" && r.Priority == 0 && r.Held == nil
}

// QueueIsGone reports whether a job's queue has been removed since it ended, or has come to hold other queues.
func (v *View) QueueIsGone(job *statepb.Job) bool {
	_, err := v.queues.leaf(job.Status.Queue)
	return err != nil
}

// checkMove holds a job to the limits of the queue that it moves to, as if it were new there.
func (t *txn) checkMove(caller *statepb.Caller, job *statepb.Job, name string) (*Queue, *api.Error) {
	queue, err := t.admit(caller, name)
	if err != nil {
		return nil, err
	}
	// The retry of an ended job checks the rest, perhaps with less memory. A workflow itself takes nothing of its queue.
	if job.Status.State.Ended() || IsWorkflow(job) {
		return queue, nil
	}
	// Queues above both count the job already.
	user, own := job.Profile.User, queueUseOf(job)
	defer t.pretend(job.Status.Queue, user, own, -1)()
	if job.Status.State == api.Job_PREP {
		return queue, cmp.Or(t.checkSize(job, queue), t.checkBacklog(queue, user))
	}
	if block := t.Blocks(t.QueueUse, queue, user, own.Used, true); block.Kind != "" && block.Kind != LimitCount {
		return nil, refuse(api.Error_LIMIT_REACHED, sentence.CannotMoveRunning, JobID(job), block)
	}
	return queue, t.checkSize(job, queue)
}

func (t *txn) setAside(s *statepb.SetAside) bool {
	if job := t.jobs.get(s.Job); job == nil || job.Status.State.Ended() || job.Status.Held {
		return false
	}
	t.changeJob(s.Job, func(job *statepb.Job) {
		job.Status.Held, job.Status.HoldReason = true, sentence.SetAsidePrefix+s.Reason
	})
	return true
}
