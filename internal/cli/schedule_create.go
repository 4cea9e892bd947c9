package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/schedulefile"
	"example.com/jobtracker/internal/model/calendar"
)

// scheduleFlags is what create and update are told.
type scheduleFlags struct {
	request *api.PutScheduleRequest
	job     *jobFlags
}

// addScheduleFlags goes after the command's own flags. The command then takes NAME, and any words after --.
func (a *app) addScheduleFlags(command *cobra.Command, request *api.PutScheduleRequest) scheduleFlags {
	spec, flags := &api.ScheduleSpec{Timing: addTimingFlags(command)}, command.Flags()
	request.Spec = spec
	flags.Func("missed", "the `RULE` for which slots run after an outage: all, last (the default) or skip", func(text string) (err error) {
		spec.Missed, err = schedulefile.ParseMissed(text)
		return err
	})
	flags.Func("overlap", "the `RULE` for a slot that comes while a run is under way: allow, wait, skip (the default) or replace", func(text string) (err error) {
		spec.Overlap, err = schedulefile.ParseOverlap(text)
		return err
	})
	completeFlag(command, "missed", completeWords(schedulefile.MissedWords...))
	completeFlag(command, "overlap", completeWords(schedulefile.OverlapWords...))
	flags.BoolVar(&request.DryRun, "dry-run", false, "check the schedule and print its next times, but change nothing")
	job := a.addJobFlags(command)
	flags.SetInterspersed(true)
	// They stay defined, so that they are refused with a reason.
	for _, name := range []string{"key", "after", "after-failure", "after-any"} {
		flags.Lookup(name).Hidden = true
	}
	command.Args = func(command *cobra.Command, args []string) error {
		if dash := command.ArgsLenAtDash(); dash >= 0 {
			args = args[:dash]
		}
		if err := checkQuoted(spec.Timing, len(args)-1); err != nil {
			return err
		}
		switch {
		case len(args) == 0:
			return fmt.Errorf("the schedule needs a name; the form is: %s", command.UseLine())
		case len(args) > 1:
			return fmt.Errorf("unexpected argument %q after the name %q; the job's command goes after --", args[1], args[0])
		}
		return nil
	}
	return scheduleFlags{request, job}
}

func (a *app) scheduleCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create NAME (--cron LINE [--tz ZONE] | --every DURATION) [flags] (-- COMMAND... | -f FILE)",
		Short: "Make a schedule for a job or a workflow, and print its next times",
		Long: `Make a schedule for a job or a workflow, and print its next times. It takes the flags of 'submit'.
The servers keep its files, as they are now, and its secrets for as long as the schedule.
Each task finds its slot in JOBTRACKER_SCHEDULED_AT.`,
		Example: `  jobtracker schedule create nightly --cron '30 2 * * *' --tz Europe/Berlin -f flow.yaml
  jobtracker schedule create poll --every 5m --timeout 4m --file poll.sh -- ./poll.sh
  jobtracker schedule create hourly --cron @hourly --missed all --overlap wait -- sh -c 'load "$JOBTRACKER_SCHEDULED_AT"'`,
		SuggestFor: []string{"add", "new"},
	}
	request := &api.PutScheduleRequest{Mode: api.PutScheduleRequest_CREATE}
	flags := a.addScheduleFlags(command, request)
	command.Flags().BoolVar(&request.Paused, "paused", false, "start no slot until the schedule is resumed")
	command.RunE = func(command *cobra.Command, args []string) error {
		request.Spec.Name = args[0]
		if _, err := calendar.New(request.Spec.Timing); err != nil {
			return usageError("%w", err)
		}
		if len(args) == 1 && flags.job.jobFile == "" {
			return usageError("no job is given; end the line with its command, as in '-- echo hello', or use -f job.yaml")
		}
		job, err := a.buildJob(command, flags.job, args[1:])
		if err != nil {
			return err
		}
		if err := schedulefile.CheckJob(job); err != nil {
			return usageError("%w", err)
		}
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		response, err := a.putSchedule(command.Context(), c, request, job)
		switch {
		case errors.Is(err, client.ErrConflict):
			return fmt.Errorf("%w; 'jobtracker schedule update' changes it", err)
		case errors.Is(err, client.ErrOutcomeUnknown):
			return fmt.Errorf("%w\nThe same command is safe to repeat, since a name stands for one schedule", err)
		case err != nil:
			return err
		}
		return a.printPut(request, response)
	}
	return command
}

func (a *app) scheduleUpdateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "update NAME [flags] [-- COMMAND... | -f FILE]",
		Short: "Change a schedule's timing, rules or job, and keep its record",
		Long: `Change a schedule's timing, rules or job, and keep its record. Only its owner can, and it gets their present groups.
What is not given stays as it is, whatever the defaults below. Runs that are under way do not change.

-f replaces the whole job. Without it, a command or a job flag changes only that part: --file sends a file anew
or adds one, --env and --tag set one name, and --output and --constraint add to their lists.`,
		Example: `  jobtracker schedule update nightly --cron '0 3 * * *'
  jobtracker schedule update poll --memory 2G --file poll.sh
  jobtracker schedule update nightly -f flow.yaml`,
		ValidArgsFunction: a.completeSchedule(),
		SuggestFor:        []string{"edit", "change", "modify"},
	}
	request := &api.PutScheduleRequest{Mode: api.PutScheduleRequest_UPDATE}
	flags := a.addScheduleFlags(command, request)
	command.RunE = func(command *cobra.Command, args []string) error {
		if strings.Contains(args[0], "/") {
			return usageError("only its owner can change a schedule, and they give its name without the user; an admin can pause, transfer or delete it")
		}
		request.Spec.Name = args[0]
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		job, err := a.updatedJob(command, c, flags, args[1:])
		if err != nil {
			return err
		}
		if spec := request.Spec; job == nil && isUnset(spec.Timing) && spec.Missed == 0 && spec.Overlap == 0 {
			return usageError("nothing to change is given; add a flag such as --cron, a command after --, or -f FILE")
		}
		response, err := a.putSchedule(command.Context(), c, request, job)
		if err != nil {
			return err
		}
		return a.printPut(request, response)
	}
	return command
}

// updatedJob returns nil if the job is to stay as it is.
func (a *app) updatedJob(command *cobra.Command, c *client.Client, flags scheduleFlags, argv []string) (job *jobfile.Job, err error) {
	switch {
	case flags.job.jobFile != "":
		job, err = a.buildJob(command, flags.job, argv)
	case flags.job.options.Given() || len(argv) > 0:
		job, err = amendStoredJob(command.Context(), c, flags, argv)
	default:
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if err := schedulefile.CheckJob(job); err != nil {
		return nil, usageError("%w", err)
	}
	return job, nil
}

// amendStoredJob needs the job's secrets, since the servers take a job only whole.
func amendStoredJob(ctx context.Context, c *client.Client, flags scheduleFlags, argv []string) (*jobfile.Job, error) {
	stored, err := c.Schedule(ctx, &api.GetScheduleRequest{Name: flags.request.Spec.Name, WithSecrets: true})
	if errors.Is(err, client.ErrDenied) {
		return nil, fmt.Errorf("only its owner can change a schedule's job: %w", err)
	} else if err != nil {
		return nil, err
	}
	flags.request.ReplacesUpdateTime = stored.GetUpdateTime()
	job := jobfile.FromSpec(stored.GetSpec().GetJob())
	if len(argv) > 0 {
		if job.Spec.GetCommand() == nil {
			return nil, usageError("the schedule's job is of the kind %q, which has no one command to change; replace it with -f FILE", stored.GetKind())
		}
		job.Spec.GetCommand().Argv = argv
	}
	if err := flags.job.options.Apply(job); err != nil {
		return nil, usageError("%w", err)
	}
	if err := job.Complete(); err != nil {
		return nil, usageError("%w", err)
	}
	return job, nil
}

// putSchedule uploads the files of a job, which may be nil, and sends the request with it.
func (a *app) putSchedule(ctx context.Context, c *client.Client, request *api.PutScheduleRequest, job *jobfile.Job) (*api.PutScheduleResponse, error) {
	var files []client.File
	if job != nil {
		files, request.Spec.Job = a.uploadsOf(job), job.Spec
	}
	response, err := c.PutSchedule(ctx, request, files...)
	return response, suggestQueue(ctx, c, request.Spec.Job.GetQueue(), err)
}

func (a *app) printPut(request *api.PutScheduleRequest, response *api.PutScheduleResponse) error {
	a.progress.Clear()
	schedule := response.GetSchedule()
	if a.json {
		return writeJSON(a.stdout, append(plain(schedule).(object), member{"change", response.GetChange().String()}, member{"dry_run", request.DryRun}))
	}
	change, timing := strings.ToLower(response.GetChange().String()), schedule.GetSpec().GetTiming()
	if request.DryRun {
		change = "would be " + change
	}
	lines := []string{fmt.Sprintf("%s %s: %s", schedule.GetSpec().GetName(), change, calendar.Describe(timing))}
	zone := zoneOf(timing)
	switch {
	case schedule.GetPause() != nil:
		lines = append(lines, fmt.Sprintf("It is paused, and starts no slot before 'jobtracker schedule resume %s'.", schedule.GetSpec().GetName()))
	case timing.GetTimeZone() == "UTC" && request.Spec.Timing.TimeZone == "":
		lines = append(lines, "Its next times, in UTC (--tz chooses another zone):")
	default:
		lines = append(lines, fmt.Sprintf("Its next times, in %s:", zone))
	}
	for _, slot := range schedule.GetNextTimes() {
		lines = append(lines, "  "+comingSlot(slot, zone))
	}
	_, err := fmt.Fprintln(a.stdout, terminal.Lines(strings.Join(lines, "\n")))
	return err
}
