package leader

import (
	"context"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

// idleTimer times the silence of a stream.
type idleTimer struct {
	began time.Time
	// lastHeard is the time since began.
	lastHeard atomic.Int64
}

func (w *idleTimer) heard() { w.lastHeard.Store(int64(time.Since(w.began))) }

// watch returns when a silence has outlasted the timeout, or ctx has ended. It asks for the timeout afresh at
// the end, since the nodes of a cluster that has grown meanwhile have been told to speak less often.
func (w *idleTimer) watch(ctx context.Context, timeout func() time.Duration) error {
	for {
		left := timeout() - (time.Since(w.began) - time.Duration(w.lastHeard.Load()))
		if left <= 0 {
			return errSilent
		} else if !loop.Sleep(ctx, left) {
			return nil
		}
	}
}
