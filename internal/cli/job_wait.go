package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
)

func (a *app) jobWaitCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:               "wait JOB...",
		Short:             "Wait for jobs to end; exit 0 only if all succeeded",
		Long:              "Wait for jobs to end, through any failover or loss of quorum. Exit 0 only if all succeeded.",
		Example:           "  jobtracker job wait last\n  jobtracker job wait 42 43 --timeout 2h",
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeWith(recentJobIDs),
	}
	command.Flags().Var((*durationValue)(&timeout), "timeout", "give up after this long, and leave the jobs running")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, ids []string) error {
		jobs, err := a.waitForAll(ctx, c, ids, timeout)
		if err == nil && slices.ContainsFunc(jobs, func(job *api.Job) bool { return job.GetState() != api.Job_SUCCEEDED }) {
			return exitWith(exitFailed)
		}
		return err
	})
}

func (a *app) waitForAll(ctx context.Context, c *client.Client, ids []string, timeout time.Duration) ([]*api.Job, error) {
	limited, start := ctx, time.Now()
	if timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	// By its turn, "last" could be a newer job.
	if i := slices.Index(ids, "last"); i > 0 {
		if job, err := c.Job(limited, &api.GetJobRequest{Id: "last"}); err == nil {
			ids[i] = job.GetId()
		}
	}
	return a.forEachJob(ids, func(id string) (*api.Job, error) {
		job, err := c.Wait(limited, id, func(job *api.Job) {
			if id = job.GetId(); time.Since(start) > terminal.QuietFor {
				a.showProgress(job)
			}
		})
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return nil, fmt.Errorf("%s has not ended after %s", id, units.Duration(timeout))
		case err != nil:
			return nil, a.leaveJob(ctx, c, id, err)
		}
		return job, nil
	}, describeOutcome)
}

func (a *app) jobKillCommand() *cobra.Command {
	var (
		reason              string
		all, noWait, dryRun bool
	)
	command := &cobra.Command{
		Use:   "kill [JOB...]",
		Short: "Kill jobs, by ID or by filter, and wait until they have stopped",
		Long: `Kill the jobs named, or all unfinished jobs that match every filter, and wait until their tasks have stopped.
A job that has ended is left as it is.`,
		Example:           "  jobtracker job kill 42 43\n  jobtracker job kill --user etl --name backfill --dry-run\n  jobtracker job kill --queue research --state prep",
		ValidArgsFunction: a.completeWith(recentJobIDs),
		SuggestFor:        []string{"cancel", "stop", "scancel"},
	}
	filter := a.addJobFilter(command)
	command.Flags().BoolVar(&all, "all", false, "every unfinished job, of every user")
	command.Flags().StringVar(&reason, "reason", "", "`TEXT` to keep with the jobs")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "list the jobs that match, and kill none")
	command.Flags().BoolVar(&noWait, "no-wait", false, "return once the kill is decided")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, ids []string) error {
		request, err := filter.request()
		switch filtered := all || filter.given(); {
		case err != nil:
			return err
		case len(ids) == 0 && !filtered:
			return usageError("name the jobs to kill, or give a filter such as --user or --queue")
		case len(ids) > 0 && (filtered || dryRun):
			return usageError("give either job IDs, or filters and --dry-run")
		case filtered:
			jobs, _, err := collectJobs(ctx, c, withStates(request, false), 0)
			if err != nil {
				return err
			}
			if dryRun || len(jobs) == 0 {
				return a.printJobs(jobs, "no unfinished job matches")
			}
			for _, job := range jobs {
				ids = append(ids, job.GetId())
			}
		}
		return a.kill(ctx, c, &api.KillJobsRequest{Ids: ids, Reason: reason}, !noWait)
	})
}

func (a *app) kill(ctx context.Context, c *client.Client, request *api.KillJobsRequest, wait bool) error {
	results, err := c.Kill(ctx, request)
	if err != nil {
		return err
	}
	var (
		accepted []string
		refusals []error
	)
	for _, result := range results {
		if err := client.ResultError(result); err != nil {
			refusals = append(refusals, err)
		} else {
			accepted = append(accepted, result.GetId())
		}
	}
	if wait {
		_, err = a.waitForAll(ctx, c, accepted, 0)
	} else {
		_, err = a.forEachJob(accepted, func(id string) (*api.Job, error) { return c.Job(ctx, &api.GetJobRequest{Id: id}) }, describeOutcome)
	}
	return errors.Join(append(refusals, err)...)
}
