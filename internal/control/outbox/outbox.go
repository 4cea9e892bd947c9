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
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

// The pause after a failed try doubles, so that a receiver that is dead for a day gets about 300.
const (
	firstPause = time.Second
	maxPause   = 5 * time.Minute
)

// Destination takes one kind of delivery.
type Destination interface {
	// Lane names the receiver of a delivery, or says that it is of another kind.
	Lane(*statepb.Delivery) (lane string, handled bool)
	// Limits returns how many deliveries may be under way in all, and in one lane of one user.
	Limits() (workers, perLane int)
	Deliver(context.Context, *statepb.Delivery) error
}

// Sender makes one destination's deliveries while its server leads.
type Sender struct {
	Name    string
	To      Destination
	Machine *fsm.Machine
	Commit  func(context.Context, *statepb.Command) (*statepb.Result, error)
	Log     *slog.Logger
}

// Run delivers until ctx ends. Users share the workers, so one user's slow deliveries delay no other's.
// Each receiver has a lane of its own, so a dead one does not delay the same user's others either.
func (s Sender) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	workers, perLane := s.To.Limits()
	waiting, finished := newQueue(workers, perLane), make(chan *item, workers)
	ticker := time.NewTicker(firstPause / 4)
	defer ticker.Stop()
	var next uint64
	for {
		changed := s.Machine.Changed()
		view := s.Machine.View()
		for delivery := range view.Outbox(next) {
			next = delivery.Id + 1
			if name, handled := s.To.Lane(delivery); handled {
				waiting.add(&item{delivery: delivery, lane: lane{delivery.Event.User, name}})
			}
		}
		for _, it := range waiting.start() {
			running.Go(func() {
				s.try(ctx, it)
				finished <- it
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case now := <-ticker.C:
			waiting.addDue(now)
		case it := <-finished:
			waiting.finish(it, time.Now())
		}
	}
}

// try leaves in an item the error for which it should be tried again, if there is one.
func (s Sender) try(ctx context.Context, it *item) {
	if s.Machine.View().Delivery(it.delivery.Id) == nil {
		s.Log.Warn("a delivery has not been made in a day, and is given up", "to", s.Name, "job", jobID(it.delivery), "error", it.err)
		it.err = nil
		return
	}
	first := it.err == nil
	it.err = s.To.Deliver(ctx, it.delivery)
	if it.err == nil {
		_, it.err = s.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Delivered{Delivered: &statepb.Delivered{Ids: []uint64{it.delivery.Id}}}})
	}
	// Once, or a user's dead receiver would fill the server's log.
	if it.err != nil && first && ctx.Err() == nil {
		s.Log.Warn("a delivery failed, and will be tried again", "to", s.Name, "job", jobID(it.delivery), "error", it.err)
	}
}

// jobID is empty for news of a schedule's slots that made no job.
func jobID(delivery *statepb.Delivery) string {
	if delivery.Event.Job == 0 {
		return ""
	}
	return ids.Job{Stamp: delivery.Event.Stamp, Seq: delivery.Event.Job}.String()
}
