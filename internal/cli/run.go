package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/joblog"
	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/model/describe"
)

const localNote = "no servers are configured, so this runs on the local runner"

func (a *app) runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a job, show its output and exit with its status",
		Long: `Run a job, show its output as it comes, and exit with the command's status (128+N after signal N).
A slow reader slows the task, and may pause for any time. A closed stdout kills the job.
If any of the output cannot be passed on, it says which, and the status is not 0.
No shell runs the command; for a pipeline use sh -c '...'. Ctrl-C leaves a job on a cluster running,
unless it has yet to get the end of its standard input: then it is killed.
With no servers configured, the job runs on this machine. A job file with steps runs as a workflow.`,
		Example: `  jobtracker run -- echo hello
  jobtracker run -f flow.yaml --set DAY=2026-01-31
  tar c photos | jobtracker run -i -- wc -c
  jobtracker run --cpus 4 --memory 8G --timeout 1h --file train.py -- python3 train.py
  jobtracker run --array-file urls.txt --max-parallel 8 -- sh -c 'curl -sI "$JOBTRACKER_TASK_ITEM"'`,
		SuggestFor: []string{"exec", "srun"},
	}
	flags := a.addJobFlags(command)
	flags.addDryRun(command)
	stdin := command.Flags().BoolP("stdin", "i", false, "pass standard input to the task")
	var to resultsFolder
	to.define(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		if *stdin && flags.jobFile == "-" {
			return usageError("standard input cannot be both the job file and the task's input; give -f a file")
		}
		job, err := a.buildJob(command, flags, args)
		if err != nil {
			return err
		}
		job.Spec.Stdin = *stdin
		if *stdin && (job.Spec.GetArray() != nil || job.Spec.GetCommand() == nil) {
			return usageError("-i passes standard input to a single command, not to an array or any other kind of job; ship the input with --file")
		}
		if flags.dryRun {
			return a.printDryRun(job)
		}
		if err := to.prepare(job); err != nil {
			return err
		}
		out := a.taskOutput()
		if a.json {
			out.To[api.LogStream_STDOUT] = a.stderr
		}
		// In a pipe, the output is data, and labels would spoil it.
		out.Many = describe.Kind(job.Spec) != "command"
		out.Labels = out.Many && terminal.IsTerminal(out.To[api.LogStream_STDOUT])

		c, err := a.connect()
		if errors.Is(err, errNoServers) {
			return a.runLocally(command.Context(), job, out, to)
		}
		if err != nil {
			return err
		}
		defer c.Close()
		if err := to.checkCluster(command.Context(), c); err != nil {
			return err
		}
		return a.runOnCluster(command.Context(), c, job, out, to)
	}
	return command
}

func (a *app) runOnCluster(ctx context.Context, c *client.Client, job *jobfile.Job, out *joblog.Output, to resultsFolder) error {
	job.Spec.Submitter = cmp.Or(job.Spec.Submitter, &api.Submitter{})
	job.Spec.Submitter.Piped = job.Spec.GetCommand() != nil
	response, err := a.submit(ctx, c, job)
	if err != nil {
		return err
	}
	id := response.GetJob().GetId()
	if response.GetDuplicate() && job.Spec.Stdin {
		return fmt.Errorf("-i cannot pass standard input to %[1]s, which an earlier command has submitted under this --key; use another key, or see its output with 'jobtracker job logs -f %[1]s'", id)
	}
	a.notef("running as %s", id)
	logs := &joblog.Reader{Client: c, Out: out, Filter: &api.ListTasksRequest{JobId: id}, Attempt: joblog.Latest, EveryAttempt: !response.GetDuplicate()}
	var ended *api.Job
	followAll := logs.Follow
	if len(job.Steps) > 0 {
		followAll = logs.FollowSteps
	}
	// A workflow has no pipe. A duplicate is another command's, so this one neither slows it nor ends it.
	if response.GetDuplicate() || len(job.Steps) > 0 {
		if ended, err = followAll(ctx, a.showProgress); err != nil {
			err = a.stopFollowing(ctx, c, id, err)
		}
	} else {
		run := &pipedRun{app: a, client: c, id: id, logs: logs, takesInput: job.Spec.Stdin}
		ended, err = run.follow(ctx)
	}
	if err != nil {
		return err
	}
	last := ended.GetFailure()
	if ended.GetState() == api.Job_KILLED && !out.Many {
		last = logs.Last()
	}
	incomplete := errors.Join(logs.Incomplete(), a.takeResults(ctx, c, ended, to))
	if hint := describeFailedStep(ended); hint != "" && !a.json {
		incomplete = errors.Join(incomplete, errors.New(hint))
	}
	return a.finishRun(ended, last, incomplete)
}

// finishRun turns the end of a job, of the attempt that decided it and of its output into the exit status.
func (a *app) finishRun(job *api.Job, attempt *api.Attempt, incomplete error) error {
	a.progress.Clear()
	if a.json {
		if err := writeJSON(a.stdout, job); err != nil {
			return err
		}
	}
	switch {
	case job.GetState() == api.Job_SUCCEEDED && incomplete != nil:
		return fmt.Errorf("%s succeeded, but %w", job.GetId(), incomplete)
	case job.GetState() == api.Job_SUCCEEDED:
		return nil
	}
	status := int(attempt.GetExitCode())
	if status <= 0 || status > 255 {
		status = exitFailed
	}
	if a.json {
		return withStatus(status, incomplete)
	}
	if len(job.GetSteps()) > 0 {
		fmt.Fprint(a.stderr, stepTable(job).Render(terminal.For(a.stderr), 0))
	}
	return withStatus(status, errors.Join(errors.New(describeOutcome(job)), incomplete))
}

// describeOutcome says in a line how a job ended.
func describeOutcome(job *api.Job) string {
	return joinPresent(": ", job.GetId()+" "+job.GetState().String(), jobInfo(job))
}

// stopFollowing adds what has become of the job to the error that has ended `run`.
func (a *app) stopFollowing(ctx context.Context, c *client.Client, id string, err error) error {
	if ctx.Err() == nil {
		return fmt.Errorf("%w\n%s", err, describeLeftJob(ctx, c, id))
	}
	return a.leaveJob(ctx, c, id, err)
}

// leaveJob explains, after Ctrl-C, what has become of the job. Other errors pass through.
func (a *app) leaveJob(ctx context.Context, c *client.Client, id string, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return withStatus(exitInterrupted, errors.New("interrupted; "+describeLeftJob(ctx, c, id)))
}

// describeLeftJob says what has become of a job that is followed no further, and how to get back to it.
func describeLeftJob(ctx context.Context, c *client.Client, id string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	job, err := c.Job(ctx, &api.GetJobRequest{Id: id})
	id = cmp.Or(job.GetId(), id)
	state := "is still running"
	switch {
	case err != nil:
		state = "may still be running"
	case job.GetState().Ended():
		return describeOutcome(job)
	case job.GetState() == api.Job_PREP:
		state = "is still waiting to run"
	}
	follow := "logs -f"
	if job.GetKind() == "streaming" {
		follow = "wait"
	}
	return fmt.Sprintf("%[1]s %[2]s\n  follow it: jobtracker job %[3]s %[1]s\n  kill it:   jobtracker job kill %[1]s", id, state, follow)
}

// whileAttached also ends ctx when the terminal or the reader of stdout goes, so that local tasks are stopped.
func whileAttached(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return signal.NotifyContext(ctx, syscall.SIGPIPE)
	}
	return signal.NotifyContext(ctx, syscall.SIGPIPE, syscall.SIGHUP)
}

func (a *app) runLocally(ctx context.Context, job *jobfile.Job, out *joblog.Output, to resultsFolder) error {
	if flags := job.ClusterFlags(); len(flags) > 0 {
		return fmt.Errorf("the local runner cannot honour --%s, and %w", strings.Join(flags, " or --"), errNoServers)
	}
	cannotLimitMemory := func(step *jobfile.Step) bool {
		return step.Spec.GetResources().GetMemoryBytes() > 0 && (runtime.GOOS != "linux" || step.Spec.GetStreaming() != nil)
	}
	if cannotLimitMemory(&jobfile.Step{Job: job}) || slices.ContainsFunc(job.Steps, cannotLimitMemory) {
		return fmt.Errorf("the local runner honours --memory only for a command, and only on Linux, and %w", errNoServers)
	}
	a.notef("%s", localNote)
	ctx, stop := whileAttached(ctx)
	defer stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A task's output has nowhere else to be kept, so a write that fails stops the job.
	var unwritten atomic.Pointer[error]
	out.OnFailure = func(err error) {
		unwritten.CompareAndSwap(nil, &err)
		cancel()
	}
	ended, err := localrun.Run(ctx, job, interruptibleInput{ctx, a.stdin}, out)
	switch {
	case err != nil:
		return err
	case unwritten.Load() != nil && errors.Is(*unwritten.Load(), syscall.EPIPE):
		return exitWith(exitBrokenPipe)
	case unwritten.Load() != nil:
		return withStatus(exitFailed, *unwritten.Load())
	case ended.GetState() == api.Job_KILLED:
		return withStatus(exitInterrupted, errors.New("interrupted; the job has been stopped"))
	}
	return a.finishRun(ended, ended.GetFailure(), a.takeLocalResults(ctx, ended, to))
}
