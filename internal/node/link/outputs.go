package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/workflow"
)

// outputsTimeout is for one try, since a store that hangs may be gone from the next.
const outputsTimeout = time.Minute

// Outputs gives one attempt the outputs of the steps that its job needs. It waits out elections and a store that is down.
type Outputs struct {
	link      *Link
	attemptID string
	// waiting is told why a call is made again.
	waiting func(error)
}

// OutputsFor returns an attempt's.
func (l *Link) OutputsFor(attemptID string, waiting func(error)) resultfile.Service {
	return Outputs{l, attemptID, waiting}
}

// ListResults heeds only the job and the page token.
func (o Outputs) ListResults(ctx context.Context, r *api.ListResultsRequest) (page *api.ListResultsResponse, err error) {
	err = o.persist(ctx, func(ctx context.Context, c *connection) (err error) {
		page, err = c.bulkClient.ListOutputs(ctx, &wirepb.ListOutputsRequest{AttemptId: o.attemptID, JobId: r.JobId, PageToken: r.PageToken})
		return err
	})
	return page, err
}

// ReadResults is that of ResultService.
func (o Outputs) ReadResults(ctx context.Context, r *api.ReadResultsRequest) (parts *api.ReadResultsResponse, err error) {
	err = o.persist(ctx, func(ctx context.Context, c *connection) (err error) {
		parts, err = c.bulkClient.ReadOutputs(ctx, &wirepb.ReadOutputsRequest{AttemptId: o.attemptID, Read: r})
		return err
	})
	return parts, err
}

// persist makes a call until it is answered or refused, or the store has failed it for too long.
func (o Outputs) persist(ctx context.Context, call func(context.Context, *connection) error) error {
	began := time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		try, cancel := context.WithTimeout(ctx, outputsTimeout)
		err := o.link.withConnection(try, call)
		cancel()
		if err == nil {
			return nil
		}
		if detail := inprocess.Detail(err); detail != nil && detail.Reason < api.Error_NO_QUORUM {
			return errors.New(detail.Message)
		} else if detail != nil && detail.Reason != api.Error_NO_QUORUM && time.Since(began) > workflow.LongestStoreWait {
			return fmt.Errorf("gave up after %s: %s", units.Duration(workflow.LongestStoreWait), detail.Message)
		} else if detail != nil {
			o.waiting(errors.New(detail.Message))
		}
		if !loop.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}
