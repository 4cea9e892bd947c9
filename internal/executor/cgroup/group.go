package cgroup

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// Group is the cgroup of one attempt.
type Group struct {
	root *Root
	folders
	limitsMemory bool
}

// minMemoryBytes leaves room for the kernel's own part in starting a process, so that a limit which is too
// small ends as out of memory and not as a failure to fork.
const minMemoryBytes = 1 << 20

// New makes a group. A limit of 0 is none.
func (r *Root) New(name string, memoryBytes, processes int64) (*Group, error) {
	g := &Group{root: r, folders: r.below(name), limitsMemory: memoryBytes > 0}
	if g.borrows() {
		g.memory = r.borrowMemoryGroup()
	}
	var err error
	for _, dir := range g.dirs() {
		err = errors.Join(err, mkdir(dir))
	}
	if err == nil && memoryBytes > 0 {
		err = g.limitMemory(strconv.FormatInt(max(memoryBytes, minMemoryBytes), 10))
	}
	if err == nil && processes > 0 {
		err = g.LimitProcesses(processes)
	}
	if err != nil {
		return nil, errors.Join(err, Remove(g.dirs()))
	}
	return g, nil
}

// borrows says that the group needs v1's memory controller only to hear of kills. Such groups are used again,
// since they are slow to make, and the kernel keeps a removed one for as long as it has pages in the cache.
func (g *Group) borrows() bool { return g.memory != g.cpu && !g.limitsMemory }

func (r *Root) borrowMemoryGroup() string {
	select {
	case dir := <-r.idle:
		return dir
	default:
		return filepath.Join(r.memory, fmt.Sprint("unlimited-", r.made.Add(1)))
	}
}

// limitMemory also forbids swapping, if the kernel accounts for it.
func (g *Group) limitMemory(limit string) error {
	if g.root.mode == V2 {
		return errors.Join(write(g.memory, "memory.max", limit),
			writeIfPresent(g.memory, "memory.swap.max", "0"), writeIfPresent(g.memory, "memory.oom.group", "1"))
	}
	// A group inherits whether its processes hang at the limit rather than die.
	return errors.Join(write(g.memory, "memory.oom_control", "0"),
		write(g.memory, "memory.limit_in_bytes", limit), writeIfPresent(g.memory, "memory.memsw.limit_in_bytes", limit))
}

// LimitCPU gives the group its weight and, if hard, its cap.
func (g *Group) LimitCPU(cpus float64, hard bool) error {
	if cpus <= 0 {
		return nil
	}
	if cpus != 1 { // a new group's weight
		if err := g.root.weigh(g.cpu, cpus); err != nil {
			return err
		}
	}
	if !hard {
		return nil
	}
	// In microseconds. The kernel's smallest quota is 1,000.
	period := 100_000
	if cpus < 0.01 {
		period = 1_000_000
	}
	quota := max(int(cpus*float64(period)), 1000)
	if g.root.mode == V2 {
		return write(g.cpu, "cpu.max", fmt.Sprintf("%d %d", quota, period))
	}
	if err := write(g.cpu, "cpu.cfs_period_us", strconv.Itoa(period)); err != nil {
		return err
	}
	// v1 refuses a cap above that of a group higher up, which then holds by itself.
	if err := write(g.cpu, "cpu.cfs_quota_us", strconv.Itoa(quota)); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

// OutOfMemory reports whether the kernel has killed a process of the group for want of memory, and whether that
// was at the group's own limit, and not because the machine ran short.
func (g *Group) OutOfMemory() (killed, atLimit bool) {
	killed = killsIn(g.memory, g.root.mode) > 0
	if !killed || !g.limitsMemory {
		return killed, false
	}
	if g.root.mode == V2 {
		return true, numberAfter(read(g.memory, "memory.events"), "\noom ") > 0
	}
	// The charge that fails may be a huge page's.
	const slack = 4 << 20
	peak := max(number(g.memory, "memory.max_usage_in_bytes"), number(g.memory, "memory.memsw.max_usage_in_bytes"))
	return true, peak+slack >= number(g.memory, "memory.limit_in_bytes")
}

func killsIn(dir, mode string) int64 {
	if mode == V2 {
		return numberAfter(read(dir, "memory.events"), "\noom_kill ")
	}
	return numberAfter(read(dir, "memory.oom_control"), "\noom_kill ")
}

// OwnKills returns a function that counts the processes of this one's own group that the kernel has killed for want of memory.
func OwnKills() func() int64 {
	if dir, err := ownGroup("memory"); err == nil {
		return func() int64 { return killsIn(dir, V1) }
	} else if dir, err := ownGroup(unified); err == nil {
		return func() int64 { return killsIn(dir, V2) }
	}
	return func() int64 { return 0 }
}

// OutOfProcesses reports whether the kernel has refused a process or a thread at the group's own limit.
func (g *Group) OutOfProcesses() bool {
	if g.pids == "" || numberAfter(read(g.pids, "pids.events"), "max ") == 0 {
		return false
	}
	// Older kernels count refusals at any limit above too, and the oldest keep no peak.
	peak := number(g.pids, "pids.peak")
	return peak == 0 || peak >= number(g.pids, "pids.max")
}

// Kill sends SIGKILL to all in the group.
func (g *Group) Kill() { kill(g.cpu) }

// Remove kills what is left in the group, and removes it.
func (g *Group) Remove() error {
	dirs := g.dirs()
	if !g.borrows() || killsIn(g.memory, V1) > 0 {
		return Remove(dirs)
	}
	if err := Remove(slices.DeleteFunc(dirs, func(dir string) bool { return dir == g.memory })); err != nil {
		return err
	}
	select {
	case g.root.idle <- g.memory:
		return nil
	default:
		return remove(g.memory)
	}
}
