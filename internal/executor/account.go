package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/dirtree"
)

// OwnerOf returns the account that a task's folder was given to, or nil if it is this process's own or is missing.
// The folder's parent is never the task's to write, so the answer cannot change before it is used.
func OwnerOf(dir string) *syscall.Credential {
	var stat unix.Stat_t
	if os.Geteuid() != 0 || unix.Lstat(dir, &stat) != nil || stat.Uid == 0 || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	return &syscall.Credential{Uid: stat.Uid, Gid: stat.Gid}
}

// Give hands an empty folder to an account, if there is one.
func Give(dir string, account *syscall.Credential) error {
	if account == nil {
		return nil
	}
	return os.Lchown(dir, int(account.Uid), int(account.Gid))
}

// MayExecute asks with the rights in force, where access(2) would ask with the process's.
func MayExecute(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}

// OpenPlain opens a file that a task made, and gives its size. It refuses a link, and never waits on a pipe.
func OpenPlain(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0, errors.Join(fmt.Errorf("%s is not a plain file", path), err, file.Close())
	}
	return file, info.Size(), nil
}

// RemoveAll removes a task's folder. It empties the folder with its owner's rights, so nothing that a task
// links or moves there goes unless the task could have removed it.
func RemoveAll(dir string) error {
	if err := unix.Rmdir(dir); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if owner := OwnerOf(dir); owner != nil {
		if err := As(owner, func() error { return dirtree.Empty(dir) }); err != nil {
			return fmt.Errorf("as user %d: %w", owner.Uid, err)
		}
		return os.Remove(dir)
	}
	return dirtree.Remove(dir)
}
