// Package outbox delivers the ends of jobs to the outside: webhooks and the archive.
//
// What is due lies in replicated state, and leaves it only once a delivery is committed as done or has
// been failing for a day. So each is delivered at least once, across failovers, and may be delivered again.
package outbox

import (
	"context"
	"log/slog"
	"net/url"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/internal/fsm"
	"example.com/jobtracker/internal/ids"
	"example.com/jobtracker/internal/statepb"
)

const (
	workers = 256
	// perReceiver leaves most workers to the others when one receiver hangs.
	perReceiver = 16
	firstPause  = time.Second
	maxPause    = 5 * time.Minute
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
	lane  *lane
	pause time.Duration
	due   time.Time
	err   error
}

// lane holds the errands for one receiver.
type lane struct {
	// ready are to be tried in order, and failed ones join them when they are due.
	ready, failed []errand
	busy          int
}

// receiver returns a webhook's host and port, or nothing for the archive.
func receiver(delivery *statepb.Delivery) string {
	if u, err := url.Parse(delivery.WebhookUrl); err == nil {
		return u.Host
	}
	return ""
}

// readyDue lines up the repeats whose time has come, unless others wait still.
func (l *lane) readyDue(now time.Time) {
	if len(l.ready) > 0 {
		return
	}
	l.failed = slices.DeleteFunc(l.failed, func(e errand) bool {
		due := now.After(e.due)
		if due {
			l.ready = append(l.ready, e)
		}
		return due
	})
}

// Run delivers until ctx ends. Each receiver has a lane of its own, so a dead one delays no other.
func (c Courier) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	finished := make(chan errand, workers)
	ticker := time.NewTicker(firstPause / 4)
	defer ticker.Stop()
	lanes := map[string]*lane{}
	var next uint64
	for busy := 0; ; {
		changed := c.Machine.Changed()
		view := c.Machine.View()
		for delivery := range view.Outbox(next) {
			if next = delivery.Id + 1; c.Handles(delivery) {
				to := receiver(delivery)
				if lanes[to] == nil {
					lanes[to] = &lane{}
				}
				lanes[to].ready = append(lanes[to].ready, errand{id: delivery.Id, lane: lanes[to]})
			}
		}
		for to, l := range lanes {
			for ; len(l.ready) > 0 && l.busy < perReceiver && busy < workers; l.ready = l.ready[1:] {
				e, delivery := l.ready[0], view.Delivery(l.ready[0].id)
				if delivery == nil {
					c.Log.Warn("a delivery has not been made in a day, and is given up", "to", c.Name, "error", e.err)
					continue
				}
				busy, l.busy = busy+1, l.busy+1
				running.Go(func() {
					e.err = c.deliver(ctx, delivery)
					finished <- e
				})
			}
			if l.busy+len(l.ready)+len(l.failed) == 0 {
				delete(lanes, to)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case now := <-ticker.C:
			for _, l := range lanes {
				l.readyDue(now)
			}
		case e := <-finished:
			if busy, e.lane.busy = busy-1, e.lane.busy-1; e.err != nil {
				e.pause = min(max(2*e.pause, firstPause), maxPause)
				e.due = time.Now().Add(e.pause)
				e.lane.failed = append(e.lane.failed, e)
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
