package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) jobDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete [JOB...]",
		Short: "Delete ended jobs, by ID or by filter, to free their records and files",
		Long: `Delete the jobs named, or all ended jobs that match every filter, before their time.
Their logs and results go with them, and so do the files that a failed or killed job keeps for a retry.
Until then, all of those count against their user's share.`,
		Example:           "  jobtracker job delete 42 43\n  jobtracker job delete --user etl --state killed --dry-run",
		ValidArgsFunction: a.completeWith(recentJobIDs),
		SuggestFor:        []string{"rm", "remove", "purge"},
	}
	filter := a.addJobFilter(command)
	command.Flags().BoolVar(&filter.dryRun, "dry-run", false, "list the jobs that match, and delete none")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, ids []string) error {
		ids, err := a.chooseJobs(ctx, c, ids, filter, endedJobs, "name the jobs to delete, or give a filter such as --user or --state")
		if len(ids) == 0 {
			return err
		}
		results, err := c.Delete(ctx, &api.DeleteJobsRequest{Ids: ids})
		deleted, refusals := splitResults(results)
		if len(deleted) == 0 {
			return errors.Join(err, refusals)
		}
		return errors.Join(err, refusals, a.result(plainList(deleted), "deleted %s", describe.Plural(len(deleted), "job")))
	})
}

// chooseJobs returns the IDs that were typed, or else those of the jobs that match the filter.
// It returns none after an error, and when it has printed a dry run or that nothing matches.
func (a *app) chooseJobs(ctx context.Context, c *client.Client, ids []string, filter *jobFilter, among jobSet, ifNeither string) ([]string, error) {
	request, err := filter.request()
	switch filtered := filter.all || filter.given(); {
	case err != nil:
		return nil, err
	case len(ids) == 0 && !filtered:
		return nil, usageError("%s", ifNeither)
	case len(ids) > 0 && (filtered || filter.dryRun):
		return nil, usageError("give either job IDs, or filters and --dry-run")
	case !filtered:
		return ids, nil
	}
	jobs, _, err := collectJobs(ctx, c, among.narrow(request), 0)
	if err != nil {
		return nil, err
	}
	if among == endedJobs { // A step is deleted only with its workflow.
		jobs = slices.DeleteFunc(jobs, func(job *api.Job) bool { return job.GetStep() != "" })
	}
	if filter.dryRun || len(jobs) == 0 {
		return nil, a.printJobs(jobs, "no "+string(among)+" job matches")
	}
	return idsOf(jobs), nil
}

func splitResults(results []*api.JobResult) (accepted []*api.JobResult, _ error) {
	var refusals []error
	for _, result := range results {
		if err := client.ResultError(result); err != nil {
			refusals = append(refusals, err)
		} else {
			accepted = append(accepted, result)
		}
	}
	return accepted, errors.Join(refusals...)
}

func idsOf[T interface{ GetId() string }](jobs []T) (ids []string) {
	for _, job := range jobs {
		ids = append(ids, job.GetId())
	}
	return ids
}

func (a *app) jobKillCommand() *cobra.Command {
	var reason string
	var noWait bool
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
	command.Flags().BoolVar(&filter.all, "all", false, "every unfinished job, of every user")
	command.Flags().StringVar(&reason, "reason", "", "`TEXT` to keep with the jobs")
	command.Flags().BoolVar(&filter.dryRun, "dry-run", false, "list the jobs that match, and kill none")
	command.Flags().BoolVar(&noWait, "no-wait", false, "return once the kill is decided")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, ids []string) error {
		ids, err := a.chooseJobs(ctx, c, ids, filter, unfinishedJobs, "name the jobs to kill, or give a filter such as --user or --queue")
		if len(ids) == 0 {
			return err
		}
		results, err := c.Kill(ctx, &api.KillJobsRequest{Ids: ids, Reason: reason})
		if err != nil {
			return err
		}
		killed, refusals := splitResults(results)
		if noWait {
			_, err = a.forEachJob(idsOf(killed), func(id string) (*api.Job, error) { return c.Job(ctx, &api.GetJobRequest{Id: id}) }, describeOutcome)
		} else {
			_, err = a.waitForAll(ctx, c, idsOf(killed), 0)
		}
		return errors.Join(refusals, err)
	})
}
