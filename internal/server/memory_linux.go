package server

import (
	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/cgroup"
)

// memoryLimit returns the machine's memory, within the limits of this process's cgroups.
func memoryLimit() (int64, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return cgroup.ForTasks(cgroup.Limits{MemoryBytes: int64(info.Totalram) * int64(info.Unit)}, "watch").MemoryBytes, err
}
