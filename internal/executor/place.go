package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/storage/unpack"
)

// placeFiles copies rather than links, so that a task that writes to a file spoils it for no other.
func placeFiles(ctx context.Context, task *Task, dir string) error {
	if len(task.Files) == 0 {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range task.Files {
		if err := placeFileAs(ctx, file, root, task.Account); err != nil {
			return fmt.Errorf("cannot place %q in the task's folder: %w", file.Name, err)
		}
	}
	if task.Umask == ability.UsualUmask && umask.Current() == ability.UsualUmask {
		return nil
	}
	return As(task.Account, func() error { return applyUmask(root, task) })
}

// applyUmask gives placed files the modes that the task would have made them with, whatever this process's umask is.
// The task's folder itself stays closed to others, and its owner keeps every right.
// As with tar, a file from an archive only loses rights, so that a private key stays private.
func applyUmask(root *os.Root, task *Task) error {
	shipped := map[string]bool{}
	for _, file := range task.Files {
		shipped[filepath.Clean(file.Name)] = true
	}
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o666)
		switch {
		case !entry.IsDir() && !shipped[path]:
			mode = info.Mode().Perm()
		case info.Mode()&0o100 != 0:
			mode = 0o777
		}
		return root.Chmod(path, mode&^fs.FileMode(task.Umask&0o077))
	})
}

// placeFileAs hands the account an open file, since the folder that holds it is closed to all but the node.
func placeFileAs(ctx context.Context, file File, root *os.Root, account *syscall.Credential) error {
	if account != nil {
		source, err := os.Open(file.Path)
		if err != nil {
			return Fault(err)
		}
		defer source.Close()
		if err := source.Chmod(0o444); err != nil {
			return Fault(err)
		}
		file.Path = fmt.Sprint("/proc/self/fd/", source.Fd())
	}
	return As(account, func() error { return placeFile(ctx, file, root) })
}

func placeFile(ctx context.Context, file File, root *os.Root) error {
	if !filepath.IsLocal(file.Name) {
		return errors.New("its name must be a relative path that stays inside the folder")
	}
	// Through root, so that a link from an earlier archive cannot lead outside.
	if err := root.MkdirAll(filepath.Dir(file.Name), 0o755); err != nil {
		return err
	}
	if file.Archive {
		return unpack.Extract(ctx, file.Path, filepath.Join(root.Name(), file.Name), unpack.Limits{})
	}
	source, err := os.Open(file.Path)
	if err != nil {
		return err
	}
	defer source.Close()
	mode := fs.FileMode(0o644)
	if file.Executable {
		mode = 0o755
	}
	target, err := root.OpenFile(file.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	// In pieces, so that a stop need not wait for a large file.
	for err == nil {
		_, err = io.CopyN(target, source, 64<<20)
		err = cmp.Or(ctx.Err(), err)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, target.Close())
}
