package rpc

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/rpc/present"
)

const (
	// maxIndexes keeps a read of tasks by their indexes small enough to need no turn.
	maxIndexes = 256
	// maxAttempts bounds those of one task in a reply. Once a reply has as many, it reads no more rows.
	maxAttempts = 5000
	// rowsTimeout is less than the pages wait for a leader.
	rowsTimeout = 1500 * time.Millisecond
	// turnTime is how long a call reads the store before it ends its page, and lets others have a turn.
	turnTime = 100 * time.Millisecond
)

// taskPlace is a task by the number of its stage, and its position in that.
type taskPlace struct {
	Stage    uint32
	Position int64
}

func checkStage(job *statepb.Job, stage string) error {
	if stage != "" && !slices.ContainsFunc(job.Profile.Plan, func(plan *statepb.StagePlan) bool { return plan.Name == stage }) {
		return fail(api.Error_NOT_FOUND, "%s has no stage %.32q; `jobtracker job show` lists its stages", fsm.JobID(job), stage)
	}
	return nil
}

// startedTasks yields the tasks that have had an attempt, from a place on. A stage's name or an index narrows them.
func startedTasks(job *statepb.Job, from taskPlace, onlyStage string, onlyIndex *int64) iter.Seq2[taskPlace, fsm.TaskKey] {
	return func(yield func(taskPlace, fsm.TaskKey) bool) {
		for at := from; int(at.Stage) < len(job.Profile.Plan); at = (taskPlace{Stage: at.Stage + 1}) {
			if onlyStage != "" && onlyStage != job.Profile.Plan[at.Stage].Name {
				continue
			}
			end := job.Status.Stages[at.Stage].Started
			if onlyIndex != nil {
				only, exists := fsm.PositionOf(job, *onlyIndex)
				if !exists {
					continue
				}
				at.Position, end = max(at.Position, only), min(end, only+1)
			}
			for index := range fsm.Indexes(job, at.Position) {
				if at.Position >= end {
					break
				}
				if !yield(at, fsm.TaskKey{Job: job.Profile.Seq, Stage: int32(at.Stage), Index: index}) {
					return
				}
				at.Position++
			}
		}
	}
}

func (c *call) listTasks(ctx context.Context, r *api.ListTasksRequest) (*api.ListTasksResponse, error) {
	p := c.presenter()
	job, err := c.findJob(p.View, r.JobId)
	if err != nil {
		return nil, err
	}
	if err := checkStage(job, r.Stage); err != nil {
		return nil, err
	}
	var from taskPlace
	if r.PageToken != "" {
		if _, err := fmt.Sscanf(r.PageToken, "%d-%d", &from.Stage, &from.Position); err != nil || from.Position < 0 {
			return nil, badToken(r.PageToken)
		}
	}
	rows := &rowReader{storedJob: c.openStored(p.View, job, rowsTimeout), stale: r.Stale}
	defer rows.close()

	response, scanned := &api.ListTasksResponse{}, 0
	for place, key := range startedTasks(job, from, r.Stage, r.Index) {
		scanned++
		if len(response.Tasks) == pageSize(r.PageSize) || scanned > maxScanned || rows.attempts >= maxAttempts || rows.spent > turnTime {
			response.NextPageToken = fmt.Sprintf("%d-%d", place.Stage, place.Position)
			break
		}
		if !mayMatch(p.View, job, key, r) {
			continue
		}
		var task *statepb.Task
		var incomplete string
		if task = knownTask(p.View, job, key); lacksAttempts(task) {
			if lostTurn := c.waitOutOfTurn(ctx, briefWait, func() { task, incomplete, err = rows.complete(ctx, task) }); lostTurn != nil || err != nil {
				return nil, cmp.Or(err, lostTurn)
			}
		}
		if incomplete != "" || taskMatches(task, r) {
			response.Tasks = append(response.Tasks, presentTask(p, job, task, incomplete))
		}
	}
	return response, nil
}

func presentTask(p *present.Presenter, job *statepb.Job, task *statepb.Task, incomplete string) *api.Task {
	out := p.Task(job, task)
	out.Incomplete = incomplete
	return out
}

// mayMatch is false for the tasks that the state alone rules out, which spares them a read of their rows.
func mayMatch(view *fsm.View, job *statepb.Job, key fsm.TaskKey, r *api.ListTasksRequest) bool {
	wanted := func(states ...api.Task_State) bool {
		return len(r.States) == 0 || slices.ContainsFunc(states, func(state api.Task_State) bool { return slices.Contains(r.States, state) })
	}
	switch record := view.Task(key); {
	case record != nil:
		return wanted(record.State)
	case job.Profile.Spec.GetApplication() != nil:
		return view.Version() > 1 && wanted(api.Task_SUCCEEDED, api.Task_FAILED, api.Task_KILLED)
	}
	return wanted(api.Task_SUCCEEDED) && !r.WithFailures
}

func taskMatches(task *statepb.Task, r *api.ListTasksRequest) bool {
	if task.State == api.Task_STATE_UNSPECIFIED {
		return true
	}
	return (len(r.States) == 0 || slices.Contains(r.States, task.State)) && (hasFailures(task) || !r.WithFailures)
}

func hasFailures(task *statepb.Task) bool {
	failed := func(a *statepb.Attempt) bool {
		return describe.OwnFailure(a.End.GetOutcome()) || a.End.GetOutcome() == api.Attempt_FAILED
	}
	return task.State == api.Task_FAILED || slices.ContainsFunc(task.Attempts, failed)
}

// tasksByIndex returns those of some tasks of a command or an array that have had an attempt.
func (c *call) tasksByIndex(ctx context.Context, p *present.Presenter, job *statepb.Job, indexes []int64) (*api.ListTasksResponse, error) {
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
	rows := &rowReader{storedJob: c.openStored(p.View, job, rowsTimeout)}
	defer rows.close()
	first, last := fsm.IndexAt(job, 0), fsm.IndexAt(job, started-1)
	for _, index := range indexes {
		if index < first || index > last || skips(job.Profile.Spec.Array.GetRanges(), index) {
			continue
		}
		if rows.unread == "" && (rows.attempts >= maxAttempts || rows.spent > rowsTimeout) {
			rows.unread = "one wait reads only so many rows; list the tasks"
		}
		task, incomplete, err := rows.complete(ctx, knownTask(p.View, job, fsm.TaskKey{Job: job.Profile.Seq, Index: index}))
		if err != nil {
			return nil, err
		}
		response.Tasks = append(response.Tasks, presentTask(p, job, task, incomplete))
	}
	return response, nil
}
