package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"syscall"
)

// localFS is the operating system's file system, which may be NFS.
type localFS struct{ client *Client }

func localInfo(p Path, fi fs.FileInfo) Info {
	info := Info{Path: p, IsDir: fi.IsDir(), BlockSize: defaultBlockSize, ModTime: fi.ModTime(), Mode: fi.Mode() & modeBits, Replication: 1}
	if !info.IsDir {
		info.Size = fi.Size()
	}
	if fi.Mode().IsRegular() {
		// Not the inode, which some shared file systems number afresh on each machine.
		info.Version = versionOf(info.ModTime.UnixNano())
	}
	if st, ok := fi.Sys().(*syscall.Stat_t); ok {
		info.Owner, info.Group = strconv.Itoa(int(st.Uid)), strconv.Itoa(int(st.Gid))
	}
	return info
}

// underFile reports a path that leads through a file as missing, as the other stores do.
func underFile(err error) error {
	if errors.Is(err, syscall.ENOTDIR) {
		return syscall.ENOENT
	}
	return err
}

func statUncached(ctx context.Context, p Path) (fi fs.FileInfo, err error) {
	err = uncached(ctx, p, func() error {
		refresh(p.Name)
		fi, err = os.Stat(p.Name)
		return err
	})
	return fi, err
}

func (localFS) stat(ctx context.Context, p Path) (Info, error) {
	fi, err := statUncached(ctx, p)
	if err != nil {
		return Info{}, underFile(err)
	}
	return localInfo(p, fi), nil
}

func (localFS) list(ctx context.Context, dir Path) ([]Info, error) {
	var entries []fs.DirEntry
	err := uncached(ctx, dir, func() (err error) {
		entries, err = os.ReadDir(dir.Name)
		return err
	})
	if err != nil {
		return nil, underFile(err)
	}
	infos := make([]Info, 0, len(entries))
	for _, entry := range entries {
		p := dir.Join(entry.Name())
		fi, err := statUncached(ctx, p)
		if err != nil && entry.Type() == fs.ModeSymlink {
			// A broken link is listed, so that reading it fails instead of its data being left out.
			fi, err = os.Lstat(p.Name)
		}
		if err == nil {
			infos = append(infos, localInfo(p, fi))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return infos, nil
}

type localWriter struct{ *os.File }

func (w localWriter) Close() error { return errors.Join(w.Sync(), w.File.Close()) }
func (w localWriter) Discard()     { w.File.Close() }

// withMode runs op with the mode for a new file or folder, from which the kernel takes the process's umask.
func (l localFS) withMode(ctx context.Context, p Path, mode fs.FileMode, op func(fs.FileMode) error) error {
	umask, err := l.client.localUmask()
	if err != nil {
		return err
	}
	return change(ctx, p, func() error { return op(mode &^ umask) })
}

// change runs op unless the caller has been cancelled.
func change(ctx context.Context, p Path, op func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return uncached(ctx, p, op)
}

func (l localFS) createNew(ctx context.Context, p Path) (Writer, error) {
	var w localWriter
	err := l.withMode(ctx, p, 0o666, func(mode fs.FileMode) (err error) {
		w.File, err = os.OpenFile(p.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (l localFS) mkdir(ctx context.Context, dir Path) error {
	err := l.withMode(ctx, dir, 0o777, func(mode fs.FileMode) error { return os.Mkdir(dir.Name, mode) })
	if errors.Is(err, fs.ErrExist) {
		if fi, statErr := statUncached(ctx, dir); statErr != nil || fi.IsDir() {
			return statErr
		}
	}
	return err
}

func (l localFS) mkdirAll(ctx context.Context, dir Path) error {
	return l.withMode(ctx, dir, 0o777, func(mode fs.FileMode) error {
		err := os.MkdirAll(dir.Name, mode)
		if errors.Is(err, fs.ErrExist) { // another host has made a folder on the way
			refreshAbove(dir)
			err = os.MkdirAll(dir.Name, mode)
		}
		return err
	})
}

func (localFS) remove(ctx context.Context, p Path) error {
	return change(ctx, p, func() error { return os.Remove(p.Name) })
}

func (localFS) removeAll(ctx context.Context, p Path) error {
	refreshAbove(p) // RemoveAll would believe a cached "no such file"
	return change(ctx, p, func() error { return os.RemoveAll(p.Name) })
}

func (localFS) rename(ctx context.Context, from, to Path) error {
	return change(ctx, from, func() error {
		refresh(to.Dir().Name)
		return os.Rename(from.Name, to.Name)
	})
}

func (localFS) close() {}

func (localFS) syncDir(dir Path) error {
	f, err := os.Open(dir.Name)
	if err == nil {
		err = f.Sync()
		f.Close()
	}
	// Some network file systems cannot sync a folder, and a drop box cannot be opened.
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
