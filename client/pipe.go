package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/readahead"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	renewPipeEvery = 2 * time.Second
	// progressEvery is the least time between two renewals that carry progress.
	progressEvery = 250 * time.Millisecond
	// maxKeepers is how many servers keep a pipe open. All but the first are asked after keepLater, which spares a short job their connections.
	maxKeepers = 3
	keepLater  = time.Second
	// closeWait is short, since a pipe that is not closed closes by itself.
	closeWait = time.Second

	maxInputWriteBytes = 2 << 20
)

// ErrJobOver means that a job's outcome was decided before all of its input had been written.
var ErrJobOver = errors.New("the job wants no more input")

// Pipe ties a job to this process, which reads its output or writes its input. It is safe for concurrent use.
//
// Submit the job with Submitter.Piped, with Stdin or with both. Read the logs of a piped job with Consume set,
// and no byte is dropped however slowly that goes.
type Pipe struct {
	client *Client
	jobID  string
	stop   func()
	close  sync.Once

	progress   atomic.Pointer[api.ReadProgress]
	progressed chan struct{}
	// refused says that the job has no pipe, as at cluster version 1.
	refused atomic.Bool
}

// OpenPipe keeps a job's pipe open until Close, through any outage, and also while this process is suspended.
// Call it as soon as the job is submitted, with its whole ID.
func (c *Client) OpenPipe(jobID string) *Pipe {
	p := &Pipe{client: c, jobID: jobID, progressed: make(chan struct{}, 1)}
	p.stop = loop.Start(context.Background(), p.keepRenewing, p.keepOpen)
	return p
}

// SetProgress lets nodes treat the logs of an array's tasks that have been read like any others.
// Without it, the array slows down once its ended tasks have much output.
func (p *Pipe) SetProgress(progress *api.ReadProgress) {
	p.progress.Store(progress)
	loop.Wake(p.progressed)
}

// Close lets the job run on unslowed. If the job wants more input, and has not been given its end, it is killed.
func (p *Pipe) Close() {
	p.close.Do(func() {
		p.stop()
		if p.refused.Load() {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), closeWait)
		defer cancel()
		_, _ = call[api.RenewPipeResponse](ctx, p.client, read, apiconnect.PipeServiceRenewPipeProcedure, &api.RenewPipeRequest{JobId: p.jobID, Close: true})
	})
}

func (p *Pipe) keepRenewing(ctx context.Context) {
	for loop.Sleep(ctx, progressEvery) {
		request := &api.RenewPipeRequest{JobId: p.jobID, Progress: p.progress.Load()}
		_, err := call[api.RenewPipeResponse](ctx, p.client, policy{forever: true, quiet: true}, apiconnect.PipeServiceRenewPipeProcedure, request)
		if errors.Is(err, ErrVersionMismatch) || errors.Is(err, ErrWrongState) {
			p.refused.Store(true)
			return
		}
		select {
		case <-p.progressed:
		case <-time.After(renewPipeEvery - progressEvery):
		case <-ctx.Done():
		}
	}
}

// keepOpen has a call waiting at each of several servers, so that a suspended process outlasts the loss of one.
func (p *Pipe) keepOpen(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	var waiting sync.Map
	for keepers := 1; !p.refused.Load(); keepers = maxKeepers {
		addresses := p.client.routes.InOrder()
		for _, address := range addresses[:min(keepers, len(addresses))] {
			if _, has := waiting.LoadOrStore(address, true); has {
				continue
			}
			calls.Go(func() {
				defer waiting.Delete(address)
				// It only ever fails, and keepRenewing learns whether that is for good.
				_, _, _ = send[api.KeepPipeOpenResponse](ctx, p.client, address, apiconnect.PipeServiceKeepPipeOpenProcedure, "", &api.KeepPipeOpenRequest{JobId: p.jobID})
			})
		}
		if !loop.Sleep(ctx, keepLater) {
			return
		}
	}
}

// WriteInput passes on a job's standard input as it comes, a bounded way ahead of the task, and returns nil once its end
// is stored. It outlasts any outage. After an error the task has not been given the end; see also [ErrJobOver].
// Call it once. A read of input that is under way when it returns is left to finish.
func (p *Pipe) WriteInput(ctx context.Context, input io.Reader) error {
	ahead := readahead.New(input)
	defer ahead.Close()
	request := &api.WriteInputRequest{JobId: p.jobID}
	for !request.End {
		data, err := ahead.Next(ctx, maxInputWriteBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("read the input: %w", err)
		}
		request = &api.WriteInputRequest{JobId: p.jobID, Offset: request.Offset + int64(len(request.Data)), Data: data, End: err != nil}
		if err := p.storeInput(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pipe) storeInput(ctx context.Context, request *api.WriteInputRequest) error {
	for {
		response, err := call[api.WriteInputResponse](ctx, p.client, policy{extra: longestPoll, forever: true}, apiconnect.PipeServiceWriteInputProcedure, request)
		switch {
		case err != nil:
			return err
		case response.GetJobOver():
			return ErrJobOver
		case response.GetStored():
			return nil
		}
	}
}
