package rpc

import (
	"context"
	"errors"
	"iter"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store"
)

// findNeeded returns a step whose outputs a live attempt's node may read, and the store's reader for it.
func (c *call) findNeeded(view *fsm.View, attemptID, jobID string) (*statepb.Job, *store.Reader, error) {
	key, err := c.liveAttempt(view, attemptID)
	if err != nil {
		return nil, nil, err
	}
	needed, _ := view.FindJob(jobID, "")
	isNeeded := func(need *statepb.Dependency) bool { return need.Job == needed.GetProfile().GetSeq() }
	if !slices.ContainsFunc(view.Job(key.Job).Profile.Step.GetNeeds(), isNeeded) || len(needed.Profile.Spec.Outputs) == 0 {
		return nil, nil, fail(api.Error_DENIED, "%.64s is no step with outputs that the job of %.64s needs", jobID, attemptID)
	}
	leader, err := c.Store.Leader()
	if err != nil {
		return nil, nil, err
	}
	return needed, leader.Read(view, needed), nil
}

func (c *call) listOutputs(ctx context.Context, r *wirepb.ListOutputsRequest) (*api.ListResultsResponse, error) {
	job, stored, err := c.findNeeded(c.Machine.View(), r.AttemptId, r.JobId)
	if err != nil {
		return nil, err
	}
	page, err := resultfile.List(&api.ListResultsRequest{PageToken: r.PageToken}, maxPage, resultfile.Tasks{
		Count:   job.Status.Stages[0].Tasks,
		Indexes: func(position int64) iter.Seq[int64] { return fsm.Indexes(job, position) },
		Results: func(position, index int64) (*api.TaskResults, error) { return stored.Outputs(ctx, position, index) },
	})
	if errors.Is(err, resultfile.ErrBadToken) {
		return nil, badToken(r.PageToken)
	}
	return page, err
}

func (c *call) readOutputs(ctx context.Context, r *wirepb.ReadOutputsRequest) (*api.ReadResultsResponse, error) {
	view := c.Machine.View()
	job, stored, err := c.findNeeded(view, r.AttemptId, r.Read.GetJobId())
	if err != nil {
		return nil, err
	}
	total, err := sizeOfParts(r.Read.Parts)
	if err != nil {
		return nil, err
	}
	// A node's calls have no seat, and one user's wide array must not fill the leader's memory.
	user, amount := job.Profile.User, share.One(total)
	if err := c.inputsInFlight.Take(inputMemory, user, amount); err != nil {
		return nil, fail(api.Error_OVERLOADED, "%v", err)
	}
	defer c.inputsInFlight.Release(user, amount)
	return readParts(ctx, view, job, stored, r.Read.Parts)
}

const inputMemoryBytes = 128 << 20

var inputMemory = share.Pool{Name: "inputs on their way to nodes", Limit: share.Amount{Items: share.Unlimited, Bytes: inputMemoryBytes}, Remedy: "they take turns"}
