package client

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	longestPoll      = 10 * time.Second
	progressInterval = 250 * time.Millisecond
)

// Job returns a job with its spec, counters and first failure.
func (c *Client) Job(ctx context.Context, request *api.GetJobRequest) (*api.Job, error) {
	response, err := call[api.GetJobResponse](ctx, c, read, apiconnect.JobServiceGetJobProcedure, request)
	return response.GetJob(), err
}

// Wait returns the job once it has ended, in whatever state. If progress is not nil, it gets the job
// a few times a second until then. Wait outlasts any loss of quorum: only ctx limits it.
func (c *Client) Wait(ctx context.Context, id string, progress func(*api.Job)) (*api.Job, error) {
	return c.wait(ctx, id, false, progress)
}

// WaitStarted is like [Client.Wait], but returns as soon as the job has started or ended.
func (c *Client) WaitStarted(ctx context.Context, id string, progress func(*api.Job)) (*api.Job, error) {
	return c.wait(ctx, id, true, progress)
}

func (c *Client) wait(ctx context.Context, id string, untilStarted bool, progress func(*api.Job)) (*api.Job, error) {
	poll := longestPoll
	if progress != nil {
		poll = progressInterval
	}
	request := &api.WaitJobRequest{Id: id, MaxWait: durationpb.New(poll), UntilStarted: untilStarted}
	if id == "last" {
		// It may name another job by the next try.
		job, err := c.Job(ctx, &api.GetJobRequest{Id: id})
		if err != nil {
			return nil, err
		}
		request.Id = job.GetId()
	}
	for {
		response, err := c.Poll(ctx, request)
		job := response.GetJob()
		if err != nil || job.GetState().Ended() || untilStarted && job.GetState() != api.Job_PREP {
			return job, err
		}
		if progress != nil {
			progress(job)
			// Each answer has all of a workflow's steps.
			request.MaxWait = durationpb.New(max(poll, time.Duration(len(job.GetSteps()))*time.Millisecond))
		}
	}
}

// Poll is one step of [Client.Wait]: it answers when the job has ended or the request's time is up, and can give
// chosen tasks with it. Like Wait, it outlasts any loss of quorum.
func (c *Client) Poll(ctx context.Context, request *api.WaitJobRequest) (*api.WaitJobResponse, error) {
	p := policy{extra: longestPoll, forever: true}
	if request.GetMaxWait() != nil {
		p.extra = min(request.GetMaxWait().AsDuration(), longestPoll)
	}
	return call[api.WaitJobResponse](ctx, c, p, apiconnect.JobServiceWaitJobProcedure, request)
}

// Jobs lists the jobs that match, newest first, fetching pages as needed. A nil request matches all.
func (c *Client) Jobs(ctx context.Context, request *api.ListJobsRequest) iter.Seq2[*api.Job, error] {
	return pages(request.GetPageToken(), func(token string) ([]*api.Job, string, error) {
		page := cmp.Or(proto.CloneOf(request), &api.ListJobsRequest{})
		page.PageToken = token
		response, err := call[api.ListJobsResponse](ctx, c, read, apiconnect.JobServiceListJobsProcedure, page)
		return response.GetJobs(), response.GetNextPageToken(), err
	})
}

// Tasks lists a job's tasks that have had an attempt, by stage and index, fetching pages as needed.
func (c *Client) Tasks(ctx context.Context, request *api.ListTasksRequest) iter.Seq2[*api.Task, error] {
	return pages(request.GetPageToken(), func(token string) ([]*api.Task, string, error) {
		page := cmp.Or(proto.CloneOf(request), &api.ListTasksRequest{})
		page.PageToken = token
		response, err := call[api.ListTasksResponse](ctx, c, read, apiconnect.JobServiceListTasksProcedure, page)
		return response.GetTasks(), response.GetNextPageToken(), err
	})
}

// pages can be ranged over more than once, each time from the first page.
func pages[Item any](first string, fetch func(token string) (items []*Item, next string, err error)) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		token := first
		for {
			items, next, err := fetch(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			token = next
		}
	}
}

// Explain says why a job waits, who holds what it needs and what would let it start.
func (c *Client) Explain(ctx context.Context, request *api.ExplainJobRequest) (*api.ExplainJobResponse, error) {
	return call[api.ExplainJobResponse](ctx, c, read, apiconnect.JobServiceExplainJobProcedure, request)
}

// Kill decides that any number of jobs end as KILLED; [Client.Wait] tells when their tasks have stopped.
// Each is accepted or refused by itself: see [ResultError].
func (c *Client) Kill(ctx context.Context, request *api.KillJobsRequest) ([]*api.JobResult, error) {
	var results []*api.JobResult
	for ids := range slices.Chunk(request.GetIds(), maxBatchItems) {
		response, err := call[api.KillJobsResponse](ctx, c, change, apiconnect.JobServiceKillJobsProcedure, &api.KillJobsRequest{Ids: ids, Reason: request.GetReason()})
		if err != nil {
			return results, err
		}
		results = append(results, response.GetResults()...)
	}
	return results, nil
}

// Delete removes ended jobs before their time, which frees their records and files. Each is deleted or refused by itself.
func (c *Client) Delete(ctx context.Context, request *api.DeleteJobsRequest) ([]*api.JobResult, error) {
	var results []*api.JobResult
	for ids := range slices.Chunk(request.GetIds(), maxBatchItems) {
		response, err := call[api.DeleteJobsResponse](ctx, c, change, apiconnect.JobServiceDeleteJobsProcedure, &api.DeleteJobsRequest{Ids: ids})
		if errors.Is(err, ErrVersionMismatch) {
			return results, needsUpgrade("deleting jobs")
		} else if err != nil {
			return results, err
		}
		results = append(results, response.GetResults()...)
	}
	return results, nil
}

// Update holds, releases, moves or changes the priority of a job.
func (c *Client) Update(ctx context.Context, request *api.UpdateJobRequest) (*api.Job, error) {
	response, err := call[api.UpdateJobResponse](ctx, c, change, apiconnect.JobServiceUpdateJobProcedure, request)
	return response.GetJob(), err
}

// Retry runs again, under the same ID, what did not succeed in a failed or killed job, or in a workflow.
// If the request asks for dependents, the error holds the refusals of those.
func (c *Client) Retry(ctx context.Context, request *api.RetryJobRequest) (*api.Job, error) {
	response, err := c.RetryJob(ctx, request)
	for _, dependent := range response.GetDependents() {
		err = errors.Join(err, ResultError(dependent))
	}
	return response.GetJob(), err
}

// RetryJob is [Client.Retry] with a result for each dependent: see [ResultError].
func (c *Client) RetryJob(ctx context.Context, request *api.RetryJobRequest) (*api.RetryJobResponse, error) {
	response, err := call[api.RetryJobResponse](ctx, c, change, apiconnect.JobServiceRetryJobProcedure, request)
	return response, nameUnknownField(err)
}
