package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) scheduleBackfillCommand() *cobra.Command {
	var (
		request  api.BackfillScheduleRequest
		from, to string
	)
	command := &cobra.Command{
		Use:   "backfill NAME --from TIME [--to TIME]",
		Short: "Run the slots of a past range that made no job, a few at a time",
		Long: `Run the slots of a past range that made no job, the oldest first and a few at a time. The range includes
both its ends, and may begin before the schedule was made. The servers carry on after the command has returned;
'schedule show' follows them, and 'schedule pause' stops them.

A TIME is an age such as 7d, a month, a date, or a date and time. It is in the schedule's zone unless it names an offset.`,
		Example: `  jobtracker schedule backfill nightly --from 2026-01-01 --to 2026-01-31 --dry-run
  jobtracker schedule backfill nightly --from 7d --parallel 2`,
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSchedule(),
		SuggestFor:        []string{"catchup", "catch-up"},
	}
	flags := command.Flags()
	flags.StringVar(&from, "from", "", "the `TIME` at which the range begins")
	flags.StringVar(&to, "to", "", "the `TIME` at which it ends, with all of a date or a month (default now)")
	flags.Int32Var(&request.Parallel, "parallel", 0, "run `N` slots at a time (default 4 with --overlap allow, and otherwise 1)")
	flags.BoolVar(&request.DryRun, "dry-run", false, "list the slots, and run none")
	refuseEmpty(flags, "from", "to")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if from == "" {
			return usageError("say where the range begins, as in --from 2026-01-31 or --from 7d; 'jobtracker schedule show %s' lists the slots that made no job", args[0])
		} else if flags.Changed("parallel") && request.Parallel < 1 {
			return usageError("--parallel must be more than 0")
		}
		schedule, err := c.Schedule(ctx, &api.GetScheduleRequest{Name: args[0]})
		if err != nil {
			return err
		}
		zone := zoneOf(schedule.GetSpec().GetTiming())
		request.Name = fullName(schedule)
		if err := setRange(&request, from, to, zone); err != nil {
			return err
		}
		response, err := c.BackfillSchedule(ctx, &request)
		if err != nil {
			return err
		}
		return a.printBackfill(&request, response, zone)
	})
}

// setRange leaves an end that was not typed to the leader's clock.
func setRange(request *api.BackfillScheduleRequest, from, to string, zone *time.Location) error {
	first, _, err := parseTimeFlag("from", from, zone)
	request.FromTime = timestamppb.New(first)
	if err != nil || to == "" {
		return err
	}
	_, last, err := parseTimeFlag("to", to, zone)
	request.ToTime = timestamppb.New(last)
	return err
}

func (a *app) printBackfill(request *api.BackfillScheduleRequest, response *api.BackfillScheduleResponse, zone *time.Location) error {
	value := append(plain(response).(object), member{"dry_run", request.DryRun})
	if response.GetCount() == 0 {
		return a.result(value, "%s has no slot to backfill: any in that range have made their jobs, or wait to", request.Name)
	}
	verb := "will run"
	if request.DryRun {
		verb = "would run"
	}
	err := a.result(value, "%s of %s %s, %d at a time:", describe.Plural(response.GetCount(), "slot"), request.Name, verb, response.GetParallel())
	if err != nil || a.json {
		return err
	}
	table := terminal.NewTable()
	for _, slots := range response.GetSlots() {
		text := "  " + slotTime(slots.GetFirstTime(), zone)
		if slots.GetCount() > 1 {
			text += fmt.Sprintf(" through %s (%d slots)", slotTime(slots.GetLastTime(), zone), slots.GetCount())
		}
		table.Row(text)
	}
	return table.Print(a.stdout)
}
