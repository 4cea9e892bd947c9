package proc

import (
	"os"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
)

// OpenFiles lists the plain files of processes whose path is wanted. Others are not touched, since a file may lie
// on a mount that hangs. A file that has no name left has the path that it had, and " (deleted)".
func OpenFiles(pids []int, wanted func(path string) bool) (files []OpenFile) {
	for _, pid := range pids {
		descriptors, _ := read(pid, procfs.Proc.FileDescriptors)
		for _, fd := range descriptors {
			link := "/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(int(fd))
			path, err := os.Readlink(link)
			file := OpenFile{Path: path}
			if err != nil || !wanted(path) || unix.Stat(link, &file.Stat_t) != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
				continue
			}
			// The link's own mode is the one that the file was opened with.
			info, err := os.Lstat(link)
			file.Writable = err == nil && info.Mode()&0o200 != 0
			files = append(files, file)
		}
	}
	return files
}

// Written sums the calls and the bytes with which processes, and the children that they have reaped, have written to anything.
func Written(pids []int) (total share.Amount) {
	for _, pid := range pids {
		// The second figure covers mapped files, and the first those in memory.
		io, _ := read(pid, procfs.Proc.IO)
		total = total.Plus(share.Amount{Items: int64(io.SyscW), Bytes: int64(max(io.WChar, io.WriteBytes))})
	}
	return total
}
