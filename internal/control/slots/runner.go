package slots

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// longestSleep is how late a jump of the wall clock is noticed.
	longestSleep = time.Second
	retryPause   = 50 * time.Millisecond
	// A batch is proposed at once, and so mostly shares a log entry. These keep that entry's work short.
	batchCommands = 500
	batchJobs     = 4096
)

// Runner fires the schedules while its server leads. It looks only at those that are due.
type Runner struct {
	Machine *fsm.Machine
	// Commit proposes a command within the shares of its caller.
	Commit func(context.Context, *statepb.Command) (*statepb.Result, error)
	// Now is the wall clock, and Moment reads that only if it can be trusted.
	Now    func() time.Time
	Moment func() (Moment, error)
	// LiveTokens returns each user's. It is nil under --insecure.
	LiveTokens func(*fsm.View) map[string][]*api.Token
	Log        *slog.Logger
}

// Run returns when ctx ends.
func (r Runner) Run(ctx context.Context) {
	warned := false
	for r.awaitDue(ctx) {
		at, err := r.Moment()
		isWrong := err != nil && !errors.Is(err, ErrClocksUnknown)
		if isWrong && !warned {
			r.Log.Error("schedules are due, and none fires", "error", err)
		}
		warned = isWrong
		if err != nil || !r.round(ctx, at.Now) {
			loop.Sleep(ctx, retryPause)
		}
	}
}

func (r Runner) awaitDue(ctx context.Context) bool {
	timer := time.NewTimer(longestSleep)
	defer timer.Stop()
	for {
		changed := r.Machine.Changed()
		timer.Stop()
		for first := range r.Machine.View().SchedulesByDue() {
			wait := time.Unix(first.Due, 0).Sub(r.Now())
			if wait <= 0 {
				return ctx.Err() == nil
			}
			timer.Reset(min(wait, longestSleep))
			break
		}
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		case <-timer.C:
		}
	}
}

// round gives each schedule that is due one turn. It reports whether all of them could be proposed.
func (r Runner) round(ctx context.Context, now int64) (sound bool) {
	var failed atomic.Bool
	for due := inTurns(r.Machine.View(), now); len(due) > 0; {
		at, err := r.Moment()
		if err != nil || ctx.Err() != nil {
			return false
		}
		view := r.Machine.View()
		tokens := sync.OnceValue(func() map[string][]*api.Token { return r.LiveTokens(view) })
		var batch sync.WaitGroup
		for commands, jobs := 0, int64(0); len(due) > 0 && commands < batchCommands && jobs < batchJobs; due = due[1:] {
			s := view.Schedule(due[0])
			if s == nil {
				continue
			}
			command := r.decide(view, s, at, tokens)
			commands, jobs = commands+1, jobs+int64(len(command.GetAdvanceSchedule().GetScheduledAt()))*fsm.CountJobs(s.Definition.Job)
			batch.Go(func() {
				result, err := r.Commit(ctx, command)
				if err != nil || result.Error != nil && result.Error.Reason != api.Error_CONFLICT {
					failed.Store(true)
				}
			})
		}
		batch.Wait()
	}
	return !failed.Load()
}

// inTurns lists the schedules that are due, with the users taking turns, so that one user's thousands delay no other's.
func inTurns(view *fsm.View, now int64) (ids []uint64) {
	var turns [][]uint64
	taken := map[string]int{}
	for s := range view.SchedulesByDue() {
		if s.Due > now {
			break
		}
		turn := taken[s.User]
		if turn == len(turns) {
			turns = append(turns, nil)
		}
		turns[turn], taken[s.User] = append(turns[turn], s.Id), turn+1
	}
	return slices.Concat(turns...)
}

func (r Runner) decide(view *fsm.View, s *fsm.Schedule, at Moment, tokens func() map[string][]*api.Token) *statepb.Command {
	pause := func(p *api.Pause) *statepb.Command {
		return &statepb.Command{Caller: s.Caller(), Kind: &statepb.Command_PauseSchedule{PauseSchedule: &statepb.PauseSchedule{Id: s.Id, Revision: s.Revision, Pause: p}}}
	}
	advance, err := Advance(view, s, at)
	if err != nil {
		return pause(&api.Pause{Reason: fmt.Sprintf("paused, since this release cannot read its timing: %v", err)})
	}
	if acts := len(advance.ScheduledAt) > 0 || advance.Replace; acts && r.LiveTokens != nil && !HasToken(s, tokens()[s.User], time.Unix(at.Now, 0)) {
		return pause(fsm.NoTokenPause(s.User))
	}
	return &statepb.Command{Caller: s.Caller(), Kind: &statepb.Command_AdvanceSchedule{AdvanceSchedule: advance}}
}

// HasToken reports whether one of some tokens keeps a schedule running.
func HasToken(s *fsm.Schedule, tokens []*api.Token, now time.Time) bool {
	return slices.ContainsFunc(tokens, func(token *api.Token) bool { return s.KeepsRunning(token, now) })
}
