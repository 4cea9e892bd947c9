package rpc

import (
	"context"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/pattern"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
)

const (
	// resultPageBytes ends a page early. One task's files are never split.
	resultPageBytes = 1 << 20
	maxResultParts  = 1000
	maxResultBytes  = 2 << 20
)

// findWork returns a job whose logs or results the caller may read, and the store's reader for it.
func (c *call) findWork(view *fsm.View, ref, what string) (*statepb.Job, *store.Reader, error) {
	job, err := c.findJob(view, ref)
	if err != nil {
		return nil, nil, err
	}
	if c.secure() && !view.MayControl(c.caller, job) {
		return nil, nil, fail(api.Error_DENIED, "User %s cannot perform operation ADMINISTER_JOBS on queue %s, which reading the %s of %s needs: it belongs to %s",
			c.caller.User, job.Status.Queue, what, fsm.JobID(job), job.Profile.User)
	}
	leader, err := c.Store.Leader()
	if err != nil {
		return nil, nil, err
	}
	return job, leader.Read(view, job), nil
}

func (c *call) findResults(view *fsm.View, ref string) (*statepb.Job, *store.Reader, error) {
	job, stored, err := c.findWork(view, ref, "results")
	if err != nil {
		return nil, nil, err
	}
	if refusal := view.Require(2, "keeping results"); refusal != nil {
		return nil, nil, apiError{refusal}
	}
	if job.Profile.Spec.GetCommand() == nil {
		return nil, nil, fail(api.Error_INVALID, "%s is neither a command nor an array, so it writes its output to storage itself", fsm.JobID(job))
	}
	return job, stored, nil
}

func (c *call) listResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	job, stored, err := c.findResults(c.Machine.View(), r.JobId)
	if err != nil {
		return nil, err
	}
	if err := checkResultFilter(r); err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	var position int64
	if r.PageToken != "" {
		if position, err = strconv.ParseInt(r.PageToken, 10, 64); err != nil || position < 0 {
			return nil, badToken(r.PageToken)
		}
	}
	response, looked, size := &api.ListResultsResponse{}, 0, 0
	for index := range fsm.Indexes(job, position) {
		if position >= job.Status.Stages[0].Started || len(r.Tasks) > 0 && index > r.Tasks[len(r.Tasks)-1].Last {
			break
		}
		if looked == pageSize(r.PageSize) || size >= resultPageBytes {
			response.NextPageToken = strconv.FormatInt(position, 10)
			break
		}
		position++
		if len(r.Tasks) > 0 && (index < r.Tasks[0].First || skips(r.Tasks, index)) {
			continue
		}
		results, err := stored.Results(ctx, position-1, index)
		if err != nil {
			return nil, err
		}
		// Before the patterns, since it stands for the work done too.
		looked, size = looked+1, size+proto.Size(results)
		if results != nil && narrow(results, r.Patterns) {
			response.Tasks = append(response.Tasks, results)
		}
	}
	return response, nil
}

func checkResultFilter(r *api.ListResultsRequest) error {
	if len(r.Tasks) > 0 {
		if err := fsm.CheckRanges(r.Tasks); err != nil {
			return err
		}
	}
	return pattern.Check("file", r.Patterns)
}

// narrow keeps the files that match, and reports whether anything is left to show.
func narrow(results *api.TaskResults, patterns []string) bool {
	if len(patterns) > 0 {
		results.Files = slices.DeleteFunc(results.Files, func(file *api.ResultFile) bool { return !pattern.MatchesAny(patterns, file.Path) })
	}
	return len(results.Files) > 0 || results.PendingFiles != 0 || results.UnkeptFiles != 0 || results.SkippedFiles != 0
}

func (c *call) readResults(ctx context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	view := c.Machine.View()
	job, stored, err := c.findResults(view, r.JobId)
	if err != nil {
		return nil, err
	}
	var total int64
	for _, part := range r.Parts {
		if part.Position < 0 || part.SizeBytes < 0 {
			return nil, fail(api.Error_INVALID, "a part's position and size cannot be negative")
		}
		total += min(part.SizeBytes, maxResultBytes+1)
	}
	if len(r.Parts) > maxResultParts || total > maxResultBytes {
		return nil, fail(api.Error_TOO_LARGE, "one call reads at most %d parts, of %s together", maxResultParts, units.Bytes(maxResultBytes))
	}
	if c.seat != nil {
		if refusal := c.seat.TakeMemory(total); refusal != nil {
			return nil, refusal
		}
	}
	response := &api.ReadResultsResponse{}
	for _, part := range r.Parts {
		key, found := view.FindAttempt(part.AttemptId)
		if !found || key.Job != job.Profile.Seq {
			return nil, fail(api.Error_NOT_FOUND, "%.64q is not an attempt of %s", part.AttemptId, fsm.JobID(job))
		}
		data, err := stored.Content(ctx, key, part.Position, int(part.SizeBytes))
		if err != nil {
			return nil, err
		}
		response.Parts = append(response.Parts, data)
	}
	return response, nil
}
