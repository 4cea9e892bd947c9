// Package diskspace measures and sets aside blocks of a disk.
package diskspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Used returns the bytes of disk that the files below a folder take. Those that go meanwhile do not count.
func Used(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			bytes += Of(info)
		}
		return nil
	})
	return bytes
}

// ID returns a short name for the file system of a path, which no other has on any machine, or "" if it cannot tell.
// Containers that share a disk get the same.
func ID(path string) string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	info, err := os.Stat(path)
	if bootErr != nil || err != nil {
		return ""
	}
	return fmt.Sprintf("%.13s-%x", boot, info.Sys().(*syscall.Stat_t).Dev)
}

// Of returns the bytes of disk that a file takes.
func Of(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// IsFull reports whether an error says that a disk, or a quota on it, is used up.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
