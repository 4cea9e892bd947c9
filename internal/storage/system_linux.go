package storage

import (
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// refresh has a network file system ask its server about a file or folder. Any error shows in the next call.
func refresh(name string) {
	_ = unix.Statx(unix.AT_FDCWD, name, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
}

// processUmask avoids umask(2), which can only be read by changing it under other goroutines.
func processUmask() fs.FileMode {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "\nUmask:\t")
	text, _, _ := strings.Cut(rest, "\n")
	mask, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return swapUmask()
	}
	return fs.FileMode(mask)
}
