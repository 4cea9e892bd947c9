package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) benchCommand() *cobra.Command {
	plan := bench.Plan{Limit: 30 * time.Second}
	var dryRun bool
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure how fast this cluster accepts and runs jobs",
		Long: `Measure how fast this cluster accepts and runs jobs, as seen from this machine.

It first says what load it will cause; --dry-run stops there. Its jobs are named
bench-SOMETHING, and it kills those that are unfinished, after Ctrl-C too.
It stops no server and changes no setting.`,
		Example: `  jobtracker bench --dry-run
  jobtracker bench --queue scratch --jobs 20000 --clients 256
  jobtracker bench --tasks 0 --json      # submissions only`,
		Args: arguments(0, 0),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&plan.Queue, "queue", "default", "the `QUEUE` for its jobs")
	flags.IntVar(&plan.Jobs, "jobs", 2000, "the `COUNT` of jobs to submit one to a request, and again in batches")
	flags.IntVar(&plan.Clients, "clients", 64, "the `COUNT` of requests at once")
	flags.IntVar(&plan.Tasks, "tasks", 500, "the `COUNT` of no-op tasks to run as an array; with 0 nothing runs")
	flags.IntVar(&plan.Parallel, "parallel", 16, "the `COUNT` of those tasks that may run at once")
	flags.Var(durationValue(&plan.Limit), "timeout", "the longest that each measure may take")
	flags.BoolVar(&dryRun, "dry-run", false, "say what load it would cause, and cause none")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := plan.Check(); err != nil {
			return usageError("%w", err)
		}
		load := plan.Describe()
		if dryRun {
			return a.printLoad(load)
		}
		for _, line := range load {
			a.notef("%s", line)
		}
		report, err := bench.Run(ctx, c, plan, func(step string, done, total int) {
			a.progress.Show(terminal.Step{Label: step, Done: float64(done), Total: float64(total)})
		})
		a.progress.Clear()
		if len(report.Results) > 0 {
			err = errors.Join(err, a.printBench(report))
		}
		return suggestQueue(ctx, c, plan.Queue, err)
	})
}

func (a *app) printLoad(load []string) error {
	if a.json {
		return writeJSON(a.stdout, object{{"load", load}})
	}
	_, err := fmt.Fprintln(a.stdout, strings.Join(load, "\n"))
	return err
}

func (a *app) printBench(report bench.Report) error {
	table := terminal.NewTable("MEASURE", "RESULT", "NOTE")
	for _, result := range report.Results {
		value, note := result.Value, ""
		if value == nil {
			table.Row(result.Title, terminal.Cell{Text: "skipped", Colour: terminal.Yellow}, result.Skipped)
			continue
		}
		if value.Samples > 1 {
			note = fmt.Sprintf("median of %d, from %s to %s", value.Samples, bench.Figure(value.Min), bench.Figure(value.Max))
		}
		table.Row(result.Title, bench.Figure(value.Median)+" "+result.Unit, note)
	}
	if !a.json {
		defer a.notef("killed %s, named %s", describe.Plural(report.Killed, "unfinished job"), report.JobName)
	}
	return a.printTable(report, table)
}
