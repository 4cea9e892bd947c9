package rpc

import (
	"context"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/raftnode"
)

const (
	// maxWait ends a long poll before a proxy or a client would take its silence for a dead server.
	maxWait        = 10 * time.Second
	maxReasonBytes = 1024
	maxJobRefBytes = 128
)

func (c *call) findJob(view *fsm.View, ref string) (*statepb.Job, error) {
	job, refusal := view.FindJob(ref, c.caller.User)
	if refusal != nil {
		return nil, apiError{refusal}
	}
	return job, nil
}

func (c *call) getJob(_ context.Context, r *api.GetJobRequest) (*api.GetJobResponse, error) {
	p := c.presenter()
	job, err := c.findJob(p.View, r.Id)
	if err != nil {
		return nil, err
	}
	if r.WithSecrets {
		if err := c.allowSecrets(apiconnect.JobServiceGetJobProcedure, job.Profile.User, fsm.JobID(job).String(), r.Stale); err != nil {
			return nil, err
		}
		p.WithSecrets = true
	}
	return &api.GetJobResponse{Job: p.Job(job), MayControl: p.View.MayControl(c.caller, job)}, nil
}

func (c *call) waitJob(ctx context.Context, r *api.WaitJobRequest) (*api.WaitJobResponse, error) {
	job, err := c.findJob(c.Machine.View(), r.Id)
	if err != nil {
		return nil, err
	}
	wait := maxWait
	if r.MaxWait != nil {
		wait = min(r.MaxWait.AsDuration(), maxWait)
	}
	err = c.awaitJob(ctx, job.Profile.Seq, wait, func(job *statepb.Job) bool {
		return job.Status.State.Ended() || r.UntilStarted && job.Status.State != api.Job_PREP
	})
	if err != nil {
		return nil, err
	}
	p := c.presenter()
	if job, err = c.findJob(p.View, fsm.JobID(job).String()); err != nil {
		return nil, err
	}
	tasks, err := c.tasksByIndex(ctx, p, job, r.TaskIndexes)
	return &api.WaitJobResponse{Job: p.Job(job), Tasks: tasks}, err
}

// awaitJob returns once a job is as wanted or gone, or after a time.
func (c *call) awaitJob(ctx context.Context, seq uint64, limit time.Duration, wanted func(*statepb.Job) bool) error {
	reached := func() bool {
		job := c.Machine.View().Job(seq)
		return job == nil || wanted(job)
	}
	timeout := time.After(limit)
	for !reached() {
		changed := c.term.JobChanged(seq)
		if reached() { // It may have changed before the channel was taken.
			break
		}
		select {
		case <-changed:
		case <-timeout:
			return nil
		case <-c.term.Done():
			return raftnode.ErrNotLeader
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c *call) explainJob(_ context.Context, r *api.ExplainJobRequest) (*api.ExplainJobResponse, error) {
	p := c.presenter()
	job, err := c.findJob(p.View, r.Id)
	if err != nil {
		return nil, err
	}
	reason := p.Explainer().Explain(job)
	return &api.ExplainJobResponse{
		Id: fsm.JobID(job).String(), State: job.Status.State, Limit: reason.Limit, Summary: reason.Summary, Remedy: reason.Remedy, Holders: p.Explainer().Holders(reason),
	}, nil
}

// checkJobRefs keeps control calls small, so that however many a user makes, they cannot fill the log's queue.
func checkJobRefs(refs []string) error {
	if len(refs) > maxBatch || slices.ContainsFunc(refs, func(ref string) bool { return len(ref) > maxJobRefBytes }) {
		return fail(api.Error_TOO_LARGE, "one call names at most %d jobs, each in at most %d bytes", maxBatch, maxJobRefBytes)
	}
	return nil
}

func (c *call) killJobs(ctx context.Context, r *api.KillJobsRequest) (*api.KillJobsResponse, error) {
	if err := checkJobRefs(r.Ids); err != nil {
		return nil, err
	} else if len(r.Reason) > maxReasonBytes {
		return nil, fail(api.Error_TOO_LARGE, "a reason is at most %d bytes", maxReasonBytes)
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_Kill{Kill: r}})
	return &api.KillJobsResponse{Results: presentResults(result.GetJobs())}, err
}

func (c *call) deleteJobs(ctx context.Context, r *api.DeleteJobsRequest) (*api.DeleteJobsResponse, error) {
	if refusal := c.Machine.View().Require(2, "deleting jobs"); refusal != nil {
		return nil, apiError{refusal}
	}
	if err := checkJobRefs(r.Ids); err != nil {
		return nil, err
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_DeleteJobs{DeleteJobs: r}})
	return &api.DeleteJobsResponse{Results: presentResults(result.GetJobs())}, err
}

func (c *call) updateJob(ctx context.Context, r *api.UpdateJobRequest) (*api.UpdateJobResponse, error) {
	job, err := c.changeJob(ctx, &statepb.Command{Kind: &statepb.Command_Update{Update: r}})
	err = c.nameWhatNeedsVersion2(err, r.Id, "moving a job that has ended", func(_ *fsm.View, job *statepb.Job) bool { return fsm.MovesEndedJob(job, r) })
	return &api.UpdateJobResponse{Job: job}, err
}

func (c *call) retryJob(ctx context.Context, r *api.RetryJobRequest) (*api.RetryJobResponse, error) {
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_Retry{Retry: r}})
	if err != nil {
		return nil, c.nameWhatNeedsVersion2(err, r.Id, "retrying a job whose queue is gone", (*fsm.View).QueueIsGone)
	}
	return &api.RetryJobResponse{Job: c.jobAfter(result.Jobs[0]), Dependents: presentResults(result.Jobs[1:])}, nil
}

// nameWhatNeedsVersion2 replaces the refusal of something that version 2 allows. Version 1's own words are stored, and cannot change.
func (c *call) nameWhatNeedsVersion2(err error, ref, feature string, asked func(*fsm.View, *statepb.Job) bool) error {
	view := c.Machine.View()
	refusal := view.Require(2, feature)
	if err == nil || refusal == nil || classify(err).detail.Reason >= api.Error_NO_QUORUM {
		return err
	}
	if job, _ := view.FindJob(ref, c.caller.User); job != nil && asked(view, job) {
		return apiError{refusal}
	}
	return err
}

// changeJob commits a command about one job, and returns the job as it is afterwards.
func (c *call) changeJob(ctx context.Context, command *statepb.Command) (*api.Job, error) {
	result, err := c.commit(ctx, command)
	if err != nil {
		return nil, err
	}
	return c.jobAfter(result.Jobs[0]), nil
}

func (c *call) jobAfter(result *statepb.JobResult) *api.Job {
	p := c.presenter()
	if job := p.View.Job(result.Job); job != nil {
		return p.Listed(job)
	}
	return &api.Job{Id: presentResult(result).Id, State: result.State}
}

// allowSecrets decides whether the caller gets the sealed values of a job or a schedule, and notes it if so.
func (c *call) allowSecrets(procedure, owner, what string, stale bool) error {
	switch {
	case c.caller.User != owner:
		return fail(api.Error_DENIED, "only %s, who owns %s, may see its secrets", owner, what)
	case c.secure() && !c.principal.has(auth.Submit):
		return fail(api.Error_DENIED, "seeing the secrets of %s needs the right \"submit\", and a viewer's token does not give it", what)
	case stale:
		return fail(api.Error_INVALID, "only the leader shows secrets, since another server may not have heard that a token was revoked; ask without stale")
	default:
		c.audit(c.principal, procedure, "the secrets of "+what, outcomeOf(nil))
		return nil
	}
}
