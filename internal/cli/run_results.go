package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/client/fetch"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/model/describe"
)

// resultsFolder is run's --to, or "" without it.
type resultsFolder string

func (f *resultsFolder) define(flags *pflag.FlagSet) {
	flags.StringVar((*string)(f), "to", "", "when the job has ended, fetch the files that it has left into `DIR`")
	refuseEmpty(flags, "to")
}

// prepare makes the folder before the job starts, so that a wrong path costs no work.
func (f resultsFolder) prepare(job *jobfile.Job) error {
	if f == "" {
		return nil
	}
	if job.Spec.GetCommand() == nil && len(job.Steps) == 0 {
		return usageError("--to fetches the files of a command, an array or a workflow; any other job writes its own to storage")
	}
	if err := os.MkdirAll(string(f), 0o777); err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	return nil
}

// checkCluster refuses, before the job runs, a cluster that would keep nothing to fetch.
func (f resultsFolder) checkCluster(ctx context.Context, c *client.Client) error {
	if f == "" {
		return nil
	}
	upgrade, err := c.UpgradeStatus(ctx)
	if err == nil && upgrade.GetClusterVersion() < 2 {
		return errors.New("--to needs cluster version 2, and the cluster is at 1; upgrade every member, then run `jobtracker cluster upgrade --finalize`")
	}
	return err
}

// takeResults fetches what an ended job has left, if there is a folder for that, and otherwise says in a line what there is.
func (a *app) takeResults(ctx context.Context, source fetch.Source, job *api.Job, to resultsFolder) error {
	if to == "" {
		if left := describe.Results(job.GetResults()); left != "" {
			a.notef("results: %s", joinPresent("; to fetch: ", left, fetchHint(job)))
		}
		return nil
	}
	if job.GetResults() == nil && job.GetState() != api.Job_SUCCEEDED {
		return nil
	}
	report, err := a.fetchResults(ctx, source, fetch.Request{Job: job.GetId(), Dir: string(to)})
	if report != nil {
		a.notef("%s", describeFetch(report))
	}
	return err
}

// takeLocalResults is takeResults for a job of the local runner.
func (a *app) takeLocalResults(ctx context.Context, job *api.Job, to resultsFolder) error {
	if to == "" || job.GetResults() == nil {
		return a.takeResults(ctx, nil, job, "")
	}
	kept, err := localrun.OpenKept(job.GetId())
	if err != nil {
		return fmt.Errorf("its files cannot be fetched: %s: %w", describe.Results(job.GetResults()), err)
	}
	defer kept.Close()
	return a.takeResults(ctx, kept, job, to)
}
