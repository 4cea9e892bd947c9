package attempts

import (
	"context"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

// gpuInterval is long beside the start of nvidia-smi, and short beside a task that needs a GPU.
const gpuInterval = 2 * time.Second

// WatchGPUs samples how busy the attempts keep their GPUs, until ctx ends. It runs nothing while no attempt has one.
func (t *Table) WatchGPUs(ctx context.Context) {
	if len(t.Preparer.GPUs) == 0 {
		return
	}
	last := time.Now()
	for loop.Sleep(ctx, gpuInterval) {
		if holders := t.gpuHolders(); len(holders) > 0 {
			busy := t.Preparer.GPUs.Busy(ctx)
			t.addGPUSample(holders, busy, time.Since(last))
		}
		last = time.Now()
	}
}

// gpuHolders takes the lock.
func (t *Table) gpuHolders() (holders []*attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.attempts {
		if a.phase == running && len(a.record.Allocated.GPUs) > 0 {
			holders = append(holders, a)
		}
	}
	return holders
}

// addGPUSample takes the lock.
func (t *Table) addGPUSample(holders []*attempt, busy map[int32]int64, span time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range holders {
		if a.phase == running { // Otherwise its GPUs may be another's already.
			a.gpuUse.Add(busy, a.record.Allocated.GPUs, span)
		}
	}
}
