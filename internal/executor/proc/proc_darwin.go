package proc

import (
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
)

const stateZombie = 5

func all() (pids []int) {
	rows, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range rows {
		pids = append(pids, int(rows[i].Proc.P_pid))
	}
	return pids
}

// Lookup describes one process, if it exists.
func Lookup(pid int) (Process, bool) {
	row, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return Process{}, false
	}
	return Process{PID: pid, Parent: int(row.Eproc.Ppid), Threads: 1, Name: unix.ByteSliceToString(row.Proc.P_comm[:]),
		Start: uint64(row.Proc.P_starttime.Nano()), Dead: row.Proc.P_stat == stateZombie}, true
}

func childLister() func(pid int) (children []int, threads int) { return childrenInTable() }

// WithMark calls start. This system has no marks.
func WithMark(_ Mark, start func() error) error { return start() }

// MarkOf gives no mark.
func MarkOf(int) Mark { return 0 }

// Attributes starts a process in a session of its own.
func Attributes(account *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Credential: account}
}

// OpenFiles lists none on this system, which runs no node manager.
func OpenFiles([]int, func(string) bool) []OpenFile { return nil }

// Written counts nothing on this system, which runs no node manager.
func Written([]int) share.Amount { return share.Amount{} }

// Resident counts nothing on this system, which runs no node manager.
func Resident([]int) int64 { return 0 }
