package cgroup

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
)

// Enter makes the next process that this thread starts with attr begin life in the group, so that nothing
// of it ever runs outside. Call leave once it has started.
//
// The goroutine must be locked to a thread other than the process's first. In v1 that thread itself
// visits the group, which spares the kernel's global lock on moving whole processes; and since memory
// is charged to the first thread's group, none of the caller's is charged here.
func (g *Group) Enter(attr *syscall.SysProcAttr) (leave func() error, err error) {
	if g.root.mode == V2 {
		fd, err := syscall.Open(g.cpu, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: g.cpu, Err: err}
		}
		attr.UseCgroupFD, attr.CgroupFD = true, fd
		return func() error { return syscall.Close(fd) }, nil
	}
	const thisThread = "0"
	leave = func() (err error) {
		for _, dir := range g.dirs() {
			err = errors.Join(err, write(filepath.Dir(filepath.Dir(dir)), "tasks", thisThread))
		}
		return err
	}
	for _, dir := range g.dirs() {
		if err := write(dir, "tasks", thisThread); err != nil {
			return nil, errors.Join(err, leave())
		}
	}
	return leave, nil
}
