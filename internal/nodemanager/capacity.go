package nodemanager

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/shirou/gopsutil/v4/mem"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/cgroup"
)

// capacityOf is what was configured, or else the machine's within this process's CPU affinity and its tasks' cgroups.
func capacityOf(cfg *Config, gpus int) (*api.Resources, error) {
	machine := cgroup.Limits{MilliCPUs: int64(runtime.NumCPU()) * 1000}
	if memory, err := mem.VirtualMemory(); err == nil {
		machine.MemoryBytes = int64(memory.Total)
	} else if cfg.MemoryBytes == 0 {
		return nil, fmt.Errorf("cannot detect this machine's memory; state it with --memory: %w", err)
	}
	detected := cgroup.ForTasks(machine, cfg.Enforcement)
	return &api.Resources{Cpus: float64(cmp.Or(milli(cfg.CPUs), detected.MilliCPUs)) / 1000,
		MemoryBytes: cmp.Or(cfg.MemoryBytes, detected.MemoryBytes), Gpus: int64(gpus), Counts: cfg.Resources}, nil
}
