package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/describe"
	"example.com/jobtracker/internal/jobfile"
	"example.com/jobtracker/internal/localrun"
	"example.com/jobtracker/internal/term"
)

// quietFor is how long work may take before its progress is shown.
const quietFor = 700 * time.Millisecond

const localNote = "no servers are configured, so this runs on the local runner"

func (a *app) runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a job, show its output and exit with its status",
		Long: `Run a job, show its output as it comes, and exit with the command's status (128+N after signal N).
No shell runs the command; for a pipeline use sh -c '...'. Ctrl-C leaves a job on a cluster running.
With no servers configured, the job runs on this machine.`,
		Example: `  jobtracker run -- echo hello
  jobtracker run --cpus 4 --memory 8G --timeout 1h --file train.py -- python3 train.py
  jobtracker run --array-file urls.txt --max-parallel 8 -- sh -c 'curl -sI "$JOBTRACKER_TASK_ITEM"'`,
		SuggestFor: []string{"exec", "srun"},
	}
	flags := a.addJobFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		job, err := a.buildJob(command, flags, args)
		if err != nil {
			return err
		}
		out := &taskOutput{app: a, to: [2]io.Writer{a.stdout, a.stderr}}
		if a.json {
			out.to[api.LogStream_STDOUT] = a.stderr
		}
		// In a pipe, the output is data, and labels would spoil it.
		out.many = job.Spec.GetArray() != nil || job.Spec.GetApplication() != nil
		out.labels = out.many && term.IsTerminal(out.to[api.LogStream_STDOUT])

		c, err := a.connect()
		if errors.Is(err, errNoServers) {
			return a.runLocally(command.Context(), job, out)
		}
		if err != nil {
			return err
		}
		defer c.Close()
		return a.runOnCluster(command.Context(), c, job, out)
	}
	return command
}

func (a *app) runOnCluster(ctx context.Context, c *client.Client, job *jobfile.Job, out *taskOutput) error {
	response, err := a.submit(ctx, c, job)
	if err != nil {
		return err
	}
	id := response.GetJob().GetId()
	a.notef("running as %s", id)
	logs := &logReader{app: a, client: c, out: out, filter: &api.ListTasksRequest{JobId: id}, attempt: latestAttempt}
	if !response.GetDuplicate() {
		logs.seen = map[string]bool{} // so that every attempt is shown, however quickly it ends
	}
	ended, err := logs.follow(ctx)
	if err != nil {
		return a.leaveJob(ctx, c, id, err)
	}
	last := ended.GetFailure()
	if ended.GetState() == api.Job_KILLED && !out.many {
		last = logs.last
	}
	return a.finishRun(ended, last)
}

// finishRun turns the end of a job, and of the attempt that decided it, into the exit status.
func (a *app) finishRun(job *api.Job, attempt *api.Attempt) error {
	a.progress.Clear()
	if a.json {
		if err := writeJSON(a.stdout, job); err != nil {
			return err
		}
	}
	if job.GetState() == api.Job_SUCCEEDED {
		return nil
	}
	status := int(attempt.GetExitCode())
	if status <= 0 || status > 255 {
		status = exitFailed
	}
	if a.json {
		return exitWith(status)
	}
	return withStatus(status, errors.New(describeOutcome(job)))
}

// describeOutcome says in a line how a job ended.
func describeOutcome(job *api.Job) string {
	return joinPresent(": ", job.GetId()+" "+job.GetState().String(), jobInfo(job))
}

// leaveJob explains, after Ctrl-C, what has become of the job. Other errors pass through.
func (a *app) leaveJob(ctx context.Context, c *client.Client, id string, err error) error {
	if ctx.Err() == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	job, err := c.Job(ctx, &api.GetJobRequest{Id: id})
	id = cmp.Or(job.GetId(), id)
	state := "is still running"
	switch {
	case err != nil:
		state = "may still be running"
	case job.GetState().Ended():
		return withStatus(exitInterrupted, errors.New("interrupted; "+describeOutcome(job)))
	case job.GetState() == api.Job_PREP:
		state = "is still waiting to run"
	}
	follow := "logs -f"
	if job.GetKind() == "streaming" {
		follow = "wait"
	}
	return withStatus(exitInterrupted, fmt.Errorf("interrupted; %[1]s %[2]s\n  follow it: jobtracker job %[3]s %[1]s\n  kill it:   jobtracker job kill %[1]s", id, state, follow))
}

// whileAttached also ends ctx when the terminal or the reader of stdout goes, so that local tasks are stopped.
func whileAttached(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return signal.NotifyContext(ctx, syscall.SIGPIPE)
	}
	return signal.NotifyContext(ctx, syscall.SIGPIPE, syscall.SIGHUP)
}

func (a *app) runLocally(ctx context.Context, job *jobfile.Job, out *taskOutput) error {
	if flags := job.ClusterFlags(); len(flags) > 0 {
		return fmt.Errorf("the local runner cannot honour --%s, and %w", strings.Join(flags, " or --"), errNoServers)
	}
	note := localNote
	if job.Spec.GetResources().GetMemoryBytes() > 0 {
		note += ", which does not limit memory"
	}
	a.notef("%s", note)
	ctx, stop := whileAttached(ctx)
	defer stop()
	ended, err := localrun.Run(ctx, job, func(index int64, previous *api.Attempt) (stdout, stderr io.WriteCloser) {
		task := &api.Task{Stage: "task", Index: index}
		if previous != nil {
			out.noteRestart(task, previous)
		}
		return out.open(task, nil, api.LogStream_STDOUT), out.open(task, nil, api.LogStream_STDERR)
	})
	switch {
	case err != nil:
		return err
	case ended.GetState() == api.Job_KILLED:
		return withStatus(exitInterrupted, errors.New("interrupted; the job has been stopped"))
	case ended.GetFailure() != nil && out.many:
		sum := describe.Work(ended)
		ended.Diagnostics = fmt.Sprintf("%d of %d tasks failed; the first was %s", sum.Failed, sum.Tasks, ended.GetDiagnostics())
	case ended.GetFailure() != nil:
		ended.Diagnostics = describeEnd(ended.GetFailure())
	}
	return a.finishRun(ended, ended.GetFailure())
}
