package rpc

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/http"
	"strconv"
	"time"

	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/resultfile"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/pattern"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
)

// matchesPerTurn is how many matches of a pattern a listing makes before it lets other users have a turn.
const matchesPerTurn = 64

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
	if fsm.IsWorkflow(job) {
		return nil, nil, fail(api.Error_INVALID, "%s is a workflow, and its steps have the %s; name one as %[1]s/STEP", fsm.JobID(job), what)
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
	stored.TakeMemory = func(bytes int64) error {
		if refusal := c.seat.TakeMemory(bytes); refusal != nil {
			return refusal
		}
		return nil
	}
	matches := 0
	page, err := resultfile.List(r, pageSize(r.PageSize), resultfile.Tasks{
		Count:   job.Status.Stages[0].Tasks,
		Indexes: func(position int64) iter.Seq[int64] { return fsm.Indexes(job, position) },
		Results: func(position, index int64) (*api.TaskResults, error) {
			c.seat.EndTurn() // The store may be slow, and nobody else should wait for that.
			return stored.Results(ctx, position, index)
		},
		BeforeMatch: func() error {
			matches++
			if matches%matchesPerTurn == 0 {
				c.seat.EndTurn()
			}
			return cmp.Or(ctx.Err(), c.seat.TakeTurn(ctx))
		},
	})
	if errors.Is(err, resultfile.ErrBadToken) {
		return nil, badToken(r.PageToken)
	} else if err != nil {
		return nil, err
	}
	page.JobId = fsm.JobID(job).String()
	return page, nil
}

func checkResultFilter(r *api.ListResultsRequest) error {
	if len(r.Tasks) > 0 {
		if err := fsm.CheckRanges(r.Tasks); err != nil {
			return err
		}
	}
	return pattern.Check("file", r.Patterns)
}

func (c *call) readResults(ctx context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	view := c.Machine.View()
	job, stored, err := c.findResults(view, r.JobId)
	if err != nil {
		return nil, err
	}
	total, err := sizeOfParts(r.Parts)
	if err != nil {
		return nil, err
	}
	if refusal := c.seat.TakeMemory(total); refusal != nil {
		return nil, refusal
	}
	return readParts(ctx, view, job, stored, r.Parts)
}

// sizeOfParts refuses more than one call may read.
func sizeOfParts(parts []*api.ReadResultsRequest_Part) (total int64, _ error) {
	for _, part := range parts {
		if part.Position < 0 || part.SizeBytes < 0 {
			return 0, fail(api.Error_INVALID, "a part's position and size cannot be negative")
		}
		total += min(part.SizeBytes, resultfile.MaxReadBytes+1)
	}
	if len(parts) > resultfile.MaxParts || total > resultfile.MaxReadBytes {
		return 0, fail(api.Error_TOO_LARGE, "one call reads at most %d parts, of %s together", resultfile.MaxParts, units.Bytes(resultfile.MaxReadBytes))
	}
	return total, nil
}

func readParts(ctx context.Context, view *fsm.View, job *statepb.Job, stored *store.Reader, parts []*api.ReadResultsRequest_Part) (*api.ReadResultsResponse, error) {
	response := &api.ReadResultsResponse{}
	for _, part := range parts {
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

// serveResult gives one file, on any server. The leader checks the caller's right again for each part.
func (s *Service) serveResult(w http.ResponseWriter, r *http.Request) {
	file, err := openResult(r)
	if err != nil {
		writeError(w, r, err)
		return
	}
	file.Serve(w, r)
}

func openResult(r *http.Request) (*resultfile.Reader, error) {
	c := callOf(r.Context())
	if err := c.readHeaders(r.Header); err != nil {
		return nil, err
	}
	index, err := strconv.ParseUint(r.PathValue("index"), 10, 53)
	if err != nil {
		return nil, fail(api.Error_INVALID, "%.32q is not a task's index; a command's one task has the index 0", r.PathValue("index"))
	}
	file, err := resultfile.Open(r.Context(), leaderResults{c}, r.PathValue("job"), int64(index), r.PathValue("path"))
	if absent, ok := errors.AsType[*resultfile.AbsentError](err); ok && absent.Pending {
		return nil, fail(api.Error_UNAVAILABLE, "%v", err).retryAfter(time.Second)
	} else if ok {
		return nil, fail(api.Error_NOT_FOUND, "%v", err)
	} else if err != nil {
		return nil, err
	}
	// The part that is being sent stays in memory here, also if another server has read it.
	if refusal := c.seat.TakeMemory(min(file.File.SizeBytes, resultfile.BufferBytes)); refusal != nil {
		return nil, refusal
	}
	return file, nil
}

// leaderResults is the leader's ResultService, for one caller.
type leaderResults struct{ call *call }

func (l leaderResults) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	return askLeader(ctx, l.call, apiconnect.ResultServiceListResultsProcedure, read, (*call).listResults, r)
}

func (l leaderResults) ReadResults(ctx context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	return askLeader(ctx, l.call, apiconnect.ResultServiceReadResultsProcedure, read, (*call).readResults, r)
}
