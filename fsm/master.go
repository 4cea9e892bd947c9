package fsm

import (
	"cmp"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// A job with a master is two stages. The second has no tasks of its own: it grows by what the master asks for,
// and to a scheduler it looks like a stage of whatever the first ask wants.
const (
	MasterStage    = 0
	ContainerStage = 1
)

// MasterKey returns the attempt of a master that has registered.
func MasterKey(job *statepb.Job) AttemptKey {
	return AttemptKey{TaskKey{Job: job.Profile.Seq, Stage: MasterStage}, job.Status.Master.Attempt}
}

// firstAsk returns the ask whose turn it is, or nil.
func firstAsk(job *statepb.Job) *api.Ask {
	if asks := job.Status.Master.GetAsks(); len(asks) > 0 {
		return asks[0]
	}
	return nil
}

// BehindOnNotices reports whether a master has left so many notices unread that it gets no more containers.
func BehindOnNotices(job *statepb.Job) bool { return len(job.Status.Master.GetNotices()) >= maxNotices }

// grantable returns how many containers of the first ask may be placed now. Each makes a notice, so their limit counts too.
func grantable(job *statepb.Job) int64 {
	return min(firstAsk(job).GetCount(), int64(maxNotices-len(job.Status.Master.GetNotices())))
}

// askedConstraints returns what the master wants of the node for its next container.
func askedConstraints(job *statepb.Job) []*api.Constraint {
	constraints := firstAsk(job).GetConstraints()
	if avoided := job.Status.Master.GetAvoidedNodes(); len(avoided) > 0 {
		return append(slices.Clip(constraints),
			&api.Constraint{Label: "name", Operator: api.Constraint_NOT_IN, Values: avoided},
			&api.Constraint{Label: "host", Operator: api.Constraint_NOT_IN, Values: avoided})
	}
	return constraints
}

// masterUse returns what a job's master takes, which counts against its queue's limit on masters.
func masterUse(job *statepb.Job) resource.Amount {
	if Properties(job, MasterStage).Master && job.Status.Stages[MasterStage].Live > 0 {
		return Need(job, MasterStage)
	}
	return resource.Amount{}
}

// masterLingers reports whether a master has said how its job ends, and has not exited.
func masterLingers(job *statepb.Job) bool {
	return job.Status.Master.GetFinished() && job.Status.Stages[MasterStage].Live > 0
}

// FindMaster returns the job of a master's attempt, if that attempt may still speak for it.
func (v *View) FindMaster(attemptID string) (*statepb.Job, AttemptKey, *api.Error) {
	key, found := v.FindAttempt(attemptID)
	job, attempt := v.jobs.get(key.Job), v.Attempt(key)
	switch {
	case !found || !Properties(job, key.Stage).Master || attempt == nil:
		return nil, key, refuse(api.Error_NOT_FOUND, sentence.NoSuchMaster, attemptID)
	case attempt.End != nil:
		return nil, key, refuse(api.Error_WRONG_STATE, sentence.MasterHasEnded, attemptID, DescribeEnd(attempt.End))
	case attempt.Stop != nil:
		return nil, key, refuse(api.Error_WRONG_STATE, sentence.MasterIsStopping, attemptID, attempt.Stop.Reason)
	}
	return job, key, nil
}

func (t *txn) registerMaster(r *api.RegisterMasterRequest) (*statepb.Job, *api.Error) {
	job, key, err := t.FindMaster(r.AttemptId)
	if err != nil {
		return nil, err
	}
	return t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
		master := masterOf(job, key)
		master.Address, master.Url = r.Address, r.Url
	}), nil
}

func masterOf(job *statepb.Job, key AttemptKey) *statepb.Master {
	if job.Status.Master == nil {
		job.Status.Master = &statepb.Master{Attempt: key.Number}
	}
	return job.Status.Master
}

// finishApplication needs no registration first, so that a master that fails to set itself up can say why.
func (t *txn) finishApplication(r *api.FinishApplicationRequest) (*statepb.Job, *api.Error) {
	job, key, err := t.FindMaster(r.AttemptId)
	switch {
	case err != nil:
		return nil, err
	case !r.State.Ended():
		return nil, refuse(api.Error_INVALID, sentence.BadFinalState, r.State)
	case job.Status.Master.GetFinished():
		return job, nil
	}
	return t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
		master := masterOf(job, key)
		master.Finished, master.Url = true, cmp.Or(r.Url, master.Url)
		t.setOutcome(job, r.State, r.Diagnostics)
	}), nil
}

// failUnfinished makes a failure of a master's clean exit, unless it has said how its job ends.
func failUnfinished(job *statepb.Job, end *statepb.AttemptEnd) {
	if end.Outcome == api.Attempt_SUCCEEDED && !job.Status.Master.GetFinished() {
		end.Outcome, end.Diagnostics = api.Attempt_EXIT_CODE, sentence.MasterExitedUnfinished
	}
}

// masterEnded forgets what an attempt that has ended asked for, and stops its containers.
func (t *txn) masterEnded(job *statepb.Job) {
	withdrawAsks(job)
	if master := job.Status.Master; master.GetFinished() {
		master.AvoidedNodes, master.Notices = nil, nil
	} else {
		job.Status.Master = nil
	}
	t.stopAll(job, sentence.ContainersMasterEnded)
}

func (t *txn) stopAll(job *statepb.Job, reason string) {
	for _, key := range slices.Collect(t.LiveInJob(job.Profile.Seq)) {
		t.stop(job, key, &statepb.Stop{Outcome: api.Attempt_KILLED, Reason: reason, GraceMillis: Grace(job)})
	}
}

// grant gives a new container the first ask's size and its master's attempt number, so that its ID names both.
func grant(job *statepb.Job, task *statepb.Task) {
	master, ask := job.Status.Master, firstAsk(job)
	task.Ask = &api.Ask{Id: ask.Id, Priority: ask.Priority, Resources: ask.Resources, Command: ask.Command}
	task.NextAttempt = master.Attempt
	ask.Count--
	if ask.Count == 0 {
		master.Asks = master.Asks[1:]
	}
	master.Notices = append(master.Notices, &statepb.Master_Notice{Kind: &statepb.Master_Notice_Granted{Granted: task.Index}})
	job.Status.ContainersUse = resource.FromAPI(job.Status.ContainersUse).Plus(taskNeed(job, task), +1).API()
}

// endContainer tells the master, if it is still the one that asked.
func endContainer(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt) {
	task.Ask.Command = nil
	job.Status.ContainersUse = resource.FromAPI(job.Status.ContainersUse).Plus(taskNeed(job, task), -1).API()
	if master := job.Status.Master; master != nil && master.Attempt == attempt.Number && !Ending(job) {
		master.Notices = append(master.Notices, &statepb.Master_Notice{Kind: &statepb.Master_Notice_Ended{Ended: task.Index}})
	}
}

// noticeLostNode tells every master of a node that has gone, since its containers may have left files there.
func (t *txn) noticeLostNode(nodeName string) {
	for _, seq := range slices.Collect(t.masters.keys(0, always)) {
		if job := t.jobs.get(seq); job.Status.Master != nil && !Ending(job) && !BehindOnNotices(job) {
			t.changeJob(seq, func(job *statepb.Job) {
				master := job.Status.Master
				master.Notices = append(master.Notices, &statepb.Master_Notice{Kind: &statepb.Master_Notice_LostNode{LostNode: nodeName}})
			})
		}
	}
}
