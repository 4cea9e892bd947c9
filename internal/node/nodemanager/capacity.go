package nodemanager

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"github.com/prometheus/procfs"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/cgroup"
)

// capacityOf is what was configured, or else the machine's within this process's CPU affinity and its tasks' cgroups.
func capacityOf(cfg *Config, gpus int) (*api.Resources, error) {
	machine := cgroup.Limits{MilliCPUs: int64(runtime.NumCPU()) * 1000}
	var err error
	if machine.MemoryBytes, err = machineMemory(); err != nil && cfg.MemoryBytes == 0 {
		return nil, fmt.Errorf("cannot detect this machine's memory; state it with --memory: %w", err)
	}
	detected := cgroup.ForTasks(machine, cfg.Enforcement)
	return &api.Resources{Cpus: float64(cmp.Or(milli(cfg.CPUs), detected.MilliCPUs)) / 1000,
		MemoryBytes: cmp.Or(cfg.MemoryBytes, detected.MemoryBytes), Gpus: int64(gpus), Counts: cfg.Resources}, nil
}

func machineMemory() (int64, error) {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	memory, err := system.Meminfo()
	if memory.MemTotalBytes == nil {
		return 0, cmp.Or(err, errors.New("/proc/meminfo gives no total"))
	}
	return int64(*memory.MemTotalBytes), nil
}
