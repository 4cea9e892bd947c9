package diskspace

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Allocate gives a file the blocks for its first bytes, without changing its size, so that no other
// writer can take them. On a file system that cannot do so, it does nothing.
func Allocate(file *os.File, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	for {
		switch err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes); {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, errors.ErrUnsupported):
			return nil
		default:
			return err
		}
	}
}
