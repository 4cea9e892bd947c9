package executor

import (
	"errors"
	"syscall"
)

// As calls work. Acting as another account needs Linux.
func As(account *syscall.Credential, work func() error) error {
	if account != nil {
		return Fault(errors.New("tasks run as other accounts only on Linux"))
	}
	return work()
}

const openForPassing = syscall.O_RDONLY
