package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) jobDeleteCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "delete [JOB...]",
		Short: "Delete ended jobs, by ID or by filter, to free their records and files",
		Long: `Delete the jobs named, or all ended jobs that match every filter, before their time.
A failed or killed job keeps its shipped files for a retry, and they count against its user's share until then.`,
		Example:           "  jobtracker job delete 42 43\n  jobtracker job delete --user etl --state killed --dry-run",
		ValidArgsFunction: a.completeWith(recentJobIDs),
		SuggestFor:        []string{"rm", "remove", "purge"},
	}
	filter := a.addJobFilter(command)
	command.Flags().BoolVar(&dryRun, "dry-run", false, "list the jobs that match, and delete none")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, ids []string) error {
		request, err := filter.request()
		switch {
		case err != nil:
			return err
		case len(ids) == 0 && !filter.given():
			return usageError("name the jobs to delete, or give a filter such as --user or --state")
		case len(ids) > 0 && (filter.given() || dryRun):
			return usageError("give either job IDs, or filters and --dry-run")
		case filter.given():
			jobs, _, err := collectJobs(ctx, c, withStates(request, true), 0)
			if err != nil {
				return err
			}
			if dryRun || len(jobs) == 0 {
				return a.printJobs(jobs, "no ended job matches")
			}
			for _, job := range jobs {
				ids = append(ids, job.GetId())
			}
		}
		return a.deleteJobs(ctx, c, ids)
	})
}

func (a *app) deleteJobs(ctx context.Context, c *client.Client, ids []string) error {
	results, err := c.Delete(ctx, &api.DeleteJobsRequest{Ids: ids})
	failures := []error{err}
	var deleted []*api.JobResult
	for _, result := range results {
		if err := client.ResultError(result); err != nil {
			failures = append(failures, err)
		} else {
			deleted = append(deleted, result)
		}
	}
	if len(deleted) > 0 && a.json {
		failures = append(failures, writeJSON(a.stdout, plainList(deleted)))
	} else if len(deleted) > 0 {
		failures = append(failures, a.result(nil, "deleted %s", describe.Plural(len(deleted), "job")))
	}
	return errors.Join(failures...)
}
