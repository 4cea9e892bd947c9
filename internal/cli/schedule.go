package cli

import (
	"context"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/describe"
)

// completedSchedules is one page, since a shell waits for the answer.
const completedSchedules = 1000

func (a *app) scheduleCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "schedule",
		Aliases: []string{"schedules"},
		Short:   "Run jobs and workflows by the clock",
		Long: `Run jobs and workflows by the clock. Each time of a schedule is a slot, which makes at most one job.
Every user has names of their own. An admin names another's schedule as USER/NAME.`,
		Example:    "  jobtracker schedule create nightly --cron '30 2 * * *' --tz Europe/Berlin -f flow.yaml\n  jobtracker schedule list\n  jobtracker schedule show nightly",
		SuggestFor: []string{"cron", "crontab"},
	}
	command.AddCommand(
		a.scheduleCreateCommand(), a.scheduleUpdateCommand(), a.scheduleApplyCommand(), a.scheduleListCommand(), a.scheduleShowCommand(), a.scheduleNextCommand(),
		a.schedulePauseCommand(), a.scheduleResumeCommand(), a.scheduleRunCommand(), a.scheduleBackfillCommand(), a.scheduleTransferCommand(), a.scheduleDeleteCommand(),
	)
	return command
}

// fullName is a schedule's name as an admin gives it. Its owner may too.
func fullName(schedule *api.Schedule) string {
	return schedule.GetUser() + "/" + schedule.GetSpec().GetName()
}

// collectSchedules returns up to limit schedules, or all if that is 0.
func collectSchedules(ctx context.Context, c *client.Client, request *api.ListSchedulesRequest, limit int) (schedules []*api.Schedule, err error) {
	request.PageSize = 1000
	for schedule, err := range c.Schedules(ctx, request) {
		if err != nil {
			return nil, err
		}
		schedules = append(schedules, schedule)
		if len(schedules) == limit {
			break
		}
	}
	return schedules, nil
}

// scheduleNames adds the user only if there are several, as an admin may see.
func scheduleNames(ctx context.Context, c *client.Client) ([]string, error) {
	schedules, err := collectSchedules(ctx, c, &api.ListSchedulesRequest{}, completedSchedules)
	words := make([]string, len(schedules))
	for i, schedule := range schedules {
		name := schedule.GetSpec().GetName()
		if schedules[0].GetUser() != schedules[len(schedules)-1].GetUser() {
			name = fullName(schedule)
		}
		words[i] = terminal.Line(name) + "\t" + terminal.Line(calendar.Describe(schedule.GetSpec().GetTiming()))
	}
	return words, err
}

func (a *app) completeSchedule() cobra.CompletionFunc {
	return completeEach(a.completeWith(scheduleNames))
}

// carryOn is a clause for the runs that a change leaves alone, or "" if there are none.
func carryOn(schedule *api.Schedule) string {
	switch runs := schedule.GetActiveRuns(); runs {
	case 0:
		return ""
	case 1:
		return "; its run " + schedule.GetActiveJobIds()[0] + " carries on"
	default:
		return "; its " + describe.Plural(runs, "run") + " carry on"
	}
}

func (a *app) schedulePauseCommand() *cobra.Command {
	var request api.PauseScheduleRequest
	command := &cobra.Command{
		Use:               "pause NAME",
		Short:             "Let no slot of a schedule start; runs that are under way carry on",
		Long:              "Let no slot of a schedule start; runs that are under way carry on.\nThe slots that wait, a backfill's too, go on record as paused, and so do those that pass meanwhile.",
		Example:           "  jobtracker schedule pause nightly --reason 'the database is being moved'",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSchedule(),
		SuggestFor:        []string{"suspend", "disable", "stop", "hold"},
	}
	command.Flags().StringVar(&request.Reason, "reason", "", "`TEXT` to keep in the record")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		request.Name = args[0]
		schedule, err := c.PauseSchedule(ctx, &request)
		if err != nil {
			return err
		}
		return a.result(schedule, "%s is paused%s", fullName(schedule), carryOn(schedule))
	})
}

func (a *app) scheduleResumeCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "resume NAME",
		Short:             "Let a schedule go on with its next slot",
		Long:              "Let a schedule go on with its next slot. Those that have passed run only if they are backfilled.\nThis also ends the warning about slots that it has missed.",
		Example:           "  jobtracker schedule resume nightly",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSchedule(),
		SuggestFor:        []string{"unpause", "enable", "release"},
	}, func(ctx context.Context, c *client.Client, args []string) error {
		schedule, err := c.ResumeSchedule(ctx, &api.ResumeScheduleRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return a.result(schedule, "%s is active%s", fullName(schedule), unlessZero("; its next slot is %s", nextSlot(schedule)))
	})
}

func (a *app) scheduleRunCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "run NAME",
		Short: "Make a schedule's job now, outside any slot, and print its ID",
		Long: `Make a schedule's job now, outside any slot, and print its ID. The schedule may be paused.
Unless it has --overlap allow, the job waits for the runs that are under way.`,
		Example:           "  jobtracker schedule run nightly\n  jobtracker job wait $(jobtracker schedule run nightly)",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSchedule(),
		SuggestFor:        []string{"trigger", "fire"},
	}, func(ctx context.Context, c *client.Client, args []string) error {
		job, err := c.RunSchedule(ctx, &api.RunScheduleRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return a.result(job, "%s", job.GetId())
	})
}

func (a *app) scheduleTransferCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:     "transfer USER/NAME NEWUSER",
		Aliases: []string{"hand-over"},
		Short:   "Hand a schedule to another user, as an admin",
		Long: `Hand a schedule to another user, as an admin, with its files, its secrets and its record.
It gets the groups of that user's newest token that may submit. If it was paused for want of a token, it resumes.`,
		Example:           "  jobtracker schedule transfer analyst/nightly etl",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSchedule(),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		schedule, err := c.TransferSchedule(ctx, &api.TransferScheduleRequest{Name: args[0], ToUser: args[1]})
		if err != nil {
			return err
		}
		return a.result(schedule, "%s is now %s, and is %s", args[0], fullName(schedule), scheduleState(schedule).Text)
	})
}

func (a *app) scheduleDeleteCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a schedule and its record; its jobs stay, and carry on",
		Example:           "  jobtracker schedule delete nightly",
		SuggestFor:        []string{"rm", "remove"},
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSchedule(),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		schedule, err := c.Schedule(ctx, &api.GetScheduleRequest{Name: args[0]})
		if err != nil {
			return err
		}
		if err := c.DeleteSchedule(ctx, &api.DeleteScheduleRequest{Name: fullName(schedule)}); err != nil {
			return err
		}
		return a.result(schedule, "deleted %s%s", fullName(schedule), carryOn(schedule))
	})
}
