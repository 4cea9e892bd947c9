package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/schedulefile"
	"example.com/jobtracker/internal/model/calendar"
)

// maxNextTimes is a week of a line that matches every minute.
const maxNextTimes = 10_080

// addTimingFlags returns the timing that the flags fill in.
func addTimingFlags(command *cobra.Command) *api.Timing {
	timing, flags := &api.Timing{}, command.Flags()
	flags.StringVar(&timing.Cron, "cron", "", "a cron `LINE` in quotes: minute, hour, day of the month, month and weekday; or a name such as @daily")
	flags.StringVar(&timing.TimeZone, "tz", "", "the time `ZONE` of the cron line, such as Europe/Berlin (default UTC)")
	flags.Func("every", "a `DURATION` from 1s up, in place of a cron line; the slots are its multiples since 1970", func(text string) (err error) {
		timing.Every, err = schedulefile.ParseEvery(text)
		return err
	})
	refuseEmpty(flags, "cron", "tz")
	completeFlag(command, "cron", completeWords("@hourly", "@daily", "@weekly", "@monthly", "@yearly"))
	completeFlag(command, "tz", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return calendar.Zones(), cobra.ShellCompDirectiveNoFileComp
	})
	return timing
}

func isUnset(timing *api.Timing) bool { return proto.Size(timing) == 0 }

// checkQuoted finds a cron line of which the flag got only the first word, while the others became arguments.
func checkQuoted(timing *api.Timing, strayArguments int) error {
	if strayArguments > 0 && len(strings.Fields(timing.Cron)) == 1 && !strings.HasPrefix(timing.Cron, "@") {
		return fmt.Errorf("--cron got only %.60q, since the shell has split the line and put file names for each *; put it in quotes, as in --cron '30 2 * * *'", timing.Cron)
	}
	return nil
}

// zoneOf is UTC for an interval, and for a zone that only a newer release knows.
func zoneOf(timing *api.Timing) *time.Location {
	if zone, err := calendar.Zone(timing.GetTimeZone()); err == nil {
		return zone
	}
	return time.UTC
}

// slotTime writes a slot as its tasks see it, and as backfill takes it.
func slotTime(slot *timestamppb.Timestamp, zone *time.Location) string {
	return slot.AsTime().In(zone).Format(time.RFC3339)
}

// comingSlot also gives the weekday and the wait, which show a wrong line or zone at a glance.
func comingSlot(slot *timestamppb.Timestamp, zone *time.Location) string {
	wait := max(time.Until(slot.AsTime()).Round(time.Second), time.Second)
	return fmt.Sprintf("%s (%s, in %s)", slotTime(slot, zone), slot.AsTime().In(zone).Format("Mon"), units.Duration(wait))
}

// nextSlot is "" while a schedule is paused.
func nextSlot(schedule *api.Schedule) string {
	if len(schedule.GetNextTimes()) == 0 {
		return ""
	}
	return comingSlot(schedule.GetNextTimes()[0], zoneOf(schedule.GetSpec().GetTiming()))
}

// parseTimeFlag returns the first and the last second of what was typed, which differ for a date or a month.
func parseTimeFlag(flag, text string, zone *time.Location) (first, last time.Time, err error) {
	now := time.Now()
	if text == "now" {
		return now, now, nil
	}
	first, end, err := units.ParseMomentIn(text, now, zone)
	if err != nil {
		return first, last, usageError("--%s: %w", flag, err)
	}
	if end.After(first) {
		return first, end.Add(-time.Second), nil
	}
	return first, first, nil
}

func (a *app) scheduleNextCommand() *cobra.Command {
	var (
		from  string
		count int
	)
	command := &cobra.Command{
		Use:   "next (--cron LINE [--tz ZONE] | --every DURATION | NAME)",
		Short: "Print the next times of a cron line, an interval or a schedule",
		Long: `Print the next times of a cron line, an interval or a schedule: one RFC 3339 time a line, with the zone's offset.
Only a schedule's NAME needs a cluster.`,
		Example: `  jobtracker schedule next --cron '30 2 * * mon-fri' --tz Europe/Berlin
  jobtracker schedule next --cron '30 2 * * *' --tz America/New_York --from 2026-03-07 --count 3
  jobtracker schedule next nightly`,
		ValidArgsFunction: a.completeSchedule(),
	}
	given := addTimingFlags(command)
	command.Flags().StringVar(&from, "from", "now", "give the times after this `TIME`, which is in the line's zone unless it names an offset")
	command.Flags().IntVarP(&count, "count", "n", 5, "print `N` times")
	a.connectionFlags(command.Flags())
	command.Args = func(command *cobra.Command, args []string) error {
		if err := checkQuoted(given, len(args)); err != nil {
			return err
		}
		return arguments(0, 1)(command, args)
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if count < 1 || count > maxNextTimes {
			return usageError("--count is from 1 to %d, not %d", maxNextTimes, count)
		}
		times, err := a.chooseCalendar(command.Context(), given, args)
		if err != nil {
			return err
		}
		after, _, err := parseTimeFlag("from", from, zoneOf(times.Timing))
		if err != nil {
			return err
		}
		return a.printTimes(times, after, count)
	}
	return command
}

// chooseCalendar returns that of the flags, or else that of the schedule named.
func (a *app) chooseCalendar(ctx context.Context, given *api.Timing, names []string) (*calendar.Calendar, error) {
	if len(names) == 0 {
		times, err := calendar.New(given)
		if err != nil {
			return nil, usageError("%w", err)
		}
		return times, nil
	}
	if !isUnset(given) {
		return nil, usageError("give either a schedule's name, or --cron, --tz and --every")
	}
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	schedule, err := c.Schedule(ctx, &api.GetScheduleRequest{Name: names[0]})
	if err != nil {
		return nil, err
	}
	if schedule.GetPause() != nil && !a.json {
		a.notef("%s is paused, so none of these runs until it is resumed", fullName(schedule))
	}
	return calendar.New(schedule.GetSpec().GetTiming())
}

func (a *app) printTimes(times *calendar.Calendar, after time.Time, count int) error {
	var lines []string
	for slot := range times.Upcoming(after.Unix(), count) {
		// RFC 3339 has four digits for a year, and none for the seconds that old offsets have.
		if year := times.Time(slot).Year(); year < 1970 || year > 9999 {
			return usageError("the times would reach the year %d, and must lie from 1970 to 9999; change --from or --count", year)
		}
		lines = append(lines, times.Format(slot))
	}
	if a.json {
		return writeJSON(a.stdout, lines)
	}
	_, err := fmt.Fprintln(a.stdout, strings.Join(lines, "\n"))
	return err
}
