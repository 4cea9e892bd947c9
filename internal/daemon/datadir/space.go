package datadir

import "syscall"

// Space returns the bytes that an ordinary user may still write on the disk of a path, and the disk's size.
func Space(path string) (free, total int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(path, &disk); err != nil {
		return 0, 0, err
	}
	block := uint64(disk.Bsize)
	return int64(disk.Bavail * block), int64(disk.Blocks * block), nil
}
