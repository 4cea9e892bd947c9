package rpc

import (
	"context"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/fsm"
	"example.com/jobtracker/internal/raftnode"
	"example.com/jobtracker/internal/statepb"
)

const (
	maxWait        = 10 * time.Second
	maxReasonBytes = 1024
)

func (c *call) getJob(_ context.Context, r *api.GetJobRequest) (*api.GetJobResponse, error) {
	p := c.presenter()
	job, err := findJob(p.View, c, r.Id)
	if err != nil {
		return nil, err
	}
	if p.WithSecrets = r.WithSecrets; r.WithSecrets {
		if err := c.allowSecrets(job, r); err != nil {
			return nil, err
		}
	}
	return &api.GetJobResponse{Job: p.Job(job), MayControl: p.View.MayControl(c.caller, job)}, nil
}

func (c *call) waitJob(ctx context.Context, r *api.WaitJobRequest) (*api.WaitJobResponse, error) {
	job, err := findJob(c.Machine.View(), c, r.Id)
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
	if job, err = findJob(p.View, c, fsm.JobID(job).String()); err != nil {
		return nil, err
	}
	tasks, err := tasksByIndex(p, job, r.TaskIndexes)
	return &api.WaitJobResponse{Job: p.Job(job), Tasks: tasks}, err
}

// awaitJob returns once a job is as wanted or gone, or after a time.
func (c *call) awaitJob(ctx context.Context, seq uint64, limit time.Duration, wanted func(*statepb.Job) bool) error {
	reached := func() bool {
		job := c.Machine.View().Job(seq)
		return job == nil || wanted(job)
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for !reached() {
		changed := c.term.JobChanged(seq)
		if reached() {
			break
		}
		select {
		case <-changed:
		case <-timer.C:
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
	job, err := findJob(p.View, c, r.Id)
	if err != nil {
		return nil, err
	}
	reason := p.Explainer().Explain(job)
	return &api.ExplainJobResponse{
		Id: fsm.JobID(job).String(), State: job.Status.State, Limit: reason.Limit, Summary: reason.Summary, Remedy: reason.Remedy, Holders: p.Explainer().Holders(reason),
	}, nil
}

func (c *call) killJobs(ctx context.Context, r *api.KillJobsRequest) (*api.KillJobsResponse, error) {
	if len(r.Ids) > maxBatch || len(r.Reason) > maxReasonBytes {
		return nil, fail(api.Error_TOO_LARGE, "one call kills at most %d jobs, with a reason of at most %d bytes", maxBatch, maxReasonBytes)
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_Kill{Kill: r}})
	return &api.KillJobsResponse{Results: presentResults(result.GetJobs())}, err
}

func (c *call) deleteJobs(ctx context.Context, r *api.DeleteJobsRequest) (*api.DeleteJobsResponse, error) {
	if refusal := c.Machine.View().Require(2, "deleting jobs"); refusal != nil {
		return nil, coded{refusal}
	}
	if len(r.Ids) > maxBatch {
		return nil, fail(api.Error_TOO_LARGE, "one call deletes at most %d jobs", maxBatch)
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_DeleteJobs{DeleteJobs: r}})
	return &api.DeleteJobsResponse{Results: presentResults(result.GetJobs())}, err
}

func (c *call) updateJob(ctx context.Context, r *api.UpdateJobRequest) (*api.UpdateJobResponse, error) {
	job, err := c.changeJob(ctx, &statepb.Command{Kind: &statepb.Command_Update{Update: r}})
	return &api.UpdateJobResponse{Job: job}, err
}

func (c *call) retryJob(ctx context.Context, r *api.RetryJobRequest) (*api.RetryJobResponse, error) {
	job, err := c.changeJob(ctx, &statepb.Command{Kind: &statepb.Command_Retry{Retry: r}})
	return &api.RetryJobResponse{Job: job}, err
}

// changeJob commits a command about one job, and returns the job as it is afterwards.
func (c *call) changeJob(ctx context.Context, command *statepb.Command) (*api.Job, error) {
	result, err := c.commit(ctx, command)
	if err != nil {
		return nil, err
	}
	p := c.presenter()
	if job := p.View.Job(result.Jobs[0].Job); job != nil {
		return p.Listed(job), nil
	}
	return &api.Job{Id: presentResult(result.Jobs[0]).Id, State: result.Jobs[0].State}, nil
}
