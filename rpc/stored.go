package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
)

// storedJob is what the store has of a job, for one call. A store that hangs fails a read in time, so that the
// call can still answer with what the nodes and the state have. It must be closed.
type storedJob struct {
	*call
	view    *fsm.View
	job     *statepb.Job
	timeout time.Duration
	// reader is made at the first read. It keeps to one context, which is readerCtx.
	reader    *store.Reader
	readerCtx context.Context
	cancel    context.CancelFunc
}

func (c *call) openStored(view *fsm.View, job *statepb.Job, timeout time.Duration) *storedJob {
	return &storedJob{call: c, view: view, job: job, timeout: timeout}
}

func readStored[T any](ctx context.Context, s *storedJob, read func(context.Context, *store.Reader) (T, error)) (result T, err error) {
	if s.reader == nil {
		leader, err := s.Store.Leader()
		if err != nil {
			return result, err
		}
		s.reader = leader.Read(s.view, s.job)
		s.readerCtx, s.cancel = context.WithCancel(ctx)
	}
	timer := time.AfterFunc(s.timeout, s.cancel)
	result, err = read(s.readerCtx, s.reader)
	if inTime := timer.Stop(); !inTime {
		s.close()
		if errors.Is(err, context.Canceled) {
			err = fmt.Errorf("it has not answered in %v", s.timeout)
		}
	}
	return result, err
}

// close may be followed by more reads, which see all that has been stored until then.
func (s *storedJob) close() {
	if s.reader != nil {
		s.cancel()
		s.reader = nil
	}
}

// attempt returns an attempt's record or row, or nil if it has neither.
func (s *storedJob) attempt(ctx context.Context, key fsm.AttemptKey) (*statepb.Attempt, error) {
	if attempt := s.view.Attempt(key); attempt.GetNodeId() != "" {
		return attempt, nil
	}
	return readStored(ctx, s, func(ctx context.Context, r *store.Reader) (*statepb.Attempt, error) { return r.Attempt(ctx, key) })
}

// endsCall reports whether the failure of a read of the store is the call's own, and says nothing of the store.
func endsCall(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, store.ErrNotLeading))
}

// briefWait is how long a call keeps its turn while it waits for a node or the store.
const briefWait = 20 * time.Millisecond

// waitOutOfTurn is for a call that has a turn. It lets others work if a read lasts, and takes a turn again afterwards.
func (c *call) waitOutOfTurn(ctx context.Context, grace time.Duration, read func()) error {
	if c.seat == nil {
		read()
		return nil
	}
	ended := make(chan struct{})
	timer := time.AfterFunc(grace, func() {
		c.seat.EndTurn()
		close(ended)
	})
	read()
	if timer.Stop() {
		return nil
	}
	<-ended
	return c.seat.TakeTurn(ctx)
}
