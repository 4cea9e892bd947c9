package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/cli/joblog"
)

const (
	// interruptWait is how long the end of standard input is held back. Ctrl-C also ends the program
	// that writes it, and the signal must be seen first.
	interruptWait = 100 * time.Millisecond
	// killWait bounds the wait for a job that `run` kills. It covers the default of --kill-grace.
	killWait = 15 * time.Second
)

// interruptibleInput gives the end of its input only if ctx outlasts it.
type interruptibleInput struct {
	ctx  context.Context
	from io.Reader
}

func (in interruptibleInput) Read(p []byte) (int, error) {
	n, err := in.from.Read(p)
	if errors.Is(err, io.EOF) && !loop.Sleep(in.ctx, interruptWait) {
		return n, context.Cause(in.ctx)
	}
	return n, err
}

// pipedRun is a job on a cluster, joined to the standard streams of the command that has submitted it.
type pipedRun struct {
	*app
	client *client.Client
	id     string
	logs   *joblog.Reader
	// takesInput says that the job reads this command's standard input.
	takesInput bool
}

// follow returns the job once it has ended and its output is printed. An error says what has become of the job.
func (r *pipedRun) follow(ctx context.Context) (*api.Job, error) {
	// Without this, a closed stdout would end the process before it could end the job.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	defer signal.Stop(brokenPipes)

	r.logs.Pipe = r.client.OpenPipe(r.id)
	defer r.logs.Pipe.Close()
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r.logs.Out.OnFailure = stop

	wholeInput := !r.takesInput
	stopInput := loop.Start(following, func(ctx context.Context) {
		if !r.takesInput {
			return
		}
		err := r.logs.Pipe.WriteInput(ctx, interruptibleInput{ctx, r.stdin})
		wholeInput = err == nil
		if err != nil && !errors.Is(err, client.ErrJobOver) && ctx.Err() == nil {
			stop(fmt.Errorf("cannot pass on standard input: %w", err))
		}
	})
	ended, err := r.followUntil(following)
	stopInput()

	switch {
	case err == nil:
		return ended, nil
	case errors.Is(err, syscall.EPIPE) && ctx.Err() == nil:
		if _, err := r.kill(ctx, "the reader of its output has gone"); err != nil {
			r.notef("%v", err)
		}
		return nil, exitWith(exitBrokenPipe)
	case wholeInput:
		r.logs.Pipe.Close()
		return nil, r.stopFollowing(ctx, r.client, r.id, err)
	}
	outcome, killErr := r.kill(ctx, "its standard input was cut short")
	if killErr != nil {
		outcome = killErr.Error()
	}
	if ctx.Err() != nil {
		return nil, withStatus(exitInterrupted, errors.New("interrupted; "+outcome))
	}
	return nil, fmt.Errorf("%w\n%s", err, outcome)
}

// followUntil returns when ctx ends, even if a write to a reader that has paused never does.
func (r *pipedRun) followUntil(ctx context.Context) (*api.Job, error) {
	var job *api.Job
	followed := make(chan error, 1)
	go func() {
		var err error
		job, err = r.logs.Follow(ctx, r.showProgress)
		followed <- err
	}()
	select {
	case err := <-followed:
		return job, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// kill waits a while for the job's processes to go, and says how it has ended.
func (r *pipedRun) kill(ctx context.Context, reason string) (outcome string, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killWait)
	defer cancel()
	results, err := r.client.Kill(ctx, &api.KillJobsRequest{Ids: []string{r.id}, Reason: reason})
	if err == nil {
		err = client.ResultError(results[0])
	}
	// It is too late only for a job that is about to end by itself.
	if err != nil && !errors.Is(err, client.ErrWrongState) {
		return "", fmt.Errorf("%[1]s may still be running: %[2]w\n  kill it: jobtracker job kill %[1]s", r.id, err)
	}
	r.logs.Pipe.Close() // A task that has last words must not wait for a reader.
	job, err := r.client.Wait(ctx, r.id, nil)
	if err != nil {
		return r.id + " is being killed, since " + reason, nil
	}
	return describeOutcome(job), nil
}
