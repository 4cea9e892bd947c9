package rpc

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	defaultPage = 100
	maxPage     = 1000
	// maxScanned ends a page early, so that a filter that matches little costs no call much.
	maxScanned = 100_000
)

func pageSize(asked int32) int {
	if asked <= 0 {
		return defaultPage
	}
	return min(int(asked), maxPage)
}

func badToken(token string) error {
	return fail(api.Error_INVALID, "%.32q is not a page token; pass the one from the last page, or none", token)
}

func (c *call) listJobs(_ context.Context, r *api.ListJobsRequest) (*api.ListJobsResponse, error) {
	before := uint64(math.MaxUint64)
	if r.PageToken != "" {
		var err error
		if before, err = strconv.ParseUint(r.PageToken, 10, 64); err != nil || before == 0 {
			return nil, badToken(r.PageToken)
		}
	}
	p := c.presenter()
	matches := jobFilter(p.View, r)
	response, scanned := &api.ListJobsResponse{Cursor: p.Cursor()}, 0
	for job := range p.View.JobsBefore(before, r.User) {
		scanned++
		if len(response.Jobs) == pageSize(r.PageSize) || scanned > maxScanned {
			response.NextPageToken = strconv.FormatUint(job.Profile.Seq+1, 10)
			break
		}
		workflow := p.View.WorkflowOrSelf(job)
		// Whoever looks for failures must find one in a workflow that goes on.
		wouldHideFailure := slices.Equal(r.States, []api.Job_State{api.Job_FAILED}) && workflow.Status.State != api.Job_FAILED
		folded := r.FoldSteps && workflow != job && matches(workflow) && !wouldHideFailure
		inState := len(r.States) == 0 || slices.Contains(r.States, job.Status.State)
		if inState && !folded && matches(job) {
			response.Jobs = append(response.Jobs, p.Listed(job))
		}
	}
	return response, nil
}

// jobFilter is for all that a request asks but the states.
func jobFilter(view *fsm.View, r *api.ListJobsRequest) func(*statepb.Job) bool {
	name, top := strings.ToLower(r.Name), view.Queues().Get(r.Queue)
	after, before := int64(math.MinInt64), int64(math.MaxInt64)
	if r.SubmittedAfter != nil {
		after = r.SubmittedAfter.AsTime().UnixMicro()
	}
	if r.SubmittedBefore != nil {
		before = r.SubmittedBefore.AsTime().UnixMicro()
	}
	return func(job *statepb.Job) bool {
		profile, status := job.Profile, job.Status
		return after <= profile.SubmitMicros && profile.SubmitMicros < before &&
			(r.Queue == "" || r.Queue == status.Queue || top != nil && view.Queues().Get(status.Queue).Under(top)) &&
			(r.Schedule == "" || r.Schedule == profile.Run.GetBy().GetSchedule()) &&
			(name == "" || strings.Contains(strings.ToLower(fsm.Name(job)), name))
	}
}

// skips reports whether an index falls between ranges, or between the steps of one.
func skips(ranges []*api.Array_Range, index int64) bool {
	i, _ := slices.BinarySearchFunc(ranges, index, func(r *api.Array_Range, index int64) int { return cmp.Compare(r.Last, index) })
	return i < len(ranges) && (index < ranges[i].First || (index-ranges[i].First)%cmp.Or(ranges[i].Step, 1) != 0)
}
