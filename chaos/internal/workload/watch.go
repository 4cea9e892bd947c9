package workload

import (
	"context"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
)

// watcher is one listener.
type watcher struct {
	history.Watcher
	// awake, if set, keeps it from reading past its first event until it is closed.
	awake chan struct{}
	last  atomic.Uint64
	ended atomic.Bool
}

// startWatching starts a listener that goes wherever it can, one that stalls for the whole run, and one for each server.
func (w *Workload) startWatching() error {
	var loops []func(context.Context)
	configs := map[string]client.Config{roamer: {}, sleeper: {}}
	for _, m := range w.rig.Servers {
		configs["listener-"+m.Name] = client.Config{Servers: []string{m.Address}, Pinned: true}
	}
	for name, config := range configs {
		config.RetryFor, config.Token = time.Minute, w.tokens[users[0]]
		c, err := w.rig.Client(config)
		if err != nil {
			return err
		}
		listener := &watcher{Watcher: history.Watcher{Name: name}}
		if name == sleeper {
			listener.awake = make(chan struct{})
		}
		w.watchers = append(w.watchers, listener)
		loops = append(loops, func(ctx context.Context) {
			defer c.Close()
			w.watch(ctx, c, listener)
		})
	}
	w.stopWatching = loop.Start(context.Background(), loops...)
	return nil
}

const roamer, sleeper = "roaming-listener", "stalled-listener"

func (w *Workload) watch(ctx context.Context, c *client.Client, listener *watcher) {
	defer listener.ended.Store(true)
	for event, err := range c.Watch(ctx, &api.WatchEventsRequest{FromOldest: true}) {
		if err != nil {
			if ctx.Err() == nil {
				listener.Error = err.Error()
			}
			return
		}
		listener.Events = append(listener.Events, history.Event{
			Sequence: event.GetCursor().GetSequence(), Type: event.GetType(), Micros: event.GetTime().AsTime().UnixMicro(), ID: event.GetJobId(),
			JobView: history.JobView{State: event.GetState(), Queue: event.GetQueue(), Priority: event.GetPriority(), Held: event.GetHeld()},
		})
		listener.last.Store(event.GetCursor().GetSequence())
		if listener.Name == roamer {
			w.registry.applyEvent(event)
		}
		if listener.awake != nil {
			select {
			case <-listener.awake:
			case <-ctx.Done():
			}
		}
	}
}
