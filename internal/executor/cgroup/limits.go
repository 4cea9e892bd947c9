package cgroup

import (
	"path/filepath"
	"strconv"
	"strings"
)

// Limits are the most that processes may use together.
type Limits struct{ MilliCPUs, MemoryBytes, Processes int64 }

// ForTasks narrows a machine's limits to those of the cgroups that this process's tasks will be under.
// mode is the way of enforcing limits, or "" for the best.
func ForTasks(machine Limits, mode string) Limits {
	for _, dir := range AboveTasks(mode) {
		machine = machine.within(dir)
	}
	return machine
}

// AboveTasks returns, for each hierarchy, the group that this process's tasks will be under.
func AboveTasks(mode string) (dirs []string) {
	for _, controller := range []string{unified, "cpu", "memory", "pids"} {
		dir, err := ownGroup(controller)
		if err != nil {
			continue
		}
		// A service's tasks get a scope beside it.
		if service := serviceOf(dir); controller == unified && (mode == "" || mode == V2) && service != "" && mayAskForScope(service) {
			dir = filepath.Dir(service)
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

func (l Limits) within(dir string) Limits {
	for ; exists(dir, "cgroup.procs") && dir != "/"; dir = filepath.Dir(dir) {
		l.MemoryBytes = min(l.MemoryBytes, memoryLimit(dir))
		if limit := positives(read(dir, "pids.max")); len(limit) == 1 {
			l.Processes = min(l.Processes, limit[0])
		}
		// A group has the first of these files in v2, and the others in v1.
		if cpu := positives(read(dir, "cpu.max") + read(dir, "cpu.cfs_quota_us") + read(dir, "cpu.cfs_period_us")); len(cpu) == 2 {
			l.MilliCPUs = min(l.MilliCPUs, max(1, cpu[0]*1000/cpu[1]))
		}
	}
	return l
}

// positives returns the numbers in a text, or nil if one is "max" or -1.
func positives(text string) (numbers []int64) {
	for field := range strings.FieldsSeq(text) {
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil || n <= 0 {
			return nil
		}
		numbers = append(numbers, n)
	}
	return numbers
}
