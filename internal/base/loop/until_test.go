package loop

import (
	"context"
	"errors"
	"testing"
)

func TestUntilReportsTheObstacleAndNotTheCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	obstacle, checks := errors.New("no leader"), 0
	err := Until(ctx, 0, func() error {
		checks++
		if checks == 3 {
			cancel()
			return ctx.Err()
		}
		return obstacle
	})
	if !errors.Is(err, obstacle) || checks != 3 {
		t.Errorf("got %v after %d checks, want the obstacle after 3", err, checks)
	}
}

func TestStopWaitsForTheLoops(t *testing.T) {
	ended := false
	stop := Start(t.Context(), func(ctx context.Context) {
		<-ctx.Done()
		ended = true
	})
	stop()
	if !ended {
		t.Error("stop returned before the loop had")
	}
	stop()
}
