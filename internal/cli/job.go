package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) jobCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "job",
		Aliases: []string{"jobs"},
		Short:   "List, inspect and control jobs",
		Long:    "List, inspect and control jobs.\nA JOB is its ID, the number at the end of its ID, or \"last\" for the newest that you have asked for.\nA workflow is a JOB too, and JOB/STEP is one of its steps.",
		Example: "  jobtracker job list\n  jobtracker job logs -f last\n  jobtracker job why 42",
	}
	command.AddCommand(
		a.jobListCommand(), a.jobShowCommand(), a.jobWaitCommand(), a.jobLogsCommand(), a.jobFetchCommand(), a.jobKillCommand(), a.jobWhyCommand(), a.jobRetryCommand(),
		a.jobHoldCommand("hold", "Start no more tasks of jobs; those that run carry on", true),
		a.jobHoldCommand("release", "Let held jobs start tasks again", false),
		a.jobPriorityCommand(), a.jobMoveCommand(), a.jobDeleteCommand(),
	)
	return command
}

// forEachJob does something to every job named, carrying on past refusals, and prints a line or a JSON entry for each.
func (a *app) forEachJob(ids []string, do func(id string) (*api.Job, error), line func(*api.Job) string) ([]*api.Job, error) {
	var (
		jobs     []*api.Job
		failures []error
	)
	for _, id := range ids {
		job, err := do(id)
		a.progress.Clear()
		if err != nil {
			failures = append(failures, err)
			if !errors.Is(err, client.ErrRefused) {
				break
			}
			continue
		}
		jobs = append(jobs, job)
		if !a.json {
			fmt.Fprintln(a.stdout, terminal.Line(line(job)))
		}
	}
	if a.json && len(jobs) > 0 {
		failures = append(failures, writeJSON(a.stdout, plainList(jobs)))
	}
	return jobs, errors.Join(failures...)
}

func (a *app) jobHoldCommand(verb, short string, held bool) *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               verb + " JOB...",
		Short:             short,
		Example:           "  jobtracker job " + verb + " 42 43",
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeWith(recentJobIDs),
	}, func(ctx context.Context, c *client.Client, ids []string) error {
		_, err := a.forEachJob(ids, func(id string) (*api.Job, error) {
			return c.Update(ctx, &api.UpdateJobRequest{Id: id, Held: &held})
		}, func(job *api.Job) string {
			if job.GetHeld() {
				return job.GetId() + " is held"
			}
			return job.GetId() + " is released"
		})
		return err
	})
}

func (a *app) jobPriorityCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "priority JOB PRIORITY",
		Short:             "Change a job's priority",
		Long:              "Change a job's priority to one of " + strings.Join(jobfile.Priorities, ", ") + ".",
		Example:           "  jobtracker job priority 42 high",
		Args:              arguments(2, 2),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs), completeWords(jobfile.Priorities...)),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		priority, err := jobfile.ParsePriority(args[1])
		if err != nil {
			return usageError("%w", err)
		}
		job, err := c.Update(ctx, &api.UpdateJobRequest{Id: args[0], Priority: priority})
		if err != nil {
			return err
		}
		return a.result(job, "%s has priority %s", job.GetId(), job.GetPriority())
	})
}

func (a *app) jobMoveCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "move JOB QUEUE",
		Short:             "Move a job to another queue",
		Example:           "  jobtracker job move 42 nightly",
		Args:              arguments(2, 2),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs), a.completeWith(queueNames)),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		if args[1] == "" {
			return usageError("the queue's name is empty")
		}
		job, err := c.Update(ctx, &api.UpdateJobRequest{Id: args[0], Queue: args[1]})
		if err != nil {
			return suggestQueue(ctx, c, args[1], err)
		}
		return a.result(job, "%s is in queue %s", job.GetId(), job.GetQueue())
	})
}

func (a *app) jobRetryCommand() *cobra.Command {
	var request api.RetryJobRequest
	command := &cobra.Command{
		Use:               "retry JOB",
		Short:             "Run again what did not succeed in a failed or killed job",
		Long:              "Run again what did not succeed in a failed or killed job. The job keeps its ID, which is printed.\nIn a workflow, that is the steps that failed and all that were skipped for them.",
		Example:           "  jobtracker job retry last\n  jobtracker job retry 42 --memory 8G\n  jobtracker job retry 42 --dependents",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs)),
		SuggestFor:        []string{"rerun", "restart", "requeue"},
	}
	command.Flags().Var(bytesValue(&request.MemoryBytes), "memory", "the new memory of each task; in a workflow, of the steps that failed")
	command.Flags().BoolVar(&request.Dependents, "dependents", false, "also retry the jobs that were skipped for it under --after, and print their IDs too")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if command.Flags().Changed("memory") && request.MemoryBytes == 0 {
			return usageError("--memory must be more than 0; a retry cannot lift the limit")
		}
		request.Id = args[0]
		response, err := c.RetryJob(ctx, &request)
		if err != nil {
			return err
		}
		job := response.GetJob()
		retried, refusals := splitResults(response.GetDependents())
		if !request.Dependents {
			return a.result(job, "%s", job.GetId())
		} else if a.json {
			return errors.Join(refusals, writeJSON(a.stdout, append(plain(job).(object), member{"dependents", plainList(response.GetDependents())})))
		}
		_, err = fmt.Fprintln(a.stdout, terminal.Lines(strings.Join(append([]string{job.GetId()}, idsOf(retried)...), "\n")))
		return errors.Join(refusals, err)
	})
}

func (a *app) jobWhyCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "why JOB",
		Short:             "Say why a job waits, and what would let it start",
		Example:           "  jobtracker job why last",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs)),
		SuggestFor:        []string{"explain"},
	}, func(ctx context.Context, c *client.Client, args []string) error {
		why, err := c.Explain(ctx, &api.ExplainJobRequest{Id: args[0]})
		if err != nil {
			return err
		}
		summary := cmp.Or(why.GetSummary(), "it waits for nothing")
		if why.GetState().Ended() {
			job, err := c.Job(ctx, &api.GetJobRequest{Id: why.GetId()})
			if err != nil {
				return err
			}
			summary = cmp.Or(jobInfo(job), "it has ended")
		}
		if err := a.result(why, "%s %s: %s", why.GetId(), why.GetState(), summary); err != nil || a.json {
			return err
		}
		if len(why.GetHolders()) > 0 {
			table := terminal.NewTable("HELD BY", "USER", "QUEUE", "RESOURCES")
			for _, holder := range why.GetHolders() {
				table.Row(holder.GetJobId(), holder.GetUser(), holder.GetQueue(), describe.Resources(holder.GetResources()))
			}
			fmt.Fprint(a.stdout, "\n", table.Render(terminal.For(a.stdout), 0))
		}
		if why.GetRemedy() != "" {
			_, err = fmt.Fprintf(a.stdout, "\nWhat would let it start: %s\n", terminal.Line(why.GetRemedy()))
		}
		return err
	})
}
