package outbox_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/fsmtest"
	"example.com/jobtracker/internal/outbox"
	"example.com/jobtracker/internal/statepb"
)

func TestAReceiverThatHangsHoldsUpNoOther(t *testing.T) {
	const hung, live = "https://hung.example/done", "https://live.example/done"
	w := fsmtest.New(t)
	end := func(url string) {
		w.Do(&api.KillJobsRequest{Ids: []string{w.ID(w.Submit(&api.JobSpec{WebhookUrl: url}))}})
	}
	for range 200 {
		end(hung)
	}
	end(live)

	var tries atomic.Int32
	done := make(chan []uint64, 1)
	courier := outbox.Courier{
		Machine: w.Machine, Log: slog.New(slog.DiscardHandler), Handles: func(*statepb.Delivery) bool { return true },
		Deliver: func(ctx context.Context, delivery *statepb.Delivery) error {
			if delivery.WebhookUrl == hung {
				<-ctx.Done()
			} else if tries.Add(1) == 1 {
				return errors.New("its first try fails")
			}
			return ctx.Err()
		},
		Commit: func(_ context.Context, command *statepb.Command) (*statepb.Result, error) {
			done <- command.GetDelivered().Ids
			return &statepb.Result{}, nil
		},
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { courier.Run(t.Context()) })
	select {
	case ids := <-done:
		if len(ids) != 1 || w.View().Delivery(ids[0]).WebhookUrl != live {
			t.Errorf("deliveries %v were done", ids)
		}
	case <-time.After(20 * time.Second):
		t.Errorf("the live receiver has had %d tries, and no delivery", tries.Load())
	}
}
