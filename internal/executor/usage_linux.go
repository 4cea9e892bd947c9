package executor

import (
	"math"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/proc"
)

// victimBytes is the least that processes must hold to be taken for the kernel's choice, where no cgroup tells.
const victimBytes = 16 << 20

// processTable is the machine's room for tasks' processes and threads.
type processTable struct {
	pool share.Pool
	held share.Usage
}

// processPool leaves a quarter of the table to the machine's other programs.
func processPool() share.Pool {
	size := cgroup.ForTasks(cgroup.Limits{Processes: proc.TableSize()}, cgroup.Watch).Processes
	return share.Pool{Name: "processes and threads on the node", Limit: share.Amount{Items: size - size/4, Bytes: share.Unlimited}, Remedy: "run fewer at once"}
}

// boundAccount holds the next process's account to the room for tasks, if no cgroup does. Call it in turn with other starts.
func (s *supervisor) boundAccount(process *Process) (undo func()) {
	var old unix.Rlimit
	if process.Account == nil || s.cgroups != nil && s.cgroups.LimitsProcesses() || unix.Getrlimit(unix.RLIMIT_NPROC, &old) != nil {
		return func() {}
	}
	// Neither call can fail: both keep the hard limit, which root itself is not held to.
	_ = unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: min(old.Cur, uint64(s.processes.pool.Of(share.Amount{}, share.Amount{}).Items)), Max: old.Max})
	return func() { _ = unix.Setrlimit(unix.RLIMIT_NPROC, &old) }
}

// usage follows what one attempt takes of memory and of the process table.
type usage struct {
	process *Process
	table   *processTable

	threads, maxThreads int64
	peak                int64
	// measured is the resident memory at the last exact measure, and unshared what that found.
	measured, unshared int64
	mean               meanMemory
	// offers counts the calls of offerToOOMKiller.
	offers int

	// The rest is for when there is no cgroup.

	// unmapped is its memory in files, as of when the machine had machineShared of that.
	unmapped, machineShared int64
	// countKills counts the kernel's kills among all tasks. The others are as of the last measure.
	countKills      func() int64
	kills, resident int64
	pids            []int
	// main is a process whose end is no sign of a kill.
	main int
}

func (s *supervisor) newUsage(process *Process) usage {
	u := usage{process: process, table: &s.processes, mean: newMeanMemory(time.Now()), maxThreads: min(process.Processes, s.processes.pool.Limit.Items/2)}
	if s.cgroups == nil {
		u.countKills = s.countKills
	}
	return u
}

func (u *usage) release() { u.table.held.Release(u.process.User, share.Amount{Items: u.threads}) }

// measure notes the peak, and returns the limit that is passed, if any is.
func (u *usage) measure(tree proc.Tree, group *cgroup.Group) stopReason {
	if why := u.kernelsStopReason(group, tree.PIDs); why.isSet() {
		return why
	}
	u.offerToOOMKiller(tree.PIDs)
	limit := int64(math.MaxInt64)
	if group == nil && u.process.MemoryBytes > 0 {
		limit = u.process.MemoryBytes
		u.measureUnmapped(tree.PIDs)
	}
	u.pids, u.resident = tree.PIDs, proc.Resident(tree.PIDs)
	if len(tree.PIDs) == 1 {
		u.peak = max(u.peak, u.resident+u.unmapped)
	} else if total := u.resident + u.unmapped; total > u.measured+u.measured/32 || total > limit {
		// Forked workers share most of their pages, but telling which is slow.
		u.measured, u.unshared = total, proc.Proportional(tree.PIDs)+u.unmapped
		u.peak = max(u.peak, u.unshared)
	}
	u.mean.add(u.present(), time.Now())
	if u.peak > limit {
		return overMemory(limit)
	}
	return u.count(int64(tree.Threads))
}

// present estimates the memory at the last measure. Processes are taken to share as much of it as at the last exact one.
func (u *usage) present() int64 {
	total := u.resident + u.unmapped
	if len(u.pids) == 1 || u.measured == 0 {
		return total
	}
	return int64(float64(total) * float64(u.unshared) / float64(u.measured))
}

// offerToOOMKiller has a machine that runs short kill the tasks that asked for no memory, before those that keep
// within what they asked for, and before the node's daemons. A process that was left out would outlive all other such
// tasks, however much it took. Children inherit the score, so the second call is for those forked during the first.
func (u *usage) offerToOOMKiller(pids []int) {
	u.offers++
	if u.process.MemoryBytes > 0 || u.offers > 2 {
		return
	}
	for _, pid := range pids {
		_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("500"), 0) // it may have ended already
	}
}

// measureUnmapped goes through the processes' open files, which is slow, only if the figure may have changed.
func (u *usage) measureUnmapped(pids []int) {
	shared := proc.MachineShared()
	u.machineShared = min(u.machineShared, shared)
	if u.unmapped > 0 || shared-u.machineShared > u.process.MemoryBytes/32 {
		_ = As(u.process.Account, func() error { // in a container, root may not see another account's files
			u.unmapped, u.machineShared = proc.Unmapped(pids), shared
			return nil
		})
	}
}

func (u *usage) count(threads int64) stopReason {
	if u.maxThreads == 0 {
		return stopReason{}
	} else if threads > u.maxThreads {
		return overProcesses(u.maxThreads)
	}
	if err := u.table.held.Take(u.table.pool, u.process.User, share.Amount{Items: threads - u.threads}); err != nil {
		return stopReason{api.Attempt_SIGNAL, err.Error()}
	}
	u.threads = threads
	return stopReason{}
}

// lastStopReason is kernelsStopReason for an attempt with no process left.
func (u *usage) lastStopReason(group *cgroup.Group, mainWasKilled bool) stopReason {
	if mainWasKilled {
		u.main = 0
	}
	return u.kernelsStopReason(group, nil)
}

// kernelsStopReason tells of a process that the kernel has killed or refused. living are those that run now.
func (u *usage) kernelsStopReason(group *cgroup.Group, living []int) stopReason {
	if group == nil {
		return u.guessAtKill(living)
	}
	switch killed, atLimit := group.OutOfMemory(); {
	case atLimit:
		return overMemory(u.process.MemoryBytes)
	case killed:
		return machineShort
	case u.maxThreads > 0 && group.OutOfProcesses():
		return overProcesses(u.maxThreads)
	}
	return stopReason{}
}

// guessAtKill takes a kill for this attempt's if, since the last measure, it has lost a process and much memory.
func (u *usage) guessAtKill(living []int) stopReason {
	before := u.kills
	if u.pids == nil && living == nil { // it ended before the first measure
		return stopReason{}
	}
	u.kills = u.countKills()
	gone := func(pid int) bool { return pid != u.main && !slices.Contains(living, pid) }
	if u.kills > before && slices.ContainsFunc(u.pids, gone) && u.resident-proc.Resident(living) >= victimBytes {
		return machineShort
	}
	return stopReason{}
}

// memoryFloor is the supervisor's own peak memory. A child shares that memory until it runs its program,
// so the kernel's figure for the child's peak is never less, and means nothing unless it is more.
type memoryFloor struct{ bytes atomic.Int64 }

func (f *memoryFloor) isBelow(bytes int64) bool {
	if bytes > f.bytes.Load() {
		f.bytes.Store(proc.OwnPeakResident() + 1<<20) // the kernel's counters are a little inexact
	}
	return bytes > f.bytes.Load()
}
