package executor

import (
	"net"
	"syscall"

	"example.com/jobtracker/internal/executor/proc"
)

func pipeCloseOnExec() (fds [2]int, err error) {
	err = syscall.Pipe2(fds[:], syscall.O_CLOEXEC)
	return fds, err
}

// Peer gives the process and the user at the other end of a Unix socket, or zeros.
func Peer(conn net.Conn) (pid int, uid uint32) {
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // fails only on a closed connection
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid, uid = int(peer.Pid), peer.Uid
			}
		})
	}
	return pid, uid
}

// holdMoreThan counts shared pages once, but only when the quick sum is too high.
func holdMoreThan(pids []int, bytes int64) bool {
	return proc.Resident(pids) > bytes && proc.Proportional(pids) > bytes
}
