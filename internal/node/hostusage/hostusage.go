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
	memory, _, known := m.memory()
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

// memory also returns how much of the host's is shared memory, which includes the files of every tmpfs.
func (m *Meter) memory() (memory cgroup.Memory, shared int64, known bool) {
	info, err := m.system.Meminfo()
	if err != nil || info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return memory, 0, false
	}
	memory = cgroup.Memory{Total: int64(*info.MemTotalBytes), Free: int64(*info.MemAvailableBytes)}
	for _, dir := range m.cgroups {
		memory = memory.Within(dir)
	}
	if info.ShmemBytes != nil {
		shared = int64(*info.ShmemBytes)
	}
	return memory, shared, true
}

// Tasks is what runs on the host for the cluster.
type Tasks interface {
	// MemoryOfTasks returns how much memory they account for, or false if it cannot tell.
	MemoryOfTasks(context.Context) (bytes int64, known bool)
	// RanSince reports whether any has had processes since some time.
	RanSince(time.Time) bool
}

// WatchMemory calls report after each check, with the shortage or nil, until ctx ends. A host whose memory cannot be read is never short.
func (m *Meter) WatchMemory(ctx context.Context, tasks Tasks, report func(problem error)) {
	var state shortage
	var shared sharedMemory
	for {
		now := time.Now()
		if memory, sharedBytes, known := m.memory(); known {
			shared.update(sharedBytes, tasks, now)
			// Measuring the tasks reads each of their processes, so it waits until it matters.
			ofTasks, measured := int64(0), true
			if memory.Free < reserveOf(memory) {
				ofTasks, measured = tasks.MemoryOfTasks(ctx)
			}
			if measured {
				state.update(memory, ofTasks+shared.ofTasks, time.Now())
			}
		}
		report(state.problem)
		if !loop.Sleep(ctx, memoryInterval) {
			return
		}
	}
}

// sharedMemory tells what tasks have put in /dev/shm, another tmpfs, a memfd or a System V segment. That is resident in
// no process, has no owner that the kernel names, and outlasts its task. So all that appears while a task runs counts as theirs.
type sharedMemory struct {
	total, ofTasks int64
	// checkedAt is just before total was read.
	checkedAt time.Time
}

func (s *sharedMemory) update(total int64, tasks Tasks, now time.Time) {
	if total > s.total && tasks.RanSince(s.checkedAt) {
		s.ofTasks += total - s.total
	}
	s.total, s.ofTasks, s.checkedAt = total, min(s.ofTasks, total), now
}

func reserveOf(memory cgroup.Memory) int64 { return min(maxMemoryReserve, memory.Total/20) }

type shortage struct {
	// problem has no figure that changes, since each change of it is sent to the whole cluster.
	problem error
	// lastLow is when less than twice the reserve was last free.
	lastLow time.Time
	// wasUnexplained says that the last check found too little free, and the tasks not to blame.
	wasUnexplained bool
}

func (s *shortage) update(memory cgroup.Memory, ofTasks int64, now time.Time) {
	reserve := reserveOf(memory)
	if memory.Free < 2*reserve {
		s.lastLow = now
	}
	// Tasks may use all the memory that there is. Such a node is full, not sick, and must not be lost to other users.
	unexplained := memory.Free < reserve && 2*ofTasks < memory.Total-memory.Free
	switch {
	// Twice in a row, since the memory of a task that has just ended takes a moment to come back.
	case unexplained && s.wasUnexplained:
		s.problem = fmt.Errorf("the host is short of memory: other programs have left less than %s", units.Bytes(reserve))
	case now.Sub(s.lastLow) >= recoveryTime:
		s.problem = nil
	}
	s.wasUnexplained = unexplained
}
