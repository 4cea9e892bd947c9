package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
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

// RemoveAll removes a task's folder, also one in which the task left read-only folders. It empties the folder with
// its owner's rights, so nothing that a task links or moves there goes unless the task could have removed it.
func RemoveAll(dir string) error {
	if err := unix.Rmdir(dir); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	owner := OwnerOf(dir)
	if owner == nil {
		return removeTree(dir)
	}
	err := As(owner, func() error {
		_ = os.Chmod(dir, 0o700) // if that was needed, the next call says so
		entries, err := os.ReadDir(dir)
		for _, entry := range entries {
			err = errors.Join(err, removeTree(filepath.Join(dir, entry.Name())))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("as user %d: %w", owner.Uid, err)
	}
	return os.Remove(dir)
}

func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // what stays locked is reported below
		}
		return nil
	})
	return os.RemoveAll(dir)
}
