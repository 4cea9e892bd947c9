package executor

import (
	"errors"
	"net"
	"syscall"
)

func pipeCloseOnExec() (fds [2]int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err = syscall.Pipe(fds[:]); err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	return fds, err
}

func supervise(string, string) error {
	return errors.New("a node manager needs Linux; on this system, use the client and the local runner")
}

// Peer tells nothing on this system, which runs no node manager.
func Peer(net.Conn) (pid int, uid uint32) { return 0, 0 }

// holdMoreThan is never asked: this system's local runner refuses a limit on memory.
func holdMoreThan([]int, int64) bool { return false }

// As calls work. Acting as another account needs Linux.
func As(account *syscall.Credential, work func() error) error {
	if account != nil {
		return Fault(errors.New("tasks run as other accounts only on Linux"))
	}
	return work()
}

const openForPassing = syscall.O_RDONLY
