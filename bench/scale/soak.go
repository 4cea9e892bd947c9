package main

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

const (
	soakRetention = 5 * time.Second
	soakRounds    = 10
	// soakWindow is how many jobs may be unfinished at once.
	soakWindow = 10_000
)

// soak passes jobs through, and prints for each tenth of them what should level off.
func (r *rig) soak(ctx context.Context, nodes, jobs int) error {
	if err := r.addNodes(ctx, nodes); err != nil {
		return err
	}
	fmt.Println("   jobs done    jobs/s   CPU, µs a job   memory, MiB   disk, MiB   restart, s")
	for round, submitted := 1, 0; round <= soakRounds; round++ {
		start, before, cpuBefore := time.Now(), submitted, r.cpuSeconds()
		for goal := jobs * round / soakRounds; submitted < goal; {
			count := min(soakWindow/4, goal-submitted)
			if err := r.submit(ctx, count, ""); err != nil {
				return err
			}
			submitted += count
			if err := until(ctx, func() bool { return int64(submitted)-r.starts() < soakWindow }); err != nil {
				return err
			}
		}
		if err := until(ctx, func() bool { return r.starts() >= int64(submitted) }); err != nil {
			return err
		}
		rate := float64(submitted-before) / time.Since(start).Seconds()
		leader, err := r.Leader(ctx)
		if err != nil {
			return err
		}
		cpu := (r.cpuSeconds() - cpuBefore) * 1e6 / float64(submitted-before)
		fmt.Printf("%12d %9.0f %15.0f %13.0f %11.0f", submitted, rate, cpu, residentMiB(leader), diskMiB(leader))
		if round%3 == 1 {
			took, err := r.restart(ctx)
			if err != nil {
				return err
			}
			fmt.Printf(" %12.1f", took.Seconds())
		}
		fmt.Println()
	}
	return nil
}

// cpuSeconds is what the servers have used together. Unlike the rate, it hardly depends on what else the machine does.
func (r *rig) cpuSeconds() (seconds float64) {
	for _, server := range r.Servers {
		process, _ := procfs.NewProc(server.PID())
		stat, _ := process.Stat() // A server that is down has none.
		seconds += stat.CPUTime()
	}
	return seconds
}
