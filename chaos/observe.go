package chaos

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/internal/base/loop"
)

const (
	askEvery      = 50 * time.Millisecond
	hashEvery     = time.Second
	progressEvery = 250 * time.Millisecond
	// A sleep that overruns by stallAfter shows a machine so busy that servers miss their election timeout.
	stallAfter = askEvery + 200*time.Millisecond
)

func (r *run) observers() []func(context.Context) {
	loops := []func(context.Context){r.watchMachine}
	for _, m := range r.rig.Servers {
		loops = append(loops, func(ctx context.Context) { r.watchRole(ctx, m) })
	}
	return loops
}

func (r *run) watchRole(ctx context.Context, m *rig.Member) {
	for last := (history.Role{}); ; {
		asked := r.recorder.Now()
		about := m.About(ctx)
		role := history.Role{At: r.recorder.Now(), Server: m.Name, State: about.GetState(), Term: cmp.Or(about.GetTerm(), last.Term)}
		if about == nil {
			role.At, role.State = asked, "unreachable"
		}
		if ctx.Err() == nil && (role.State != last.State || role.Term != last.Term) {
			r.recorder.With(func(h *history.History) { h.Roles = append(h.Roles, role) })
			last = role
		}
		if !loop.Sleep(ctx, askEvery) {
			return
		}
	}
}

func (r *run) watchMachine(ctx context.Context) {
	for before := r.recorder.Now(); loop.Sleep(ctx, askEvery); before = r.recorder.Now() {
		if now := r.recorder.Now(); now-before > stallAfter {
			r.recorder.With(func(h *history.History) { h.Stalls = append(h.Stalls, history.Span{Start: before, End: now}) })
		}
		for _, m := range r.rig.Members() {
			m.NoteCrash()
		}
	}
}

func (r *run) compareStates(ctx context.Context) {
	for loop.Sleep(ctx, hashEvery) {
		comparing, cancel := context.WithTimeout(ctx, hashEvery)
		r.workload.CompareStates(comparing)
		cancel()
	}
}

func (r *run) showProgress(ctx context.Context) {
	var counted, jobs int
	for loop.Sleep(ctx, progressEvery) {
		var detail string
		r.recorder.With(func(h *history.History) {
			for _, op := range h.Ops[counted:] {
				if op.Kind == history.Submit && op.Outcome == history.OK && !op.Duplicate {
					jobs++
				}
			}
			counted, detail = len(h.Ops), fmt.Sprintf("jobs %d, faults %d", jobs, len(h.Faults))
		})
		if kind, ok := r.latestFault.Load().(string); ok {
			detail += ", " + kind
		}
		r.OnProgress(Progress{Phase: "running", Done: min(r.recorder.Now(), r.Duration), Total: r.Duration, Detail: detail})
	}
}
