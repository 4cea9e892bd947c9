package proc

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const stateZombie = 5

// Table lists all processes.
func Table() []Process {
	rows, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	table := make([]Process, len(rows))
	for i := range rows {
		row := &rows[i]
		table[i] = Process{PID: int(row.Proc.P_pid), Parent: int(row.Eproc.Ppid), Group: int(row.Eproc.Pgid),
			Start: uint64(row.Proc.P_starttime.Nano()), Dead: row.Proc.P_stat == stateZombie}
	}
	return table
}

// WithMark calls start. This system has no marks.
func WithMark(_ Mark, start func() error) error { return start() }

// MarkOf gives no mark.
func MarkOf(int) Mark { return 0 }

// Attributes starts a process in a session of its own.
func Attributes(account *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Credential: account}
}
