package attempts

import (
	"context"
	"time"

	"example.com/jobtracker/internal/executor/proc"
)

// MemoryOfTasks returns how much of the host's memory the attempts account for: the limit of each that has one,
// and what the processes of the others really use. It returns false if it cannot tell.
func (t *Table) MemoryOfTasks(ctx context.Context) (bytes int64, known bool) {
	t.mu.Lock()
	supervisor := t.supervisor
	var unlimited []string
	for _, a := range t.attempts {
		if !a.mayHaveProcesses() {
			continue
		}
		bytes += a.record.Allocated.MemoryBytes
		if a.record.Allocated.MemoryBytes == 0 {
			unlimited = append(unlimited, a.id)
		}
	}
	t.mu.Unlock()
	if len(unlimited) == 0 {
		return bytes, true
	}
	if supervisor == nil {
		return 0, false
	}
	ctx, cancel := context.WithTimeout(ctx, processListWait)
	defer cancel()
	processes := supervisor.Processes(ctx)
	for _, id := range unlimited {
		bytes += proc.Resident(processes[id])
	}
	return bytes, ctx.Err() == nil
}

// RanSince reports whether any attempt has had processes since some time.
func (t *Table) RanSince(since time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.attempts {
		if a.mayHaveProcesses() {
			return true
		}
	}
	return t.lastExit.After(since)
}
