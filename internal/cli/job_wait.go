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
	command.Flags().Var(durationValue(&timeout), "timeout", "give up after this long, and leave the jobs running")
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
			id = job.GetId()
			if time.Since(start) > terminal.QuietFor {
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
