package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

// hanging has a real destination's lanes and limits. Deliveries of jobs named "hung" never end, and the first try of any other fails.
type hanging struct {
	outbox.Destination
	tries *atomic.Int32
}

func (h hanging) Deliver(ctx context.Context, delivery *statepb.Delivery) error {
	if delivery.Event.Name == "hung" {
		<-ctx.Done()
	} else if h.tries.Add(1) == 1 {
		return errors.New("its first try fails")
	}
	return ctx.Err()
}

func TestDeliveriesThatHangHoldUpNoOthers(t *testing.T) {
	for name, c := range map[string]struct {
		to outbox.Destination
		// hung is the webhook of the user etl, with N for the job's number. The last job is that of liveUser.
		hung, live, liveUser string
	}{
		"another receiver of the same user": {outbox.Webhooks{}, "https://hung.example/N", "https://live.example/", "etl"},
		"another user, at the same host":    {outbox.Webhooks{}, "https://hooks.example/N", "https://hooks.example/", "analyst"},
		"another user, against many hosts":  {outbox.Webhooks{}, "https://N.example/", "https://live.example/", "analyst"},
		"another user's archive":            {outbox.Archiver{}, "", "", "analyst"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := fsmtest.New(t)
			w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: 86_400_000, RetainJobs: 1000, RetainBytes: 1 << 30, Archive: true}})
			end := func(name, url string) {
				w.Do(&api.KillJobsRequest{Ids: []string{w.ID(w.Submit(&api.JobSpec{Name: name, WebhookUrl: url}))}})
			}
			for i := range 300 {
				end("hung", strings.Replace(c.hung, "N", fmt.Sprint(i), 1))
			}
			w.As(c.liveUser)
			end("live", c.live)

			to, done := hanging{c.to, &atomic.Int32{}}, make(chan []uint64, 1)
			sender := outbox.Sender{
				To: to, Machine: w.Machine, Log: slog.New(slog.DiscardHandler),
				Commit: func(_ context.Context, command *statepb.Command) (*statepb.Result, error) {
					done <- command.GetDelivered().Ids
					return &statepb.Result{}, nil
				},
			}
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			running.Go(func() { sender.Run(t.Context()) })
			select {
			case ids := <-done:
				if len(ids) != 1 || w.View().Delivery(ids[0]).Event.Name != "live" || to.tries.Load() != 2 {
					t.Errorf("deliveries %v were done, after %d tries", ids, to.tries.Load())
				}
			case <-time.After(20 * time.Second):
				t.Errorf("the live delivery has had %d tries, and is not done", to.tries.Load())
			}
		})
	}
}
