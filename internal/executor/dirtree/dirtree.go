// Package dirtree measures and removes folders that tasks have filled.
//
// Such a folder may be deeper than a path is long or than files may be open, and its task may still be changing it.
// So a walk holds two descriptors, follows no link, and stays on one file system.
package dirtree

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
)

// Remove removes what is at path, if anything.
func Remove(path string) error {
	if err := os.Remove(path); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := Empty(path); err != nil {
		return err
	}
	return os.Remove(path)
}

// Empty removes all that is in a folder, also from folders that are read-only. It goes on past an error, and returns the first.
func Empty(dir string) error {
	return walk(dir, func(parent int, name string, stat *unix.Stat_t) error {
		if !isFolder(stat) {
			return unix.Unlinkat(parent, name, 0)
		} else if stat.Mode&0o700 != 0o700 {
			return unix.Fchmodat(parent, name, 0o700, 0)
		}
		return nil
	}, func(parent int, name string) error { return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) })
}

// Meter counts the inodes and the bytes of disk that files take, each file once. Its zero value has seen none.
type Meter struct{ seen map[fileID]bool }

// Folder measures a folder with all in it. What cannot be read is not counted.
func (m *Meter) Folder(dir string) (taken share.Amount) {
	_ = walk(dir, func(_ int, _ string, stat *unix.Stat_t) error {
		// Only a file with several names can come up again, and remembering all would take much memory.
		if stat.Nlink > 1 && !isFolder(stat) {
			taken = taken.Plus(m.File(stat))
		} else {
			taken = taken.Plus(sizeOf(stat))
		}
		return nil
	}, func(int, string) error { return nil })
	return taken
}

// File measures a file, unless it has done so before.
func (m *Meter) File(stat *unix.Stat_t) share.Amount {
	if m.seen[idOf(stat)] {
		return share.Amount{}
	} else if m.seen == nil {
		m.seen = map[fileID]bool{}
	}
	m.seen[idOf(stat)] = true
	return sizeOf(stat)
}

// Bytes measures one folder by itself.
func Bytes(dir string) int64 { return new(Meter).Folder(dir).Bytes }

func sizeOf(stat *unix.Stat_t) share.Amount { return share.One(stat.Blocks * 512) }

func isFolder(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID { return fileID{uint64(stat.Dev), stat.Ino} } //nolint:unconvert // Dev's type differs by system

// level is a folder on the way down.
type level struct {
	id      fileID
	name    string
	pending []string
}

type walker struct {
	// visit sees the top and all below it, and leave each folder below the top, after all in it.
	visit func(parent int, name string, stat *unix.Stat_t) error
	leave func(parent int, name string) error

	folder *os.File
	fd     int
	levels []level
}

var errMoved = errors.New("a folder in it was moved meanwhile")

func walk(top string, visit func(int, string, *unix.Stat_t) error, leave func(int, string) error) error {
	w := &walker{visit: visit, leave: leave, fd: unix.AT_FDCWD}
	defer func() { w.folder.Close() }()
	first := w.step(top)
	for len(w.levels) > 0 {
		here := &w.levels[len(w.levels)-1]
		var err error
		if len(here.pending) > 0 {
			name := here.pending[0]
			here.pending = here.pending[1:]
			err = w.step(name)
		} else {
			err = w.ascend()
		}
		if !errors.Is(err, fs.ErrNotExist) {
			first = cmp.Or(first, err)
		}
	}
	if first != nil {
		return &fs.PathError{Op: "clear", Path: top, Err: first}
	}
	return nil
}

// step visits a name, and goes down into it if it is a folder.
func (w *walker) step(name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(w.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if isFolder(&stat) && len(w.levels) > 0 && idOf(&stat).device != w.levels[0].id.device {
		return unix.EXDEV
	}
	if err := w.visit(w.fd, name, &stat); err != nil || !isFolder(&stat) {
		return err
	}
	if err := w.enter(name, idOf(&stat)); err != nil {
		return err
	}
	names, err := w.folder.Readdirnames(-1)
	w.levels = append(w.levels, level{idOf(&stat), name, names})
	return err
}

// ascend ends the walk if it cannot find the way back.
func (w *walker) ascend() error {
	left := w.levels[len(w.levels)-1]
	w.levels = w.levels[:len(w.levels)-1]
	if len(w.levels) == 0 {
		return nil
	}
	if err := w.enter("..", w.levels[len(w.levels)-1].id); err != nil {
		w.levels = nil
		return err
	}
	return w.leave(w.fd, left.name)
}

func (w *walker) enter(name string, want fileID) error {
	fd, err := unix.Openat(w.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || idOf(&stat) != want {
		unix.Close(fd)
		return cmp.Or(err, errMoved)
	}
	w.folder.Close()
	w.folder, w.fd = os.NewFile(uintptr(fd), name), fd
	return nil
}
