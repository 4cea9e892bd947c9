// Package loop has what background loops need in order to wait, and to be woken.
package loop

import (
	"context"
	"time"
)

// Sleep waits for a time or until ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// Wake leaves a signal in a channel with room for one, unless one is there. It never blocks.
func Wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
