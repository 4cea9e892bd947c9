// Package hostusage measures what a node's host really has left, after all programs that run there, and
// says when it is short of memory. A Meter is safe for concurrent use.
package hostusage

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/membership"
)

const (
	// memoryInterval is short, since a program can take a gigabyte in a second.
	memoryInterval = 200 * time.Millisecond
	// maxMemoryReserve is about where the kernel drops the pages of running programs. A small host's is a twentieth of its memory.
	maxMemoryReserve = 256 << 20
	// recoveryTime is how long twice the reserve must be free before a shortage is over. It bounds how
	// often a program that grows and shrinks can change the node's health, which is written to the log.
	recoveryTime = 10 * time.Second
)

// Meter reads one host.
type Meter struct {
	system         procfs.FS
	cgroups, disks []string
	// cpus is the whole host's, whatever this process may use, since the load average is too.
	cpus int64
}

// NewMeter takes the folder of /proc, or "" for the usual one, the cgroups that limit the node's tasks,
// and a folder on each disk that they need.
func NewMeter(procDir string, cgroups, disks []string) *Meter {
	system, _ := procfs.NewFS(cmp.Or(procDir, procfs.DefaultMountPoint)) // without it, each reading fails
	stat, _ := system.Stat()
	return &Meter{system: system, cgroups: cgroups, disks: disks, cpus: int64(max(len(stat.CPU), runtime.NumCPU()))}
}

// Usage returns the present figures, or zero if any cannot be read.
func (m *Meter) Usage() membership.HostUsage {
	memory, known := m.memory()
	load, err := m.system.LoadAvg()
	if !known || err != nil {
		return membership.HostUsage{}
	}
	usage := membership.HostUsage{FreeMemoryBytes: memory.Free, FreeDiskBytes: math.MaxInt64, Load: load.Load1, CPUs: m.cpus, MeasuredAt: time.Now()}
	for _, dir := range m.disks {
		free, _, err := datadir.Space(dir)
		if err != nil {
			return membership.HostUsage{}
		}
		usage.FreeDiskBytes = min(usage.FreeDiskBytes, free)
	}
	return usage
}

func (m *Meter) memory() (memory cgroup.Memory, known bool) {
	info, err := m.system.Meminfo()
	if err != nil || info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return memory, false
	}
	memory = cgroup.Memory{Total: int64(*info.MemTotalBytes), Free: int64(*info.MemAvailableBytes)}
	for _, dir := range m.cgroups {
		memory = memory.Within(dir)
	}
	return memory, true
}

// WatchMemory calls report after each check, with the shortage or nil, until ctx ends. held returns the sum of
// the running tasks' limits. A host whose memory cannot be read is never short.
func (m *Meter) WatchMemory(ctx context.Context, held func() int64, report func(problem error)) {
	var state shortage
	for {
		// A task may end, or start, while the memory is read.
		heldBefore := held()
		if memory, known := m.memory(); known {
			state.update(memory, max(heldBefore, held()), time.Now())
		}
		report(state.problem)
		if !loop.Sleep(ctx, memoryInterval) {
			return
		}
	}
}

type shortage struct {
	// problem has no figure that changes, since each change of it is sent to the whole cluster.
	problem error
	// lastLow is when less than twice the reserve was last free.
	lastLow time.Time
}

func (s *shortage) update(memory cgroup.Memory, heldByTasks int64, now time.Time) {
	reserve := min(maxMemoryReserve, memory.Total/20)
	if memory.Free < 2*reserve {
		s.lastLow = now
	}
	// A node may offer all its memory, so tasks within their limits can leave none. Such a node is full, not sick.
	tasksExplainIt := 2*heldByTasks >= memory.Total-memory.Free
	switch {
	case memory.Free < reserve && !tasksExplainIt:
		s.problem = fmt.Errorf("the host is short of memory: other programs have left less than %s", units.Bytes(reserve))
	case now.Sub(s.lastLow) >= recoveryTime:
		s.problem = nil
	}
}
