package client

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	maxBatchItems = 1000
	maxBatchBytes = 512 << 10
	maxLeaseTries = 4
)

// Submit uploads the files and submits the job with them, leaving the request as it was. It returns
// once the job is on the disks of a majority of servers.
func (c *Client) Submit(ctx context.Context, request *api.SubmitJobRequest, files ...File) (*api.SubmitJobResponse, error) {
	if request.GetSpec() == nil {
		return c.submitJob(ctx, request)
	}
	return withFiles(ctx, c, request, (*api.SubmitJobRequest).GetSpec, files, c.submitJob)
}

// withFiles sends a copy of a request, with files attached to its spec.
func withFiles[Req proto.Message, Res any](ctx context.Context, c *Client, request Req, specOf func(Req) *api.JobSpec, files []File,
	send func(context.Context, Req) (*Res, error)) (*Res, error) {
	if len(files) == 0 {
		return send(ctx, request)
	}
	// A lease can be used up by the same user's other submission, or run out during a long upload.
	for tries := 1; ; tries++ {
		complete := proto.CloneOf(request)
		if err := c.Attach(ctx, specOf(complete), files...); err != nil {
			return nil, err
		}
		response, err := send(ctx, complete)
		if !errors.Is(err, ErrFileMissing) || tries == maxLeaseTries {
			return response, err
		}
	}
}

func (c *Client) submitJob(ctx context.Context, request *api.SubmitJobRequest) (*api.SubmitJobResponse, error) {
	response, err := call[api.SubmitJobResponse](ctx, c, change, apiconnect.JobServiceSubmitJobProcedure, request)
	if unknownField(err) == "submitter" {
		response, err = call[api.SubmitJobResponse](ctx, c, change, apiconnect.JobServiceSubmitJobProcedure, withoutSubmitter(request))
	}
	return response, nameUnknownField(err)
}

// SubmitBatch submits any number of jobs, in order and in as few requests as their size allows. Each is
// accepted or refused by itself: see [ResultError]. With an error come the results of the earlier
// requests; the error is about the next one, and none after it was sent.
func (c *Client) SubmitBatch(ctx context.Context, requests []*api.SubmitJobRequest) ([]*api.JobResult, error) {
	results := make([]*api.JobResult, 0, len(requests))
	for len(requests) > 0 {
		n := batchLength(requests)
		response, err := call[api.SubmitJobsResponse](ctx, c, change, apiconnect.JobServiceSubmitJobsProcedure, &api.SubmitJobsRequest{Jobs: requests[:n]})
		if unknownField(err) == "submitter" {
			plain := &api.SubmitJobsRequest{}
			for _, request := range requests[:n] {
				plain.Jobs = append(plain.Jobs, withoutSubmitter(request))
			}
			response, err = call[api.SubmitJobsResponse](ctx, c, change, apiconnect.JobServiceSubmitJobsProcedure, plain)
		}
		if err != nil {
			return results, nameUnknownField(err)
		}
		results, requests = append(results, response.GetResults()...), requests[n:]
	}
	return results, nil
}

// batchLength returns how many of the first requests fit in one batch, which is at least one.
// A workflow goes alone, since it can be far larger on the servers.
func batchLength(requests []*api.SubmitJobRequest) int {
	size := 0
	for i, request := range requests {
		size += proto.Size(request)
		if request.GetSpec().GetWorkflow() != nil {
			return max(i, 1)
		} else if i > 0 && size > maxBatchBytes || i == maxBatchItems {
			return i
		}
	}
	return len(requests)
}

// ReserveID returns an ID to submit with, and the queue's limits on the size of a task.
func (c *Client) ReserveID(ctx context.Context, request *api.ReserveJobIDRequest) (*api.ReserveJobIDResponse, error) {
	return call[api.ReserveJobIDResponse](ctx, c, change, apiconnect.JobServiceReserveJobIDProcedure, request)
}
