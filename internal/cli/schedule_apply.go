package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/schedulefile"
	"example.com/jobtracker/internal/model/calendar"
)

// What apply does to a schedule, beside the changes that the servers name.
const (
	changeDeleted = "DELETED"
	changeRefused = "REFUSED"
)

// appliedSchedule is a line of apply's report.
type appliedSchedule struct {
	name   string
	change string
	// schedule is nil if it was refused.
	schedule *api.Schedule
	refusal  error
}

func (a *app) scheduleApplyCommand() *cobra.Command {
	var (
		path          string
		dryRun, prune bool
	)
	command := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Make your schedules as a file says, and keep their records",
		Long: `Make your schedules as a file says. Those that exist keep their records, and stay paused if they are.
The servers check all of them first, and if they refuse any, nothing changes.

  schedules:
    nightly:
      cron: 30 2 * * *       # with tz, or else every; missed and overlap are optional
      file: flow.yaml        # a job file; set fills its parameters
    heartbeat:
      every: 5m
      job:                   # a job file's keys
        command: date`,
		Example: "  jobtracker schedule apply -f schedules.yaml --prune --dry-run\n  jobtracker schedule apply -f schedules.yaml",
		Args:    arguments(0, 0),
	}
	command.Flags().VarP((*fileValue)(&path), "file", "f", "the `FILE` of schedules, in YAML or JSON, or - for stdin")
	command.Flags().BoolVar(&prune, "prune", false, "also delete every schedule of yours that the file lacks, with its record")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "check the file and say what would change, but change nothing")
	a.connectionFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		if path == "" {
			return usageError("name the file of schedules with -f")
		}
		document, err := a.readFile(path)
		if err != nil {
			return err
		}
		schedules, err := schedulefile.Decode(document, filepath.Dir(path))
		if err != nil {
			return err
		}
		for _, s := range schedules {
			for _, warning := range s.Job.Warnings {
				a.notef("%s: %s", s.Spec.Name, warning)
			}
		}
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return a.applySchedules(command.Context(), c, schedules, dryRun, prune)
	}
	return command
}

func (a *app) applySchedules(ctx context.Context, c *client.Client, schedules []*schedulefile.Schedule, dryRun, prune bool) error {
	planned, err := a.putSchedules(ctx, c, schedules, nil)
	if err != nil {
		return err
	}
	if refusals := refusalsOf(planned); refusals != nil {
		if !dryRun {
			return fmt.Errorf("%w\nNothing has changed", refusals)
		}
		return errors.Join(refusals, a.printApplied(planned, true))
	}
	report := planned
	if !dryRun {
		report, err = a.putSchedules(ctx, c, schedules, planned)
	}
	// A schedule that was renamed must not lose its old self before the new one exists.
	if prune && err == nil && refusalsOf(report) == nil {
		var deleted []appliedSchedule
		deleted, err = a.pruneSchedules(ctx, c, report, dryRun)
		report = append(report, deleted...)
	}
	return errors.Join(a.printApplied(report, dryRun), refusalsOf(report), err)
}

// putSchedules is a dry run unless it is given the report of one. It carries on past refusals, and any other error
// comes with the report so far.
func (a *app) putSchedules(ctx context.Context, c *client.Client, schedules []*schedulefile.Schedule, planned []appliedSchedule) (report []appliedSchedule, err error) {
	dryRun, label, start := planned == nil, "applying", time.Now()
	if dryRun {
		label = "checking"
	}
	defer a.progress.Clear()
	for i, s := range schedules {
		if !dryRun && planned[i].change == api.PutScheduleResponse_UNCHANGED.String() {
			report = append(report, planned[i])
			continue
		}
		if time.Since(start) > terminal.QuietFor {
			a.progress.Show(terminal.Step{Label: label, Done: float64(i), Total: float64(len(schedules)), Detail: s.Spec.Name})
		}
		response, err := a.putSchedule(ctx, c, &api.PutScheduleRequest{Spec: s.Spec, Mode: api.PutScheduleRequest_APPLY, DryRun: dryRun}, s.Job)
		switch {
		case err == nil:
			report = append(report, appliedSchedule{name: s.Spec.Name, change: response.GetChange().String(), schedule: response.GetSchedule()})
		case ctx.Err() != nil || concernsEveryCall(err):
			return report, fmt.Errorf("stopped at %s: %w\nThe same command is safe to repeat", s.Spec.Name, err)
		default:
			report = append(report, appliedSchedule{name: s.Spec.Name, change: changeRefused, refusal: s.Place(err)})
		}
	}
	return report, nil
}

// concernsEveryCall tells trouble with the cluster or the token from a fault of one schedule.
func concernsEveryCall(err error) bool {
	general := []error{client.ErrTryAgain, client.ErrOutcomeUnknown, client.ErrUnauthenticated, client.ErrVersionMismatch}
	return slices.ContainsFunc(general, func(target error) bool { return errors.Is(err, target) })
}

func refusalsOf(report []appliedSchedule) error {
	refusals := make([]error, len(report))
	for i, applied := range report {
		refusals[i] = applied.refusal
	}
	return errors.Join(refusals...)
}

// pruneSchedules deletes only the schedules of the user who owns those that are kept, though an admin sees everyone's.
func (a *app) pruneSchedules(ctx context.Context, c *client.Client, kept []appliedSchedule, dryRun bool) (deleted []appliedSchedule, err error) {
	inFile := map[string]bool{}
	for _, applied := range kept {
		inFile[applied.name] = true
	}
	owned, err := collectSchedules(ctx, c, &api.ListSchedulesRequest{User: kept[0].schedule.GetUser()}, 0)
	if err != nil {
		return nil, err
	}
	defer a.progress.Clear()
	start := time.Now()
	for i, schedule := range owned {
		if time.Since(start) > terminal.QuietFor {
			a.progress.Show(terminal.Step{Label: "pruning", Done: float64(i), Total: float64(len(owned))})
		}
		if inFile[schedule.GetSpec().GetName()] {
			continue
		}
		if !dryRun {
			if err := c.DeleteSchedule(ctx, &api.DeleteScheduleRequest{Name: fullName(schedule)}); err != nil {
				return deleted, fmt.Errorf("delete %s: %w", fullName(schedule), err)
			}
		}
		deleted = append(deleted, appliedSchedule{name: schedule.GetSpec().GetName(), change: changeDeleted, schedule: schedule})
	}
	return deleted, nil
}

func (a *app) printApplied(report []appliedSchedule, dryRun bool) error {
	colours := map[string]terminal.Colour{"CREATED": terminal.Green, "CHANGED": terminal.Yellow, changeDeleted: terminal.Red, changeRefused: terminal.Red}
	table, rows := terminal.NewTable(), []object{}
	for _, applied := range report {
		var when, refusal string
		if applied.refusal != nil {
			refusal = applied.refusal.Error()
		} else {
			when = calendar.Describe(applied.schedule.GetSpec().GetTiming())
		}
		table.Row(terminal.Cell{Text: strings.ToLower(applied.change), Colour: colours[applied.change]}, applied.name, when)
		rows = append(rows, object{{"name", applied.name}, {"change", applied.change}, {"refusal", refusal}})
	}
	err := a.printTable(object{{"schedules", rows}, {"dry_run", dryRun}}, table)
	if dryRun && !a.json {
		a.notef("this was a dry run; nothing has changed")
	}
	return err
}
