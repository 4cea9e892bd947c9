// Package listener hands the state machine's events to listeners inside a server.
//
// Each listener runs in its own goroutine and pulls from the state's window of events at its
// own cursor. So one that fails, panics or stalls holds up neither the log nor another listener.
package listener

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	batchSize = 1024
	// stallAfter is how long a call may take before that is logged.
	stallAfter = 5 * time.Second
)

// Update is what a listener is told.
type Update struct {
	// Events follow those of the last update, in log order. There are none if only tasks, nodes or queues changed.
	Events []*statepb.Event
	// Gap says that events were missed, because they left the window or the last call failed. Start afresh from View.
	Gap bool
	// View is at least as new as the events.
	View *fsm.View
}

// Listener is a named function to be told of updates.
type Listener struct {
	Name   string
	Notify func(context.Context, Update) error
}

// Run tells a listener of all that happens from now on, until ctx ends. Its first update has Gap set.
func (l Listener) Run(ctx context.Context, machine *fsm.Machine, log *slog.Logger) {
	log = log.With("listener", l.Name)
	start := machine.View().Meta()
	epoch, cursor, gap := start.Epoch, start.LastEvent, true
	for ctx.Err() == nil {
		changed := machine.Changed()
		view := machine.View()
		if meta := view.Meta(); meta.Epoch != epoch || cursor < view.EventsForgotten() {
			log.Info("a listener is too far behind, and starts afresh from the state", "missed", meta.LastEvent-cursor)
			epoch, cursor, gap = meta.Epoch, meta.LastEvent, true
		}
		events := view.EventsAfter(cursor, batchSize)
		err := l.call(ctx, Update{Events: events, Gap: gap, View: view}, log)
		gap = err != nil
		if gap {
			log.Error("a listener failed", "error", err)
		}
		cursor += uint64(len(events))
		if cursor == view.Meta().LastEvent {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (l Listener) call(ctx context.Context, update Update, log *slog.Logger) (err error) {
	stall := time.AfterFunc(stallAfter, func() { log.Warn("a listener has stalled", "for", stallAfter) })
	defer stall.Stop()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return l.Notify(ctx, update)
}
