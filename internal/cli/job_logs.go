package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/fsm"
	"example.com/jobtracker/internal/term"
	"example.com/jobtracker/internal/units"
)

const (
	latestAttempt = -1
	// maxFollowed bounds the attempts that are read at once. Others are shown as those end.
	maxFollowed = 128
)

func (a *app) jobLogsCommand() *cobra.Command {
	var (
		follow, onlyStdout, onlyStderr, noLabels bool
		index                                    int64
		logs                                     = &logReader{app: a, filter: &api.ListTasksRequest{}}
	)
	command := &cobra.Command{
		Use:   "logs JOB",
		Short: "Print what a job's tasks wrote",
		Long: `Print the stdout and stderr of each task's latest attempt, to stdout and stderr.
With several tasks, each line begins with its task.`,
		Example: `  jobtracker job logs -f last
  jobtracker job logs 42 --failed --stderr
  jobtracker job logs 42 --task 7 --attempt 0`,
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs)),
		SuggestFor:        []string{"log", "tail", "output"},
	}
	flags := command.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "keep printing until the job ends")
	flags.BoolVar(&logs.filter.WithFailures, "failed", false, "only each task's latest attempt that failed")
	flags.Int64Var(&index, "task", 0, "only the task with this `INDEX`")
	flags.StringVar(&logs.filter.Stage, "stage", "", "only this `STAGE` of a streaming job: setup, map, reduce or cleanup")
	flags.Int32Var(&logs.attempt, "attempt", 0, "the attempt with this `NUMBER`, from 0, and not the latest")
	flags.BoolVar(&onlyStdout, "stdout", false, "only stdout")
	flags.BoolVar(&onlyStderr, "stderr", false, "only stderr, printed to stdout")
	flags.Var((*bytesValue)(&logs.tail), "tail", "only this much of the end of each log, such as 4K")
	flags.BoolVar(&noLabels, "no-labels", false, "do not begin lines with their task")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if index < 0 || logs.attempt < 0 {
			return usageError("tasks and attempts are numbered from 0")
		}
		if flags.Changed("task") {
			logs.filter.Index = &index
		}
		if !flags.Changed("attempt") {
			logs.attempt = latestAttempt
		}
		job, err := c.Job(ctx, &api.GetJobRequest{Id: args[0]})
		if err != nil {
			return err
		}
		out := &taskOutput{app: a, to: [2]io.Writer{a.stdout, a.stderr}, json: a.json}
		if onlyStderr || a.json {
			out.to[api.LogStream_STDERR] = a.stdout
		}
		switch {
		case onlyStdout && !onlyStderr:
			out.to[api.LogStream_STDERR] = nil
		case onlyStderr && !onlyStdout:
			out.to[api.LogStream_STDOUT] = nil
		}
		out.many = job.GetKind() != "command" && (logs.filter.Index == nil || len(job.GetStages()) > 1 && logs.filter.Stage == "")
		out.labels = out.many && !noLabels
		logs.client, logs.out, logs.filter.JobId = c, out, job.GetId()
		if follow {
			if _, err = logs.follow(ctx); err != nil {
				return a.leaveJob(ctx, c, job.GetId(), err)
			}
		} else if err := logs.printOnce(ctx); err != nil {
			return err
		}
		return logs.explainNothing(job)
	})
}

// logReader prints the logs of the attempts that a filter selects.
type logReader struct {
	app     *app
	client  *client.Client
	out     *taskOutput
	filter  *api.ListTasksRequest
	attempt int32
	tail    int64

	seen map[string]bool
	// last is the latest attempt of the last task that was listed.
	last *api.Attempt
}

func (r *logReader) explainNothing(job *api.Job) error {
	switch {
	case len(r.seen) > 0:
	case r.filter.WithFailures:
		r.app.notef("no attempt of %s has failed", job.GetId())
	case r.filter.Index != nil || r.filter.Stage != "" || r.attempt != latestAttempt:
		return fmt.Errorf("%[1]s has no such task or attempt, so far; see 'jobtracker job show --tasks %[1]s'", job.GetId())
	default:
		r.app.notef("%s", joinPresent(": ", "no task of "+job.GetId()+" has started", jobInfo(job)))
	}
	return nil
}

// visitNew visits each selected attempt that has not been seen. Of a task's attempts that were there
// at the first call, only the latest counts.
func (r *logReader) visitNew(ctx context.Context, visit func(task *api.Task, attempt, previous *api.Attempt) error) error {
	first := r.seen == nil
	if first {
		r.seen = map[string]bool{}
	}
	r.filter.PageSize = 1000
	for task, err := range r.client.Tasks(ctx, r.filter) {
		if err != nil {
			return err
		}
		attempts := slices.DeleteFunc(slices.Clone(task.GetAttempts()), func(attempt *api.Attempt) bool {
			if r.attempt != latestAttempt {
				return attempt.GetNumber() != r.attempt
			}
			return r.filter.WithFailures && !fsm.OwnFailure(attempt.GetOutcome()) && attempt.GetOutcome() != api.Attempt_NODE_LOST && attempt.GetOutcome() != api.Attempt_NODE_FAULT
		})
		for i, attempt := range attempts {
			wanted := !r.seen[attempt.GetId()] && (!first || i == len(attempts)-1)
			r.seen[attempt.GetId()], r.last = true, attempt
			var previous *api.Attempt
			if i > 0 && !first && !attempt.GetSpeculative() {
				previous = attempts[i-1]
			}
			if wanted {
				if err := visit(task, attempt, previous); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *logReader) printOnce(ctx context.Context) error {
	var unread error
	err := r.visitNew(ctx, func(task *api.Task, attempt, _ *api.Attempt) error {
		for stream := range r.out.to {
			if err := r.copyLog(ctx, task, attempt, api.LogStream(stream), false); err != nil {
				if !errors.Is(err, client.ErrRefused) {
					return err
				}
				r.app.notef("%v", err)
				unread = exitWith(exitFailed)
				break // the other stream would be refused in the same words
			}
		}
		return nil
	})
	return cmp.Or(err, unread)
}

// follow prints output as it comes, and returns the job once it has ended and all is printed.
func (r *logReader) follow(ctx context.Context) (*api.Job, error) {
	ctx, cancel := context.WithCancel(ctx)
	var readers errgroup.Group
	defer readers.Wait() //nolint:errcheck // readers report their own trouble
	defer cancel()
	if readers.SetLimit(1); r.out.many {
		readers.SetLimit(maxFollowed)
	}
	var (
		start    = time.Now()
		attempts int64
		nextList time.Time
	)
	catchUp := func(job *api.Job) error {
		began := time.Now()
		err := r.visitNew(ctx, func(task *api.Task, attempt, previous *api.Attempt) error {
			readers.Go(func() error { r.followAttempt(ctx, task, attempt, previous); return nil })
			return nil
		})
		if err == nil {
			attempts = attemptCount(job)
		}
		// Listing a large array is costly, so it gets a fraction of the time.
		nextList = time.Now().Add(min(4*time.Since(began), 5*time.Second))
		return err
	}
	showProgress := func(job *api.Job) {
		r.out.mu.Lock()
		defer r.out.mu.Unlock()
		if time.Since(start) > quietFor && (job.GetState() == api.Job_PREP || r.out.many && term.For(r.app.stderr).Live) {
			r.app.showProgress(job)
		}
	}
	job, err := r.client.WaitStarted(ctx, r.filter.JobId, showProgress)
	if err != nil {
		return nil, err
	}
	r.app.progress.Clear()
	if !job.GetState().Ended() {
		_ = catchUp(job) // what fails now is made up for at the end
		job, err = r.client.Wait(ctx, r.filter.JobId, func(job *api.Job) {
			if (attemptCount(job) != attempts || r.filter.WithFailures) && time.Now().After(nextList) {
				_ = catchUp(job)
			}
			showProgress(job)
		})
	}
	if err == nil {
		if err = catchUp(job); err == nil {
			err = cmp.Or(readers.Wait(), ctx.Err())
		}
	}
	return job, err
}

func attemptCount(job *api.Job) (n int64) {
	for _, stage := range job.GetStages() {
		n += stage.GetAttempts()
	}
	return n
}

func (r *logReader) followAttempt(ctx context.Context, task *api.Task, attempt, previous *api.Attempt) {
	if previous != nil {
		r.out.noteRestart(task, previous)
	}
	var streams errgroup.Group
	for stream := range r.out.to {
		streams.Go(func() error {
			return r.copyLog(ctx, task, attempt, api.LogStream(stream), attempt.GetOutcome() == api.Attempt_RUNNING)
		})
	}
	if err := streams.Wait(); err != nil && ctx.Err() == nil {
		r.app.notef("%v", err)
	}
}

func (r *logReader) copyLog(ctx context.Context, task *api.Task, attempt *api.Attempt, stream api.LogStream, follow bool) error {
	if r.out.to[stream] == nil {
		return nil
	}
	log := r.client.Log(ctx, &api.ReadLogRequest{AttemptId: attempt.GetId(), Stream: stream, Offset: -r.tail, Wait: follow})
	w := r.out.open(task, attempt, stream)
	written, err := io.Copy(w, log)
	if err = cmp.Or(err, w.Close()); err != nil {
		return fmt.Errorf("the log of %s: %w", attempt.GetId(), err)
	}
	switch {
	case log.Notice() != "" && (written > 0 || stream == api.LogStream_STDOUT):
		r.app.notef("%s: %s", attempt.GetId(), log.Notice())
	case log.Dropped() > 0:
		r.app.notef("%s of this output is missing: %s wrote more than its node keeps", units.Bytes(log.Dropped()), attempt.GetId())
	}
	return nil
}
