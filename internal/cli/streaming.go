package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) streamingCommand() *cobra.Command {
	command := &cobra.Command{
		Use:                "streaming",
		Short:              "Run a Hadoop Streaming job, with Hadoop's own options",
		DisableFlagParsing: true,
		RunE: func(command *cobra.Command, args []string) error {
			args, err := takeOwnFlags(command.Flags(), args)
			if err != nil {
				return err
			}
			if help, _ := command.Flags().GetBool("help"); help {
				return command.Help()
			}
			return a.stream(command.Context(), "", args, terminal.For(a.stderr).Live)
		},
	}
	a.connectionFlags(command.Flags())
	command.SetHelpFunc(func(command *cobra.Command, _ []string) {
		_, connection := splitFlags(command)
		fmt.Fprintf(command.OutOrStdout(), "%s\nCommon flags:\n%s", streaming.Usage, connection.FlagUsages())
	})
	return command
}

// takeOwnFlags sets this program's flags, which have two hyphens, and returns the rest for Hadoop's parser.
func takeOwnFlags(flags *pflag.FlagSet, args []string) (rest []string, err error) {
	for i := 0; i < len(args); i++ {
		name, value, hasValue := strings.Cut(strings.TrimPrefix(args[i], "--"), "=")
		flag := flags.Lookup(name)
		switch {
		case flag == nil || !strings.HasPrefix(args[i], "--"):
			rest = append(rest, args[i])
			continue
		case hasValue:
		case flag.NoOptDefVal != "":
			value = flag.NoOptDefVal
		case i+1 < len(args):
			i++
			value = args[i]
		default:
			return nil, fmt.Errorf("--%s needs a value", name)
		}
		if err := flag.Value.Set(value); err != nil {
			return nil, fmt.Errorf("--%s: %w", name, explainValue(flag, value, err))
		}
	}
	return rest, nil
}

// streamingRun is one streaming job on its way, reported in Hadoop's words.
type streamingRun struct {
	*app
	command  *streaming.Command
	reporter *mapreduce.Reporter
	// bar replaces Hadoop's lines of progress.
	bar bool
}

func (a *app) stream(ctx context.Context, defaultFS string, args []string, bar bool) error {
	err := a.parseAndStream(ctx, defaultFS, args, bar)
	if exit := (*exitError)(nil); err == nil || errors.As(err, &exit) {
		return err
	}
	return withStatus(streaming.ExitStatus(err), err)
}

func (a *app) parseAndStream(ctx context.Context, defaultFS string, args []string, bar bool) error {
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	command, err := streaming.ParseOn(defaultFS, args, cwd)
	if err != nil {
		return err
	}
	if command.Help {
		_, err := io.WriteString(a.stdout, streaming.Usage)
		return err
	}
	r := &streamingRun{app: a, command: command, reporter: mapreduce.NewReporter(a.progress.Above()), bar: bar}
	for _, warning := range command.Warnings {
		r.reporter.Warn(warning)
	}
	if command.Verbose {
		for _, line := range command.ShownSettings() {
			r.reporter.Info(line)
		}
	}
	if err := streaming.Preflight(ctx, command.Job); err != nil {
		return err
	}
	if command.Local {
		return r.locally(ctx)
	}
	c, err := a.connect()
	if errors.Is(err, errNoServers) {
		r.reporter.Info(localNote)
		return r.locally(ctx)
	}
	if err != nil {
		return err
	}
	defer c.Close()
	return r.onCluster(ctx, c)
}

func (r *streamingRun) locally(ctx context.Context) error {
	if r.command.NotifyURL != "" {
		return withStatus(streaming.ExitInvalid, fmt.Errorf("%s needs a cluster, since the local runner calls no webhook", conf.NotifyURL))
	}
	if r.command.Background {
		r.reporter.Warn("-background needs a cluster; the local runner waits for the job")
	}
	ctx, stop := whileAttached(ctx)
	defer stop()
	job := &api.Job{Name: r.command.Job.Name, Kind: "streaming", State: api.Job_RUNNING, Stages: []*api.Stage{{Name: "reduce", Tasks: int64(r.command.Config.Reducers)}}}
	counters, err := localrun.Streaming(ctx, r.command.Job, func(event mapreduce.Event) {
		first := job.Id == ""
		job.Id, job.MapProgress, job.ReduceProgress = event.JobID, event.Map, event.Reduce
		if r.bar && !first && event.Failure == nil && event.Stderr == nil {
			r.showProgress(job)
		} else {
			r.reporter.Event(event)
		}
	})
	job.State, job.Stages, job.Counters = api.Job_SUCCEEDED, nil, counters
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return withStatus(streaming.ExitInterrupted, errors.New("interrupted; the job has been stopped"))
	case job.Id == "":
		return err
	default:
		job.State, job.Diagnostics = api.Job_FAILED, err.Error()
	}
	return r.finish(job)
}

func (r *streamingRun) onCluster(ctx context.Context, c *client.Client) error {
	source := r.command.Job
	for _, texts := range []map[string]string{source.Settings, source.Env} {
		for name, value := range texts {
			if !utf8.ValidString(name + value) {
				return withStatus(streaming.ExitInvalid, fmt.Errorf("%q or its value is not UTF-8, which a job on a cluster needs", name))
			}
		}
	}
	job := &jobfile.Job{Spec: &api.JobSpec{Name: source.Name}}
	job.AddStreaming(r.command)
	response, err := r.submit(ctx, c, job)
	if names := slices.Sorted(maps.Keys(source.Storage.Binding)); errors.Is(err, client.ErrVersionMismatch) && len(names) > 0 {
		err = fmt.Errorf("%w\nThe job cannot run without %s", err, strings.Join(names, ", "))
	}
	if err != nil && ctx.Err() == nil {
		return withStatus(streaming.ExitRefused, err)
	} else if err != nil {
		return err
	}
	id := response.GetJob().GetId()
	r.reporter.Submitted(id)
	if r.command.Background {
		return r.result(response.GetJob(), "%s", id)
	}
	var (
		failures = failureReporter{client: c, reporter: r.reporter, seen: map[string]bool{}}
		waitsFor string
	)
	ended, err := c.Wait(ctx, id, func(job *api.Job) {
		failures.update(ctx, job)
		if r.bar {
			r.showProgress(job)
			return
		}
		r.reporter.Progress(job.GetMapProgress(), job.GetReduceProgress())
		if info := jobInfo(job); job.GetState() == api.Job_PREP && info != waitsFor {
			waitsFor = info
			r.reporter.Info(info)
		}
	})
	if err != nil && ctx.Err() != nil {
		return withStatus(streaming.ExitInterrupted, r.leaveJob(ctx, c, id, err))
	} else if err != nil {
		return err
	}
	failures.update(ctx, ended)
	if !r.bar {
		r.reporter.Progress(ended.GetMapProgress(), ended.GetReduceProgress())
	}
	return r.finish(ended)
}

func (r *streamingRun) finish(job *api.Job) error {
	status := 0
	if job.GetState() == api.Job_SUCCEEDED {
		r.reporter.Succeeded(job.Counters, r.command.Config.Output.Dir.String())
	} else {
		diagnostics := job.GetDiagnostics()
		if job.GetFailure() != nil {
			diagnostics = joinPresent("\n", jobInfo(job), describeFailure(job.GetFailure()))
		}
		r.reporter.Failed(job.GetState().String(), diagnostics, job.Counters)
		status = streaming.ExitFailed
	}
	if r.json {
		if err := writeJSON(r.stdout, job); err != nil {
			return err
		}
	}
	return exitWith(status)
}

// failureReporter prints each failed attempt once.
type failureReporter struct {
	client   *client.Client
	reporter *mapreduce.Reporter
	seen     map[string]bool
	// spent is the number of attempts that neither ran nor had won, when tasks were last listed.
	spent int64
}

func (f *failureReporter) update(ctx context.Context, job *api.Job) {
	var spent int64
	for _, stage := range job.GetStages() {
		spent += stage.GetAttempts() - stage.GetRunning() - stage.GetSucceeded()
	}
	if spent == f.spent {
		return
	}
	for task, err := range f.client.Tasks(ctx, &api.ListTasksRequest{JobId: job.GetId(), WithFailures: true, PageSize: 1000}) {
		if err != nil {
			return // the next update tries again, and the job's own failure is printed regardless
		}
		for _, attempt := range task.GetAttempts() {
			if describe.OwnFailure(attempt.GetOutcome()) && !f.seen[attempt.GetId()] {
				f.seen[attempt.GetId()] = true
				f.reporter.AttemptFailed(attempt.GetId(), describe.End(attempt))
			}
		}
	}
	f.spent = spent
}
