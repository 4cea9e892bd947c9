package cgroup

import (
	"math"
	"path/filepath"
)

// Memory is how much there is, and how much of that can be had.
type Memory struct{ Total, Free int64 }

// Within narrows a host's memory to what the group in dir, and those above it, leave.
func (m Memory) Within(dir string) Memory {
	hostTotal := m.Total
	for ; exists(dir, "cgroup.procs") && dir != "/"; dir = filepath.Dir(dir) {
		limit := memoryLimit(dir)
		if limit >= hostTotal {
			continue
		}
		// A group's own figure of usage includes caches, which grow to fill it and are dropped when needed.
		stat := "\n" + read(dir, "memory.stat")
		used := numberAfter(stat, "\nanon ") + numberAfter(stat, "\nshmem ")
		if exists(dir, "memory.limit_in_bytes") { // v1
			used = numberAfter(stat, "\ntotal_rss ") + numberAfter(stat, "\ntotal_shmem ")
		}
		m.Total, m.Free = min(m.Total, limit), min(m.Free, max(limit-used, 0))
	}
	return m
}

// memoryLimit returns a group's own limit. Past memory.high nothing is killed, but all is throttled.
func memoryLimit(dir string) int64 {
	least := int64(math.MaxInt64)
	for _, file := range []string{"memory.max", "memory.high", "memory.limit_in_bytes"} {
		if limit := positives(read(dir, file)); len(limit) == 1 {
			least = min(least, limit[0])
		}
	}
	return least
}
