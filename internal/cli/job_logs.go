package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/joblog"
)

func (a *app) jobLogsCommand() *cobra.Command {
	var (
		follow, onlyStdout, onlyStderr, noLabels bool
		index                                    int64
		logs                                     = &joblog.Reader{Filter: &api.ListTasksRequest{}}
	)
	command := &cobra.Command{
		Use:   "logs JOB",
		Short: "Print what a job's tasks wrote",
		Long: `Print the stdout and stderr of each task's latest attempt, to stdout and stderr.
With several tasks or steps, each line begins with its own. If any output cannot be had, it says so at that place and exits 1.

With --grep the exit status is grep's: 0 if a line matched, 1 if none did, and 2 for any trouble.`,
		Example: `  jobtracker job logs -f last
  jobtracker job logs 42 --failed --stderr
  jobtracker job logs 42 --grep 'timed out|refused' -i --lines 3
  jobtracker job logs 42 --task 7 --attempt 0`,
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs)),
		SuggestFor:        []string{"log", "tail", "output"},
	}
	flags := command.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "keep printing until the job ends")
	flags.BoolVar(&logs.Filter.WithFailures, "failed", false, "only each task's latest attempt that failed")
	flags.Int64Var(&index, "task", 0, "only the task with this `INDEX`")
	flags.StringVar(&logs.Filter.Stage, "stage", "", "only this `STAGE` of a streaming job: setup, map, reduce or cleanup")
	flags.Int32Var(&logs.Attempt, "attempt", 0, "the attempt with this `NUMBER`, from 0, and not the latest")
	flags.BoolVar(&onlyStdout, "stdout", false, "only stdout")
	flags.BoolVar(&onlyStderr, "stderr", false, "only stderr, printed to stdout")
	flags.Var(bytesValue(&logs.Tail), "tail", "only this much of the end of each log, such as 4K")
	flags.Int64VarP(&logs.Lines, "lines", "n", 0, "only the last `N` lines of each log, or its last N that match")
	flags.StringVar(&logs.Pattern, "grep", "", "only the lines that match this `PATTERN`, in the syntax of RE2")
	flags.BoolVarP(&logs.IgnoreCase, "ignore-case", "i", false, "match --grep in any letter case")
	flags.BoolVar(&noLabels, "no-labels", false, "do not begin lines with their task")
	refuseEmpty(flags, "stage", "grep")
	a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if flags.Changed("task") {
			logs.Filter.Index = &index
		}
		if !flags.Changed("attempt") {
			logs.Attempt = joblog.Latest
		}
		job, err := c.Job(ctx, &api.GetJobRequest{Id: args[0]})
		if err != nil {
			return err
		}
		if job.GetKind() == "workflow" && slices.ContainsFunc([]string{"task", "stage", "attempt"}, flags.Changed) {
			return usageError("%[1]s is a workflow, and --task, --stage and --attempt are for one of its steps; name that as %[1]s/STEP", job.GetId())
		}
		out := a.taskOutput()
		if a.json {
			out.WriteJSON = writeJSONLine
		}
		if onlyStderr || a.json {
			out.To[api.LogStream_STDERR] = a.stdout
		}
		switch {
		case onlyStdout && !onlyStderr:
			out.To[api.LogStream_STDERR] = nil
		case onlyStderr && !onlyStdout:
			out.To[api.LogStream_STDOUT] = nil
		}
		out.Many = job.GetKind() != "command" && (logs.Filter.Index == nil || len(job.GetStages()) > 1 && logs.Filter.Stage == "")
		out.Labels = out.Many && !noLabels
		logs.Client, logs.Out, logs.Filter.JobId = c, out, job.GetId()
		return a.printLogs(ctx, logs, job, follow)
	})
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := checkLogFlags(flags, logs, index); err != nil {
			return err
		}
		err := run(command, args)
		if logs.Pattern == "" {
			return err
		}
		return grepStatus(command.Context(), logs.Printed(), err)
	}
	return command
}

func checkLogFlags(flags *pflag.FlagSet, logs *joblog.Reader, index int64) error {
	switch {
	case index < 0 || logs.Attempt < 0:
		return usageError("tasks and attempts are numbered from 0")
	case flags.Changed("tail") && logs.Tail == 0:
		return usageError("--tail must be more than 0")
	case flags.Changed("lines") && logs.Lines <= 0:
		return usageError("--lines must be more than 0")
	case logs.IgnoreCase && logs.Pattern == "":
		return usageError("--ignore-case needs --grep")
	}
	return nil
}

// grepStatus gives a search the exit status that grep would have, so that a script can tell no match from no answer.
func grepStatus(ctx context.Context, matched bool, err error) error {
	const exitNoMatch, exitTrouble = 1, 2
	switch {
	case err != nil && ctx.Err() != nil:
		return err
	case err != nil:
		return withStatus(exitTrouble, err)
	case !matched:
		return exitWith(exitNoMatch)
	}
	return nil
}

func (a *app) printLogs(ctx context.Context, logs *joblog.Reader, job *api.Job, follow bool) error {
	if follow && (!job.GetState().Ended() || !logs.Searches()) {
		if err := logs.PrepareToFollow(ctx, job); err != nil {
			return err
		}
		followAll := logs.Follow
		if job.GetKind() == "workflow" {
			followAll = logs.FollowSteps
		}
		if _, err := followAll(ctx, a.showProgress); err != nil {
			return a.leaveJob(ctx, logs.Client, job.GetId(), err)
		}
	} else if err := logs.Print(ctx, job); err != nil {
		return err
	}
	if !logs.Selected() {
		return a.explainNoLogs(ctx, logs, job)
	}
	return logs.Incomplete()
}

// explainNoLogs says why no attempt was selected, which is an error if one was asked for that does not exist.
func (a *app) explainNoLogs(ctx context.Context, logs *joblog.Reader, job *api.Job) error {
	noSuch := fmt.Errorf("%[1]s has no such task or attempt, so far; see 'jobtracker job show --tasks %[1]s'", job.GetId())
	chosen := logs.Filter.Index != nil || logs.Filter.Stage != "" || logs.Attempt != joblog.Latest
	switch {
	case !logs.Filter.WithFailures && chosen:
		return noSuch
	case !logs.Filter.WithFailures:
		a.notef("%s", joinPresent(": ", "no task of "+job.GetId()+" has started", jobInfo(job)))
	case !chosen:
		a.notef("no attempt of %s has failed", job.GetId())
	default:
		for _, err := range logs.Client.Tasks(ctx, &api.ListTasksRequest{JobId: job.GetId(), Stage: logs.Filter.Stage, Index: logs.Filter.Index, PageSize: 1}) {
			if err == nil {
				a.notef("no failure of %s is on record among the attempts that were chosen", job.GetId())
			}
			return err
		}
		return noSuch
	}
	return nil
}

// taskOutput sends what tasks write to this process's stdout and stderr.
func (a *app) taskOutput() *joblog.Output {
	return &joblog.Output{To: [2]io.Writer{a.stdout, a.stderr}, Progress: a.progress, Notef: a.notef}
}
