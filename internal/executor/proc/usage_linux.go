package proc

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor/dirtree"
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

// Unmapped sums what processes hold in memfds and deleted files of /dev/shm, beyond what Resident counts of that.
func Unmapped(pids []int) (total int64) {
	inMemory := func(path string) bool {
		return strings.HasPrefix(path, "/memfd:") || strings.HasPrefix(path, "/dev/shm/") && strings.HasSuffix(path, " (deleted)")
	}
	var meter dirtree.Meter
	for _, file := range OpenFiles(pids, inMemory) {
		total += meter.File(&file.Stat_t).Bytes
	}
	for i := 0; i < len(pids) && total > 0; i++ {
		status, _ := read(pids[i], procfs.Proc.NewStatus)
		total -= int64(status.RssShmem)
	}
	return max(total, 0)
}

// MachineShared is all the memory that such files take on the machine. It costs one system call.
func MachineShared() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	return int64(info.Sharedram) * int64(info.Unit)
}

// OpenFiles lists the plain files of processes whose path is wanted. Others are not touched, since a file may lie
// on a mount that hangs. A file that has no name left has the path that it had, and " (deleted)".
func OpenFiles(pids []int, wanted func(path string) bool) (files []OpenFile) {
	for _, pid := range pids {
		descriptors, _ := read(pid, procfs.Proc.FileDescriptors)
		for _, fd := range descriptors {
			link := "/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(int(fd))
			path, err := os.Readlink(link)
			file := OpenFile{Path: path}
			if err != nil || !wanted(path) || unix.Stat(link, &file.Stat_t) != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
				continue
			}
			// The link's own mode is the one that the file was opened with.
			info, err := os.Lstat(link)
			file.Writable = err == nil && info.Mode()&0o200 != 0
			files = append(files, file)
		}
	}
	return files
}

// Written sums the calls and the bytes with which processes, and the children that they have reaped, have written to anything.
func Written(pids []int) (total share.Amount) {
	for _, pid := range pids {
		// The second figure covers mapped files, and the first those in memory.
		io, _ := read(pid, procfs.Proc.IO)
		total = total.Plus(share.Amount{Items: int64(io.SyscW), Bytes: int64(max(io.WChar, io.WriteBytes))})
	}
	return total
}
