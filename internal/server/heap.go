package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

const (
	// Below idleHeap the collector keeps its default, so that an idle server stays small.
	idleHeap = 8 << 20
	// headroom is the garbage allowed between collections, within the bounds on its percentage of the live heap.
	headroom               = 128 << 20
	minPercent, maxPercent = 100, 400
)

// tuneHeap makes this process collect garbage less often while its state is small and busy, and keep less
// of it while the state is large, until ctx ends. GOGC in the environment turns it off.
func tuneHeap(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	current := uint64(minPercent)
	for loop.Sleep(ctx, 250*time.Millisecond) {
		metrics.Read(live)
		percent := uint64(minPercent)
		if bytes := live[0].Value.Uint64(); bytes > idleHeap {
			percent = min(max(100*headroom/bytes, minPercent), maxPercent)
		}
		if percent != current {
			current = percent
			debug.SetGCPercent(int(percent))
		}
	}
}
