package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/conffile"
	"example.com/jobtracker/internal/cli/jobfile"
)

// jobFlags is what submit and run are told of a job. buildJob turns it into a jobfile.Job, and submit hands that to the SDK.
type jobFlags struct {
	jobFile string
	options jobfile.Flags
	dryRun  bool
}

func (f *jobFlags) addDryRun(command *cobra.Command) {
	command.Flags().BoolVar(&f.dryRun, "dry-run", false, "check the job and show what would run, in which order; it needs no cluster")
}

func (a *app) addJobFlags(command *cobra.Command) *jobFlags {
	f, flags := &jobFlags{}, command.Flags()
	// The first word that is no flag begins the job's own command.
	flags.SetInterspersed(false)
	flags.VarP((*fileValue)(&f.jobFile), "job-file", "f", "read the job from a YAML or JSON `FILE`, or - for stdin; flags override it")
	f.options.Define(flags)
	command.MarkFlagsMutuallyExclusive("array", "array-file")
	completeFlag(command, "queue", a.completeWith(queueNames))
	completeFlag(command, "priority", completeWords(jobfile.Priorities...))
	for _, flag := range []string{"after", "after-failure", "after-any"} {
		completeFlag(command, flag, a.completeWith(recentJobIDs))
	}
	a.connectionFlags(flags)
	return f
}

// buildJob starts from the job file, if there is one. Flags override it, and argv overrides its command.
func (a *app) buildJob(command *cobra.Command, flags *jobFlags, argv []string) (*jobfile.Job, error) {
	job := jobfile.New()
	if flags.jobFile != "" {
		document, err := a.readFile(flags.jobFile)
		if err != nil {
			return nil, err
		}
		if job, err = jobfile.DecodeWith(document, filepath.Dir(flags.jobFile), flags.options.Params); err != nil {
			return nil, err
		}
	}
	if err := flags.options.Apply(job); err != nil {
		return nil, usageError("%w", err)
	}
	switch {
	case len(argv) > 0:
		if err := job.SetCommand(argv); err != nil {
			return nil, usageError("%w", err)
		}
	case flags.jobFile == "":
		return nil, usageError("no command is given; put one after --, as in '%s -- echo hello', or use -f job.yaml", command.CommandPath())
	case !job.HasWork():
		return nil, fmt.Errorf("%s has no command; add a line such as \"command: [echo, hello]\"", flags.jobFile)
	}
	if err := job.Complete(); conffile.IsPlaced(err) {
		return nil, err
	} else if err != nil {
		return nil, usageError("%w", err)
	}
	for _, warning := range job.Warnings {
		a.notef("%s", warning)
	}
	return job, nil
}

func (a *app) submitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "submit [flags] -- COMMAND...",
		Short: "Submit a job and print its ID",
		Long:  "Submit a job and print its ID, once a majority of servers have it on disk.\nNo shell runs the command; for a pipeline use sh -c '...'. A job file with steps is a workflow, which has one ID.",
		Example: `  jobtracker submit --name nightly --memory 4G --retries 2 --file etl.sh -- ./etl.sh
  jobtracker submit --array 1-1000%50 -- sh -c 'simulate --seed $JOBTRACKER_TASK_INDEX'
  jobtracker submit --after last --key report-2026-01-31 -- make report
  jobtracker submit -f job.yaml
  jobtracker submit -f flow.yaml --set DAY=2026-01-31 --dry-run`,
		SuggestFor: []string{"sbatch", "qsub"},
	}
	flags := a.addJobFlags(command)
	flags.addDryRun(command)
	stdin := command.Flags().BoolP("stdin", "i", false, "")
	command.Flags().Lookup("stdin").Hidden = true
	command.RunE = func(command *cobra.Command, args []string) error {
		if *stdin {
			return usageError("submit does not stay to pass on standard input; use 'jobtracker run -i', or ship the input with --file")
		}
		job, err := a.buildJob(command, flags, args)
		if err != nil {
			return err
		}
		if flags.dryRun {
			return a.printDryRun(job)
		}
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		response, err := a.submit(command.Context(), c, job)
		if err != nil {
			return err
		}
		return a.result(append(plain(response.GetJob()).(object), member{"duplicate", response.GetDuplicate()}), "%s", response.GetJob().GetId())
	}
	return command
}

// uploadsOf returns a job's files, which show their progress. It also gives its tasks this process's umask, unless the job names one.
func (a *app) uploadsOf(job *jobfile.Job) []client.File {
	job.Spec.Submitter = cmp.Or(job.Spec.Submitter, &api.Submitter{})
	if job.Spec.Submitter.Umask == nil {
		job.Spec.Submitter.Umask = new(umask.Current())
	}
	files, start := job.Uploads(), time.Now()
	for i, file := range files {
		files[i].Progress = func(sent, total int64) {
			if time.Since(start) > terminal.QuietFor {
				a.progress.Show(terminal.Step{Label: "uploading " + filepath.Base(file.Path), Done: float64(sent), Total: float64(total), Detail: units.Bytes(total), Rate: byteRate})
			}
		}
	}
	return files
}

// submit uploads a job's files and submits it.
func (a *app) submit(ctx context.Context, c *client.Client, job *jobfile.Job) (*api.SubmitJobResponse, error) {
	response, err := c.Submit(ctx, &api.SubmitJobRequest{Spec: job.Spec, Key: job.Key}, a.uploadsOf(job)...)
	a.progress.Clear()
	switch {
	case errors.Is(err, client.ErrOutcomeUnknown) && job.Key != "":
		return nil, fmt.Errorf("%w\nThe same command is safe to repeat, since it has a key", err)
	case errors.Is(err, client.ErrOutcomeUnknown):
		return nil, fmt.Errorf("%w\nLook for the job with 'jobtracker job list' before you submit it again; --key makes repeating safe", err)
	case err != nil:
		return nil, suggestQueue(ctx, c, job.Spec.GetQueue(), err)
	case response.GetDuplicate() && job.Key != "":
		a.notef("the key %q has a job already, which is %s", job.Key, response.GetJob().GetState())
	}
	return response, nil
}
