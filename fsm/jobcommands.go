package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// MayControl reports whether a caller owns a job or administers its queue.
func (v *View) MayControl(caller *statepb.Caller, job *statepb.Job) bool {
	return caller.GetUser() == job.Profile.User || v.queues.Get(job.Status.Queue).AdministeredBy(caller)
}

func (v *View) findControlled(caller *statepb.Caller, ref string) (*statepb.Job, *api.Error) {
	job, err := v.FindJob(ref, caller.GetUser())
	if err == nil && !v.MayControl(caller, job) {
		err = refuse(api.Error_DENIED, sentence.MayNotControlJob,
			caller.GetUser(), job.Status.Queue, JobID(job), job.Profile.User)
	}
	return job, err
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
			job = t.changeJob(job.Profile.Seq, func(job *statepb.Job) { t.setOutcome(job, api.Job_KILLED, reason) })
			t.followUp()
		}
		result.Jobs = append(result.Jobs, resultFor(job, err))
	}
	return result
}

func (t *txn) update(caller *statepb.Caller, r *api.UpdateJobRequest) (*statepb.Job, *api.Error) {
	job, err := t.findControlled(caller, r.Id)
	switch {
	case err != nil:
		return nil, err
	case job.Status.State.Ended() && (t.atVersion1() || !MovesEndedJob(job, r)):
		return nil, refuse(api.Error_WRONG_STATE, sentence.JobHasEnded, JobID(job), job.Status.State)
	case r.Priority < 0 || r.Priority > api.Priority_VERY_HIGH:
		return nil, refuse(api.Error_INVALID, sentence.BadPriority, r.Priority)
	}
	queue := t.queues.Get(job.Status.Queue)
	if r.Queue != "" && t.queues.Get(r.Queue) != queue {
		if queue, err = t.checkMove(caller, job, r.Queue); err != nil {
			return nil, err
		}
	}
	return t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
		if queue.Name != job.Status.Queue {
			t.leaveQueue(job)
		}
		job.Status.Queue, job.Status.Priority = queue.Name, cmp.Or(r.Priority, job.Status.Priority)
		if r.Held != nil {
			job.Status.Held, job.Status.HoldReason = *r.Held, ""
		}
	}), nil
}

// MovesEndedJob reports whether a request only moves a job that can be retried, which is all that may happen to one that has ended.
func MovesEndedJob(job *statepb.Job, r *api.UpdateJobRequest) bool {
	return retriable(job) && r.Queue != "" && r.Priority == 0 && r.Held == nil
}

func retriable(job *statepb.Job) bool {
	return job.Status.State == api.Job_FAILED || job.Status.State == api.Job_KILLED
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
	if job.Status.State.Ended() {
		return queue, nil // The retry checks the rest, perhaps with less memory.
	}
	// Queues above both count the job already.
	user, own := job.Profile.User, queueUseOf(job)
	t.charge(job.Status.Queue, user, own, -1)
	defer t.charge(job.Status.Queue, user, own, +1)
	if job.Status.State == api.Job_PREP {
		return queue, cmp.Or(t.checkSize(job, queue), t.checkBacklog(queue, user))
	}
	if block := t.Blocks(t.QueueUse, queue, user, own.Used, true); block.Kind != "" && block.Kind != LimitCount {
		return nil, refuse(api.Error_LIMIT_REACHED, sentence.CannotMoveRunning, JobID(job), block)
	}
	return queue, t.checkSize(job, queue)
}

func (t *txn) retry(caller *statepb.Caller, r *api.RetryJobRequest) (*statepb.Job, *api.Error) {
	job, err := t.findControlled(caller, r.Id)
	if err != nil {
		return nil, err
	}
	if !retriable(job) {
		return nil, refuse(api.Error_WRONG_STATE, sentence.CannotRetry, JobID(job), job.Status.State)
	} else if job.Status.NotifyingDependents {
		return nil, stillNotifying(job)
	}
	if err := resource.Check(&api.Resources{MemoryBytes: r.MemoryBytes}); err != nil {
		return nil, refuse(api.Error_INVALID, "%v", err)
	}
	queue, err := t.queueForRetry(caller, job)
	if err != nil {
		return nil, err
	}
	resized := proto.CloneOf(job)
	for i, stage := range resized.Status.Stages {
		if properties := Properties(job, int32(i)); !properties.Bookkeeping && !properties.OnRequest {
			stage.MemoryBytes = cmp.Or(r.MemoryBytes, stage.MemoryBytes)
		}
	}
	if err := cmp.Or(t.checkSize(resized, queue), t.checkBacklog(queue, job.Profile.User)); err != nil {
		return nil, err
	}
	// A job that has started has had its dependencies met.
	var awaited []*statepb.Dependency
	if job.Status.StartMicros == 0 {
		var neverMet string
		awaited, neverMet, err = t.findDependencies(resized.Profile.Spec, job.Profile.User)
		if err != nil {
			return nil, err
		}
		if neverMet != "" {
			return nil, refuse(api.Error_WRONG_STATE, sentence.CannotRetryYet, JobID(job), neverMet)
		}
	}
	return t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
		job.Status.Queue, job.Status.Stages, job.Status.Awaited = queue.Name, resized.Status.Stages, awaited
		t.addDependencies(job)
		t.reopen(job)
	}), nil
}

// queueForRetry returns the job's own queue or, if that is gone, the one for jobs that name none.
func (v *View) queueForRetry(caller *statepb.Caller, job *statepb.Job) (*Queue, *api.Error) {
	if v.atVersion1() || !v.QueueIsGone(job) {
		return v.admit(caller, job.Status.Queue)
	}
	queue, err := v.admit(caller, DefaultQueue)
	if err != nil {
		return nil, refuse(api.Error_UNKNOWN_QUEUE, sentence.QueueIsGone, job.Status.Queue, JobID(job), v.queues.leavesUnder(v.queues.Root))
	}
	return queue, nil
}

func (t *txn) reopen(job *statepb.Job) {
	s := job.Status
	s.State, s.Diagnostics, s.FailureId, s.FailsAnywhere = api.Job_PREP, "", "", false
	s.FinishMicros, s.FinishedAt, s.RetainedBytes, s.TailsKept = 0, 0, 0, 0
	// Stages pass output on, and the job's end has discarded that, so such a job starts over.
	if len(s.Stages) > 1 {
		t.deleteTasks(job)
		s.FirstAttempt, s.Counters, s.Master = s.HighestAttempt+1, nil, nil
		for i, old := range s.Stages {
			s.Stages[i] = &statepb.StageStatus{Tasks: job.Profile.Plan[i].Tasks, MilliCpu: old.MilliCpu, MemoryBytes: old.MemoryBytes, Gpus: old.Gpus}
		}
		return
	}
	for _, task := range slices.Collect(t.Tasks(TaskKey{Job: job.Profile.Seq})) {
		if task.State != api.Task_SUCCEEDED {
			t.changeTask(job, KeyOf(task), func(task *statepb.Task) {
				task.State, task.Failures, task.NodeFailures = api.Task_WAITING, 0, 0
			})
		}
	}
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
