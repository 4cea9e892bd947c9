package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/resultfile"
)

// ErrResultDamaged means that a result's bytes do not match its checksum.
var ErrResultDamaged = resultfile.ErrDamaged

// readStore leaves time for a store that is far away, and for a large reply.
var readStore = policy{extra: 30 * time.Second}

// Results lists what a job's succeeded tasks have left, in order of index, fetching pages as needed.
// Package fetch brings the files into a folder.
func (c *Client) Results(ctx context.Context, request *api.ListResultsRequest) iter.Seq2[*api.TaskResults, error] {
	job := request.GetJobId()
	return pages(request.GetPageToken(), func(token string) ([]*api.TaskResults, string, error) {
		page := cmp.Or(proto.CloneOf(request), &api.ListResultsRequest{})
		page.JobId, page.PageToken = job, token
		response, err := c.ListResults(ctx, page)
		job = cmp.Or(response.GetJobId(), job)
		return response.GetTasks(), response.GetNextPageToken(), err
	})
}

// ListResults is one page of [Client.Results], which also counts the tasks that have not succeeded.
func (c *Client) ListResults(ctx context.Context, request *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	response, err := call[api.ListResultsResponse](ctx, c, readStore, apiconnect.ResultServiceListResultsProcedure, request)
	if errors.Is(err, ErrVersionMismatch) {
		return nil, needsUpgrade("keeping results")
	}
	return response, err
}

// ReadResults gives parts of the files that a listing has named. It checks no sums.
func (c *Client) ReadResults(ctx context.Context, request *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	return call[api.ReadResultsResponse](ctx, c, readStore, apiconnect.ResultServiceReadResultsProcedure, request)
}

// OpenResult reads one file that a task has left; a command's one task has the index 0. It waits for a file that may be
// on its way, and fails with [ErrNotFound] if there is none. Read from its start, a file ends with [io.EOF] only
// if its checksum is right, and otherwise with [ErrResultDamaged].
func (c *Client) OpenResult(ctx context.Context, job string, index int64, path string) (io.ReadSeeker, error) {
	if job == "last" {
		// It may name another job by the next try.
		found, err := c.Job(ctx, &api.GetJobRequest{Id: job})
		if err != nil {
			return nil, err
		}
		job = found.GetId()
	}
	for {
		file, err := resultfile.Open(ctx, c, job, index, path)
		absent, isAbsent := errors.AsType[*resultfile.AbsentError](err)
		switch {
		case err == nil:
			return file, nil
		case !isAbsent:
			return nil, err
		case !absent.Pending:
			return nil, &Error{Reason: api.Error_NOT_FOUND, Message: absent.Message, answered: true}
		}
		loop.Sleep(ctx, maxPause)
	}
}
