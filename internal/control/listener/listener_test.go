package listener_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/listener"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

func TestBrokenListenersAreLoggedAndHarmNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := fsmtest.New(t)
		ctx, cancel := context.WithCancel(t.Context())
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, nil))
		var seen []uint64
		var gapsAfterPanic, gapsAfterStall int
		release := make(chan struct{})
		var running sync.WaitGroup
		for name, notify := range map[string]func(listener.Update) error{
			"sound": func(u listener.Update) error {
				for _, event := range u.Events {
					seen = append(seen, event.Sequence)
				}
				return nil
			},
			"failing": func(listener.Update) error { return errors.New("no") },
			"panicking": func(u listener.Update) error {
				if len(u.Events) > 0 && u.Events[0].Sequence == 1 {
					panic("boom")
				}
				if u.Gap && len(u.Events) > 0 {
					gapsAfterPanic++
				}
				return nil
			},
			"stalling": func(u listener.Update) error {
				if <-release; u.Gap && u.View.Meta().LastEvent > 0 {
					gapsAfterStall++
				}
				return nil
			},
		} {
			l := listener.Listener{Name: name, Notify: func(_ context.Context, u listener.Update) error { return notify(u) }}
			running.Go(func() { l.Run(ctx, w.Machine, logger) })
		}
		batch := fsmtest.Batch(slices.Repeat([]*statepb.Submission{w.Submission(&api.JobSpec{})}, fsm.EventWindow/2+1)...)
		for range 2 {
			synctest.Wait()
			w.Do(batch)
		}
		time.Sleep(time.Minute)
		close(release)
		synctest.Wait()
		cancel()
		running.Wait()

		if len(seen) != fsm.EventWindow+2 || !slices.IsSorted(seen) || seen[len(seen)-1] != fsm.EventWindow+2 {
			t.Errorf("the sound listener saw %d events", len(seen))
		}
		if gapsAfterPanic != 1 || gapsAfterStall != 1 {
			t.Errorf("the others were told of %d and %d gaps", gapsAfterPanic, gapsAfterStall)
		}
		for _, want := range []string{"listener=failing error=no", `listener=panicking error="panic: boom"`, `has stalled" listener=stalling`} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("the log lacks %q", want)
			}
		}
	})
}
