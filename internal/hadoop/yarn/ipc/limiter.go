package ipc

import (
	"context"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
)

var callPool = share.Pool{Name: "Hadoop RPC calls under way", Limit: share.Amount{Items: maxCalls, Bytes: largeFramesBytes}, Remedy: "make fewer at once"}

// limiter divides the calls under way, and the memory of their large frames, among users.
type limiter struct {
	usage share.Usage
	freed loop.Signal
}

// bytesOf is what a frame counts for. Small ones are bounded by their number.
func bytesOf(size int) int64 {
	if size <= smallFrameBytes {
		return 0
	}
	return int64(size)
}

// await waits until a user's share has room, which holds up only that user's connections.
func (r *limiter) await(ctx context.Context, user string, amount share.Amount) error {
	for {
		freed := r.freed.Next()
		if r.take(user, amount) == nil {
			return nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *limiter) take(user string, amount share.Amount) error {
	return r.usage.Take(callPool, user, amount)
}

func (r *limiter) release(user string, amount share.Amount) {
	r.usage.Release(user, amount)
	r.freed.Notify()
}
