package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/terminal"
)

// overview is one frame of top.
type overview struct {
	status *api.GetStatusResponse
	queues []*api.QueueStatus
	jobs   []*api.Job
	// more says that there are older jobs than these.
	more bool
	// trouble is why the rest is stale.
	trouble error
}

func (a *app) topCommand() *cobra.Command {
	interval := time.Second
	command := &cobra.Command{
		Use:     "top",
		Short:   "Watch the queues, nodes and jobs on one screen",
		Long:    "Watch the queues, nodes and jobs on one screen; q quits. If the output is no terminal, it is printed once.",
		Example: "  jobtracker top\n  jobtracker top --interval 5s",
		Args:    arguments(0, 0),
	}
	command.Flags().Var(durationValue(&interval), "interval", "the time between refreshes")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) (err error) {
		var view overview
		view.refresh(ctx, c)
		switch {
		case view.status == nil:
			return view.trouble
		case a.json:
			err = writeJSON(a.stdout, object{{"status", plain(view.status)}, {"queues", plainList(view.queues)}, {"jobs", plainList(view.jobs)}})
		case terminal.For(a.stdout).Live:
			return a.watchOverview(ctx, c, &view, max(interval, 100*time.Millisecond))
		default:
			_, err = io.WriteString(a.stdout, view.render(terminal.Screen{}))
		}
		if view.more {
			a.notef("older jobs are left out; 'jobtracker job list --all' lists every one")
		}
		return cmp.Or(err, view.trouble)
	}, quickAndQuiet)
}

func (o *overview) refresh(ctx context.Context, c *client.Client) {
	status, trouble := statusOrStale(ctx, c, false)
	o.trouble = trouble
	if status == nil {
		return
	}
	queues, queuesErr := c.Queues(ctx, &api.ListQueuesRequest{Stale: trouble != nil})
	jobs, more, jobsErr := currentJobs(ctx, c, &api.ListJobsRequest{Stale: trouble != nil})
	order := map[api.Job_State]int{api.Job_RUNNING: -2, api.Job_PREP: -1}
	slices.SortStableFunc(jobs, func(a, b *api.Job) int { return order[a.GetState()] - order[b.GetState()] })
	*o = overview{status, queues.GetQueues(), jobs, more, cmp.Or(trouble, queuesErr, jobsErr)}
}

// render fits the screen, if it has a size: queues and nodes get a quarter each, and jobs the rest.
func (o *overview) render(screen terminal.Screen) string {
	text := summaryTable(o.status, o.trouble != nil).Render(screen, screen.Width)
	if o.trouble != nil && screen.Live {
		text += screen.Paint(terminal.Red, terminal.Fit(terminal.Line(o.trouble.Error()), screen.Width)) + "\n"
	}
	add := func(table *terminal.Table, room int) {
		lines := slices.Collect(strings.Lines(table.Render(screen, screen.Width)))
		room = max(room, 3)
		if screen.Height > 0 && len(lines) > room {
			lines = append(lines[:room-1], screen.Paint(terminal.Dim, fmt.Sprintf("and %d more", len(lines)-room+1))+"\n")
		}
		text += "\n" + strings.Join(lines, "")
	}
	add(queueTable(o.queues, false), screen.Height/4)
	add(nodeTable(o.status.GetNodes()), screen.Height/4)
	add(jobTable(o.jobs), screen.Height-strings.Count(text, "\n")-2)
	return text
}

func (a *app) watchOverview(ctx context.Context, c *client.Client, view *overview, interval time.Duration) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	if keyboard, ok := a.stdin.(*os.File); ok {
		if saved, err := term.MakeRaw(int(keyboard.Fd())); err == nil {
			stopReading := loop.Start(ctx, func(ctx context.Context) {
				awaitQuitKey(ctx, keyboard)
				quit()
			})
			defer func() {
				stopReading()
				_ = term.Restore(int(keyboard.Fd()), saved) // it fails only if the terminal has gone
			}()
		}
	}
	const enterScreen, leaveScreen = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
	fmt.Fprint(a.stdout, enterScreen)
	defer fmt.Fprint(a.stdout, leaveScreen)
	for ctx.Err() == nil {
		frame := strings.ReplaceAll(view.render(terminal.For(a.stdout)), "\n", "\r\n\x1b[K")
		if _, err := fmt.Fprint(a.stdout, "\x1b[H\x1b[K", frame, "\x1b[J"); err != nil {
			return err
		}
		if loop.Sleep(ctx, interval) {
			view.refresh(ctx, c)
		}
	}
	return nil
}

// awaitQuitKey returns at q, Ctrl-C or Ctrl-D, or when ctx ends. It reads only what is there, since a read cannot be cancelled.
func awaitQuitKey(ctx context.Context, keyboard *os.File) {
	fd, keys := int(keyboard.Fd()), make([]byte, 64)
	for ctx.Err() == nil {
		var readable unix.FdSet
		readable.Set(fd)
		if ready, err := unix.Select(fd+1, &readable, nil, nil, new(unix.NsecToTimeval(int64(100*time.Millisecond)))); err != nil || ready == 0 {
			continue
		}
		if n, err := keyboard.Read(keys); err != nil || strings.ContainsAny(string(keys[:n]), "qQ\x03\x04") {
			return
		}
	}
}
