//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
)

const (
	makers = 32
	// timeToMake is more than making one schedule takes, even on a busy machine.
	timeToMake = 4 * time.Millisecond
	// quietAfter lets the leader finish what a new cluster, or new schedules, gave it to do.
	quietAfter = 5 * time.Second
)

// makeSchedules makes some that are all due once a day, in the minute of a time.
func (c *cluster) makeSchedules(ctx context.Context, schedules int, due time.Time, held bool) error {
	timing := &api.Timing{Cron: fmt.Sprintf("%d %d * * *", due.UTC().Minute(), due.UTC().Hour())}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(makers)
	began := time.Now()
	for i := range schedules {
		calls.Go(func() error {
			job := command("true")
			job.Hold = held
			_, err := c.sdk.PutSchedule(ctx, &api.PutScheduleRequest{Spec: &api.ScheduleSpec{Name: fmt.Sprint("daily-", i), Timing: timing, Job: job}})
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	if time.Now().After(due) {
		return fmt.Errorf("making the schedules took %.0f s, past the minute in which they are due; is the machine busy?", time.Since(began).Seconds())
	}
	fmt.Printf("  %-18s in %.1f s, by %d callers\n", "schedules made", time.Since(began).Seconds(), makers)
	return nil
}

// leader describes the server that leads.
func (c *cluster) leader(ctx context.Context) (*api.Server, error) {
	status, err := c.sdk.Status(ctx, nil)
	for _, server := range status.GetServers() {
		if server.GetName() == status.GetLeader() {
			return server, nil
		}
	}
	return nil, errors.Join(errors.New("no server leads"), err)
}

func (b *benchmark) fireHeld(ctx context.Context, c *cluster) error {
	fmt.Printf("\n%s schedules that are due in the same minute, whose jobs are held\n", count(b.schedules))
	return b.fire(ctx, c, true)
}

func (b *benchmark) fireAndRun(ctx context.Context, c *cluster) error {
	fmt.Printf("\n%s schedules that are due in the same minute, whose jobs each run `true`\n", count(b.schedules))
	return b.fire(ctx, c, false)
}

func (b *benchmark) fire(ctx context.Context, c *cluster, held bool) error {
	due := time.Now().Add(quietAfter + time.Duration(b.schedules)*timeToMake).Truncate(time.Minute).Add(time.Minute)
	before, err := c.leader(ctx)
	if err != nil {
		return err
	}
	if err := c.makeSchedules(ctx, b.schedules, due, held); err != nil {
		return err
	}
	fmt.Printf("  %-18s in %.0f s\n", "due", time.Until(due).Seconds())
	heard, err := c.watchJobs(ctx, b.schedules, !held)
	if err != nil {
		return err
	}
	after, err := c.leader(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("  %-18s the first %.2f s into the minute, and the last %.2f s, as a listener heard\n", "jobs made", heard.firstMade.Sub(due).Seconds(), heard.lastMade.Sub(due).Seconds())
	if !held {
		fmt.Printf("  %-18s the last %.1f s after the minute began\n", "jobs succeeded", heard.lastEnded.Sub(due).Seconds())
	}
	fmt.Printf("  %-18s %d before and %d after\n", "Raft's term", before.GetTerm(), after.GetTerm())
	var made []*api.ScheduledBy
	for job, err := range c.sdk.Jobs(ctx, &api.ListJobsRequest{PageSize: 1000}) {
		if err != nil {
			return err
		}
		made = append(made, job.GetScheduledBy())
	}
	return checkRuns(made, b.schedules, due)
}

// firing is when a listener heard of the schedules' jobs.
type firing struct{ firstMade, lastMade, lastEnded time.Time }

// watchJobs returns once so many have been made and, if they run, have succeeded.
func (c *cluster) watchJobs(ctx context.Context, jobs int, run bool) (heard firing, _ error) {
	var made, succeeded int
	for event, err := range c.sdk.Watch(ctx, &api.WatchEventsRequest{FromOldest: true}) {
		switch {
		case err != nil:
			return heard, fmt.Errorf("after %d jobs were made and %d succeeded: %w", made, succeeded, err)
		case event.GetType() == api.Event_JOB_ADDED:
			made, heard.lastMade = made+1, time.Now()
			if made == 1 {
				heard.firstMade = heard.lastMade
			}
		case event.GetState() == api.Job_SUCCEEDED:
			succeeded, heard.lastEnded = succeeded+1, time.Now()
		case event.GetState().Ended():
			return heard, fmt.Errorf("%s ended as %s", event.GetJobId(), event.GetState())
		}
		if made >= jobs && (!run || succeeded >= jobs) {
			break
		}
	}
	return heard, ctx.Err()
}

// checkRuns wants one job of each schedule, for the slot that was due.
func checkRuns(made []*api.ScheduledBy, schedules int, due time.Time) error {
	seen, slot := map[string]bool{}, due.UTC().Format(time.RFC3339)
	for _, by := range made {
		if seen[by.GetSchedule()] || by.GetScheduledAt() != slot {
			return fmt.Errorf("schedule %q made a job for %q, which is its second or is not for %s", by.GetSchedule(), by.GetScheduledAt(), slot)
		}
		seen[by.GetSchedule()] = true
	}
	if len(seen) != schedules {
		return fmt.Errorf("%d schedules of %d made a job", len(seen), schedules)
	}
	return nil
}

// idle watches one cluster twice: with no schedules, and then with many that are due in twelve hours.
func (b *benchmark) idle(ctx context.Context, c *cluster) error {
	fmt.Printf("\nAn idle leader, for %v\n", b.idleFor)
	if err := b.watchIdle(ctx, c, "no schedules"); err != nil {
		return err
	}
	if err := c.makeSchedules(ctx, b.schedules, time.Now().Add(12*time.Hour), false); err != nil {
		return err
	}
	return b.watchIdle(ctx, c, count(b.schedules)+" schedules")
}

func (b *benchmark) watchIdle(ctx context.Context, c *cluster, label string) error {
	loop.Sleep(ctx, quietAfter)
	before, err := c.leader(ctx)
	if err != nil {
		return err
	}
	// Between the two calls, which cost the leader something too.
	used, err := cpuOver(ctx, c.Member(before.GetName()).PID(), b.idleFor)
	if err != nil {
		return err
	}
	after, err := c.leader(ctx)
	if err != nil {
		return err
	} else if after.GetTerm() != before.GetTerm() {
		return errors.New("there was an election meanwhile")
	}
	fmt.Printf("  %-18s %d log entries; %d ms of CPU, %.1f%% of a core\n", label, after.GetAppliedIndex()-before.GetAppliedIndex(), used.Milliseconds(), 100*used.Seconds()/b.idleFor.Seconds())
	return nil
}

// cpuOver waits, and returns the CPU time that a process has used meanwhile. The kernel counts it in steps of 10 ms.
func cpuOver(ctx context.Context, pid int, span time.Duration) (time.Duration, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	before, beforeErr := process.Stat()
	loop.Sleep(ctx, span)
	after, err := process.Stat()
	used := time.Duration((after.CPUTime() - before.CPUTime()) * float64(time.Second))
	return used.Round(time.Millisecond), errors.Join(beforeErr, err)
}
