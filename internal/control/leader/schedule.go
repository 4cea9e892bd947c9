package leader

import (
	"context"
	"runtime/debug"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// idlePass serves the decisions that depend on time alone: reservations, preemption and stragglers.
	idlePass        = 250 * time.Millisecond
	stragglerPeriod = time.Second
)

// SetOvergrown names the users who start no more tasks, and why.
func (t *Term) SetOvergrown(users map[string]string) { t.overgrown.Store(users) }

// Overgrown returns what was last set, which must not be changed.
func (t *Term) Overgrown() map[string]string {
	users, _ := t.overgrown.Load().(map[string]string)
	return users
}

// schedule makes a pass whenever something has changed, and commits what it proposes.
func (t *Term) schedule(ctx context.Context) {
	passes := scheduler.New()
	ticker := time.NewTicker(idlePass)
	defer ticker.Stop()
	var surveyed time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.passWanted:
		case <-ticker.C:
		}
		start := time.Now()
		in := scheduler.Input{View: t.Machine.View(), Now: t.Now(), Connected: t.Connected, Disconnections: t.disconnections.Load(), Overgrown: t.Overgrown(), Host: t.host}
		withStragglers := time.Since(surveyed) >= stragglerPeriod
		if withStragglers {
			surveyed = start
		}
		proposal, ok := t.tryPass(passes, in, withStragglers)
		took := time.Since(start)
		t.ObservePass(took)
		switch {
		case !ok:
			passes = scheduler.New()
			loop.Sleep(ctx, idlePass)
		case proposal == nil && took > time.Millisecond:
			// Passes that find nothing to do may take half of one core, and no more.
			loop.Sleep(ctx, took)
		case proposal != nil:
			for _, aside := range proposal.SetAside {
				t.Log.Error("a job is set aside, because scheduling it panicked", "job", aside.Job, "cause", aside.Reason)
			}
			// A proposal is itself a change, so one that achieves nothing would be repeated without rest.
			if result, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Schedule{Schedule: proposal}}); err != nil || result.Accepted == 0 {
				loop.Sleep(ctx, idlePass/10)
			}
		}
	}
}

// tryPass returns false if the scheduler panics.
func (t *Term) tryPass(passes *scheduler.Scheduler, in scheduler.Input, withStragglers bool) (proposal *statepb.Schedule, ok bool) {
	defer func() {
		if cause := recover(); cause != nil {
			t.Log.Error("the scheduler panicked, and starts afresh from the state", "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	if withStragglers {
		in.Stragglers = scheduler.Stragglers(in.View, in.Now, func(key fsm.AttemptKey) float64 {
			fraction, _ := t.Progress(in.View.Attempt(key).NodeId, key)
			return fraction
		})
	}
	return passes.Pass(in), true
}

// host puts what gossip knows of a node's host in the scheduler's terms.
func (t *Term) host(nodeID string) (scheduler.Host, bool) {
	usage := t.Member(nodeID).Host
	return scheduler.Host{
		IdleMilliCPU: int64((float64(usage.CPUs) - usage.Load) * 1000),
		FreeMemory:   usage.FreeMemoryBytes,
		FreeDisk:     usage.FreeDiskBytes,
		MeasuredAt:   t.clockBase + usage.MeasuredAt.Sub(t.began).Milliseconds(),
	}, !usage.MeasuredAt.IsZero()
}
