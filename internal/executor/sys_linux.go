package executor

import "syscall"

func pipeCloseOnExec() (fds [2]int, err error) {
	err = syscall.Pipe2(fds[:], syscall.O_CLOEXEC)
	return fds, err
}
