package proc

import (
	"os"

	"github.com/prometheus/procfs"
)

// Resident sums the memory of processes, and counts a page that they share once for each.
func Resident(pids []int) (total int64) {
	for _, pid := range pids {
		statm, _ := read(pid, procfs.Proc.Statm)
		total += int64(statm.ResidentBytes())
	}
	return total
}

// Proportional sums the memory of processes, and counts a shared page once. It is far slower than Resident.
func Proportional(pids []int) (total int64) {
	for _, pid := range pids {
		if rollup, found := read(pid, procfs.Proc.ProcSMapsRollup); found {
			total += int64(rollup.Pss)
		} else {
			total += Resident([]int{pid})
		}
	}
	return total
}

// OwnPeakResident is the most memory that this process has held.
func OwnPeakResident() int64 {
	status, _ := read(os.Getpid(), procfs.Proc.NewStatus)
	return int64(status.VmHWM)
}
