package storage

import (
	"golang.org/x/sys/unix"
)

// refresh has a network file system ask its server about a file or folder. Any error shows in the next call.
func refresh(name string) {
	_ = unix.Statx(unix.AT_FDCWD, name, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
}
