package rpc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
)

// The state keeps the latest attempts of a job's first tasks. The others have only their rows in the store.

// knownTask returns what the state knows of a task that has started. An attempt of which it knows only the outcome has no node.
func knownTask(view *fsm.View, job *statepb.Job, key fsm.TaskKey) *statepb.Task {
	only := func(number int32, outcome api.Attempt_Outcome) []*statepb.Attempt {
		return []*statepb.Attempt{{Number: number, End: &statepb.AttemptEnd{Outcome: outcome}}}
	}
	record := view.Task(key)
	if len(record.GetAttempts()) > 0 {
		return record
	}
	task := &statepb.Task{Job: key.Job, Stage: key.Stage, Index: key.Index}
	switch {
	case record != nil:
		// Cluster version 1 keeps no attempt of a huge array's later failures.
		task.State, task.Attempts = record.State, only(max(record.NextAttempt-1, 0), api.Attempt_FAILED)
	case job.Profile.Spec.GetApplication() == nil:
		// A task with no record succeeded at once, unless it is a container, which may have ended in any way.
		task.State, task.Attempts = api.Task_SUCCEEDED, only(fsm.FirstAttemptOf(job, key.Index), api.Attempt_SUCCEEDED)
	}
	return task
}

// isBrief reports whether the state has dropped an attempt's details.
func isBrief(attempt *statepb.Attempt) bool { return attempt.StartMicros == 0 }

// lacksAttempts reports whether rows could add to what the state knows of a task.
func lacksAttempts(task *statepb.Task) bool {
	count := len(task.Attempts)
	return count == 0 || int(task.Attempts[count-1].Number) >= count || slices.ContainsFunc(task.Attempts, isBrief)
}

const storeUnreadable = "the store cannot be read"

// rowReader adds rows to the tasks of one reply.
type rowReader struct {
	*storedJob
	stale bool
	// attempts and spent sum up its work.
	attempts int
	spent    time.Duration
	// unread is why it reads no more rows.
	unread string
}

// complete returns a task with all of its attempts, or else as it was and with the reason.
func (r *rowReader) complete(ctx context.Context, task *statepb.Task) (_ *statepb.Task, incomplete string, _ error) {
	if !lacksAttempts(task) || r.view.Version() == 1 {
		return task, "", nil
	} else if r.unread != "" {
		return task, r.unread, nil
	}
	began := time.Now()
	rows, err := readStored(ctx, r.storedJob, func(ctx context.Context, stored *store.Reader) ([]*statepb.Row, error) {
		return stored.TaskRows(ctx, fsm.KeyOf(task), maxAttempts)
	})
	switch {
	case err == nil:
		r.attempts, r.spent = r.attempts+len(rows), r.spent+time.Since(began)
		return withRows(task, rows), "", nil
	case r.stale && errors.Is(err, store.ErrNotLeading):
		r.unread = "only the leader reads the store"
	case endsCall(ctx, err):
		return nil, "", err
	case r.secure() && !r.view.MayControl(r.caller, r.job):
		r.unread = storeUnreadable
	default:
		r.unread = strings.ToValidUTF8(storeUnreadable+": "+err.Error(), "?")
	}
	return task, r.unread, nil
}

func withRows(known *statepb.Task, rows []*statepb.Row) *statepb.Task {
	task := &statepb.Task{Job: known.Job, Stage: known.Stage, Index: known.Index, State: known.State, Ask: known.Ask}
	byNumber := map[int32]*statepb.Attempt{}
	for _, row := range rows {
		byNumber[row.Attempt.Number] = row.Attempt
	}
	for _, attempt := range known.Attempts {
		if !isBrief(attempt) || byNumber[attempt.Number] == nil {
			byNumber[attempt.Number] = attempt
		}
	}
	attempts := slices.SortedFunc(maps.Values(byNumber), func(a, b *statepb.Attempt) int { return cmp.Compare(a.Number, b.Number) })
	task.Attempts = attempts[max(len(attempts)-maxAttempts, 0):]
	if len(known.Attempts) == 0 && len(rows) > 0 {
		last := rows[len(rows)-1]
		task.State, task.Ask = containerState(last.Attempt.End.Outcome), &api.Ask{Resources: last.Resources}
	}
	return task
}

func containerState(outcome api.Attempt_Outcome) api.Task_State {
	switch {
	case outcome == api.Attempt_SUCCEEDED:
		return api.Task_SUCCEEDED
	case describe.OwnFailure(outcome):
		return api.Task_FAILED
	}
	return api.Task_KILLED
}
