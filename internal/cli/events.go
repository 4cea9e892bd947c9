package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
)

func (a *app) eventsCommand() *cobra.Command {
	var (
		after, jobID  string
		all, noFollow bool
	)
	command := &cobra.Command{
		Use:   "events",
		Short: "Print job events as they happen",
		Long: `Print job events as they happen, in order, with no gap or repeat across a failover.
If events were missed because they are no longer kept, it says so and exits 1. With --json, each line is an object.`,
		Example: "  jobtracker events\n  jobtracker events --no-follow --job last\n  jobtracker events --after 1200 --json",
		Args:    arguments(0, 0),
	}
	flags := command.Flags()
	flags.BoolVar(&all, "all", false, "begin with the oldest event that is kept")
	flags.StringVar(&after, "after", "", "begin after this `CURSOR`: an event's number, or EPOCH:NUMBER")
	flags.BoolVar(&noFollow, "no-follow", false, "print the events so far, and stop")
	flags.StringVar(&jobID, "job", "", "only the events of this `JOB`")
	refuseEmpty(flags, "after", "job")
	command.MarkFlagsMutuallyExclusive("all", "after")
	completeFlag(command, "job", a.completeWith(recentJobIDs))
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) (err error) {
		request := &api.WatchEventsRequest{FromOldest: (all || noFollow) && after == ""}
		if request.After, err = parseCursor(after); err != nil {
			return err
		}
		if jobID != "" {
			job, err := c.Job(ctx, &api.GetJobRequest{Id: jobID})
			if err != nil {
				return err
			}
			jobID = job.GetId()
		}
		var last uint64
		if noFollow {
			status, err := c.Status(ctx, nil)
			last = status.GetCursor().GetSequence()
			if err != nil || last == request.GetAfter().GetSequence() {
				return err
			}
			if request.FromOldest && !isKept(ctx, c, status.GetCursor()) {
				a.notef("events 1 to %d are no longer kept", last)
				return nil
			}
		}
		fromOldest := request.FromOldest
		for event, err := range c.Watch(ctx, request) {
			// Ctrl-C is how following ends, but it cuts a list short.
			if ctx.Err() != nil && noFollow {
				return ctx.Err()
			} else if ctx.Err() != nil {
				return nil
			}
			if first := event.GetCursor().GetSequence(); fromOldest && first > 1 {
				a.notef("events 1 to %d are no longer kept", first-1)
			}
			fromOldest = false
			if err == nil && (jobID == "" || event.GetJobId() == jobID) {
				err = a.printEvent(event)
			}
			if err != nil || noFollow && event.GetCursor().GetSequence() >= last {
				return err
			}
		}
		return nil
	})
}

// isKept reports whether the event at a cursor can be had. After a restore the newest cannot, until something happens.
func isKept(ctx context.Context, c *client.Client, at *api.Cursor) bool {
	for _, err := range c.Watch(ctx, &api.WatchEventsRequest{After: &api.Cursor{Epoch: at.GetEpoch(), Sequence: at.GetSequence() - 1}}) {
		return !errors.Is(err, client.ErrEventGap)
	}
	return true
}

func parseCursor(text string) (*api.Cursor, error) {
	if text == "" {
		return nil, nil
	}
	epochText, sequenceText, found := strings.Cut(text, ":")
	if !found {
		epochText, sequenceText = "0", text
	}
	epoch, epochErr := strconv.ParseUint(epochText, 10, 64)
	sequence, sequenceErr := strconv.ParseUint(sequenceText, 10, 64)
	if epochErr != nil || sequenceErr != nil {
		return nil, usageError("--after: %q is not a cursor; give an event's number, or EPOCH:NUMBER", text)
	}
	return &api.Cursor{Epoch: epoch, Sequence: sequence}, nil
}

func (a *app) printEvent(event *api.Event) error {
	if a.json {
		return writeJSONLine(a.stdout, event)
	}
	state := stateCell(event.GetState().String())
	details := joinPresent(" ", "user="+event.GetUser(), "queue="+event.GetQueue(), unlessZero("held=%t", event.GetHeld()))
	if event.GetPriority() != api.Priority_NORMAL {
		details += " priority=" + event.GetPriority().String()
	}
	_, err := fmt.Fprintf(a.stdout, "%-6d %s  %-7s  %s  %s  %s\n",
		event.GetCursor().GetSequence(), event.GetTime().AsTime().Local().Format("2006-01-02 15:04:05.000"),
		strings.ToLower(strings.TrimPrefix(event.GetType().String(), "JOB_")), terminal.Line(event.GetJobId()),
		terminal.For(a.stdout).Paint(state.Colour, fmt.Sprintf("%-9s", state.Text)), terminal.Line(details+unlessZero(" name=%q", event.GetName())))
	return err
}
