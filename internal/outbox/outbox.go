// Package outbox delivers the ends of jobs to the outside: webhooks and the archive.
//
// What is due lies in replicated state, and leaves it only once a delivery is committed as done or has
// been failing for a day. So each is delivered at least once, across failovers, and may be delivered again.
package outbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/ids"
	"example.com/jobtracker/internal/statepb"
)

const (
	workers    = 16
	firstPause = time.Second
	maxPause   = 5 * time.Minute
)

// Courier makes one kind of delivery while its server leads.
type Courier struct {
	Name    string
	Machine *fsm.Machine
	// Handles picks this courier's deliveries.
	Handles func(*statepb.Delivery) bool
	Deliver func(context.Context, *statepb.Delivery) error
	Commit  func(context.Context, *statepb.Command) (*statepb.Result, error)
	Log     *slog.Logger
}

// errand is a delivery with its tries so far.
type errand struct {
	id    uint64
	pause time.Duration
	due   time.Time
	err   error
}

// Run delivers until ctx ends. New deliveries go before repeats, so a dead receiver delays others little.
func (c Courier) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	finished := make(chan errand, workers)
	ticker := time.NewTicker(firstPause / 4)
	defer ticker.Stop()
	var next uint64
	var failed []errand
	busy := 0
	start := func(e errand, delivery *statepb.Delivery) {
		busy++
		running.Go(func() {
			e.err = c.deliver(ctx, delivery)
			finished <- e
		})
	}
	for ticked := false; ; {
		changed := c.Machine.Changed()
		view := c.Machine.View()
		for delivery := range view.Outbox(next) {
			if busy == workers {
				break
			}
			if next = delivery.Id + 1; c.Handles(delivery) {
				start(errand{id: delivery.Id}, delivery)
			}
		}
		if ticked {
			waiting := failed[:0]
			for _, e := range failed {
				if delivery := view.Delivery(e.id); delivery == nil {
					c.Log.Warn("a delivery has failed for a day, and is given up", "to", c.Name, "error", e.err)
				} else if busy < workers/2 && time.Now().After(e.due) {
					start(e, delivery)
				} else {
					waiting = append(waiting, e)
				}
			}
			failed, ticked = waiting, false
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-ticker.C:
			ticked = true
		case e := <-finished:
			if busy--; e.err != nil {
				e.pause = min(max(2*e.pause, firstPause), maxPause)
				e.due = time.Now().Add(e.pause)
				failed = append(failed, e)
			}
		}
	}
}

func (c Courier) deliver(ctx context.Context, delivery *statepb.Delivery) error {
	err := c.Deliver(ctx, delivery)
	if err == nil {
		_, err = c.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Delivered{Delivered: &statepb.Delivered{Ids: []uint64{delivery.Id}}}})
	}
	if err != nil && ctx.Err() == nil {
		c.Log.Warn("a delivery failed, and will be tried again", "to", c.Name, "job", jobID(delivery), "error", err)
	}
	return err
}

func jobID(delivery *statepb.Delivery) string {
	return ids.Job{Stamp: delivery.Event.Stamp, Seq: delivery.Event.Job}.String()
}
