package rpc

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/rpc/present"
)

const (
	defaultPage = 100
	maxPage     = 1000
	// maxScanned ends a page early, so that a filter that matches little costs no call much.
	maxScanned = 100_000
	// maxIndexes keeps a read of tasks by their indexes small enough to need no turn.
	maxIndexes = 256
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
		if matches(job) {
			response.Jobs = append(response.Jobs, p.Listed(job))
		}
	}
	return response, nil
}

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
		return (len(r.States) == 0 || slices.Contains(r.States, status.State)) && after <= profile.SubmitMicros && profile.SubmitMicros < before &&
			(r.Queue == "" || r.Queue == status.Queue || top != nil && view.Queues().Get(status.Queue).Under(top)) &&
			(name == "" || strings.Contains(strings.ToLower(fsm.Name(job)), name))
	}
}

func (c *call) listTasks(_ context.Context, r *api.ListTasksRequest) (*api.ListTasksResponse, error) {
	p := c.presenter()
	job, err := c.findJob(p.View, r.JobId)
	if err != nil {
		return nil, err
	}
	if r.Stage != "" && !slices.ContainsFunc(job.Profile.Plan, func(plan *statepb.StagePlan) bool { return plan.Name == r.Stage }) {
		return nil, fail(api.Error_NOT_FOUND, "%s has no stage %.32q; `jobtracker job show` lists its stages", fsm.JobID(job), r.Stage)
	}
	var stage uint32
	var position int64
	if r.PageToken != "" {
		if _, err := fmt.Sscanf(r.PageToken, "%d-%d", &stage, &position); err != nil || position < 0 {
			return nil, badToken(r.PageToken)
		}
	}
	response, scanned := &api.ListTasksResponse{}, 0
	for ; int(stage) < len(job.Profile.Plan); stage, position = stage+1, 0 {
		end := job.Status.Stages[stage].Started
		if r.Index != nil {
			only, exists := fsm.PositionOf(job, *r.Index)
			if !exists {
				continue
			}
			position, end = max(position, only), min(end, only+1)
		}
		if r.Stage != "" && r.Stage != job.Profile.Plan[stage].Name {
			continue
		}
		for index := range fsm.Indexes(job, position) {
			if position >= end {
				break
			}
			scanned++
			if len(response.Tasks) == pageSize(r.PageSize) || scanned > maxScanned {
				response.NextPageToken = fmt.Sprintf("%d-%d", stage, position)
				return response, nil
			}
			if key := (fsm.TaskKey{Job: job.Profile.Seq, Stage: int32(stage), Index: index}); taskMatches(job, p.View.Task(key), r) {
				response.Tasks = append(response.Tasks, p.Task(job, key))
			}
			position++
		}
	}
	return response, nil
}

// tasksByIndex returns those of some tasks of a command or an array that have had an attempt.
func tasksByIndex(p *present.Presenter, job *statepb.Job, indexes []int64) (*api.ListTasksResponse, error) {
	switch {
	case len(indexes) == 0:
		return nil, nil
	case len(indexes) > maxIndexes:
		return nil, fail(api.Error_TOO_LARGE, "one wait gives at most %d tasks", maxIndexes)
	case job.Profile.Spec.GetCommand() == nil:
		return nil, fail(api.Error_INVALID, "%s is neither a command nor an array; list its tasks", fsm.JobID(job))
	}
	response := &api.ListTasksResponse{}
	started := job.Status.Stages[0].Started
	if started == 0 {
		return response, nil
	}
	first, last := fsm.IndexAt(job, 0), fsm.IndexAt(job, started-1)
	for _, index := range indexes {
		if first <= index && index <= last && !skips(job.Profile.Spec.Array.GetRanges(), index) {
			response.Tasks = append(response.Tasks, p.Task(job, fsm.TaskKey{Job: job.Profile.Seq, Index: index}))
		}
	}
	return response, nil
}

// skips reports whether an index falls between ranges, or between the steps of one.
func skips(ranges []*api.Array_Range, index int64) bool {
	i, _ := slices.BinarySearchFunc(ranges, index, func(r *api.Array_Range, index int64) int { return cmp.Compare(r.Last, index) })
	return i < len(ranges) && (index < ranges[i].First || (index-ranges[i].First)%cmp.Or(ranges[i].Step, 1) != 0)
}

// taskMatches takes a started task with no record as a plain success, unless it is a container, which may have ended in any way.
func taskMatches(job *statepb.Job, task *statepb.Task, r *api.ListTasksRequest) bool {
	state := api.Task_SUCCEEDED
	if task != nil {
		state = task.State
	} else if job.Profile.Spec.GetApplication() != nil {
		return false
	}
	// A record with no attempts is of a task that failed, though its job may have been retried since.
	failed := state == api.Task_FAILED || task != nil && len(task.Attempts) == 0 ||
		slices.ContainsFunc(task.GetAttempts(), func(a *statepb.Attempt) bool { return describe.OwnFailure(a.End.GetOutcome()) })
	return (len(r.States) == 0 || slices.Contains(r.States, state)) && (failed || !r.WithFailures)
}
