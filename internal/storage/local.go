package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"syscall"
)

// localFS is the operating system's file system.
type localFS struct{}

func localInfo(p Path, fi fs.FileInfo) Info {
	info := Info{Path: p, IsDir: fi.IsDir(), BlockSize: defaultBlockSize, ModTime: fi.ModTime(), Mode: fi.Mode().Perm(), Replication: 1}
	if !info.IsDir {
		info.Size = fi.Size()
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

func (localFS) stat(_ context.Context, p Path) (Info, error) {
	fi, err := os.Stat(p.Name)
	if err != nil {
		return Info{}, underFile(err)
	}
	return localInfo(p, fi), nil
}

func (localFS) list(_ context.Context, dir Path) ([]Info, error) {
	entries, err := os.ReadDir(dir.Name)
	if err != nil {
		return nil, underFile(err)
	}
	infos := make([]Info, 0, len(entries))
	for _, entry := range entries {
		p := dir.Join(entry.Name())
		fi, err := os.Stat(p.Name)
		if err != nil {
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

type limitedFile struct {
	io.Reader
	io.Closer
}

func (localFS) open(_ context.Context, p Path, offset, length int64) (io.ReadCloser, error) {
	f, err := os.Open(p.Name)
	if err != nil {
		return nil, underFile(err)
	}
	if offset != 0 {
		if _, err := f.Seek(offset, io.SeekStart); err != nil {
			f.Close()
			return nil, err
		}
	}
	if length < 0 {
		return f, nil
	}
	return limitedFile{io.LimitReader(f, length), f}, nil
}

type localWriter struct{ *os.File }

func (w localWriter) Close() error { return errors.Join(w.Sync(), w.File.Close()) }
func (w localWriter) Discard()     { w.File.Close() }

func (localFS) createNew(ctx context.Context, p Path) (Writer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(p.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	return localWriter{f}, nil
}

func (localFS) mkdir(ctx context.Context, dir Path) error {
	err := change(ctx, func() error { return os.Mkdir(dir.Name, 0o777) })
	if errors.Is(err, fs.ErrExist) {
		if fi, statErr := os.Stat(dir.Name); statErr != nil || fi.IsDir() {
			return statErr
		}
	}
	return err
}

// change runs f unless the caller has been cancelled.
func change(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return f()
}

func (localFS) mkdirAll(ctx context.Context, dir Path) error {
	return change(ctx, func() error { return os.MkdirAll(dir.Name, 0o777) })
}

func (localFS) remove(ctx context.Context, p Path) error {
	return change(ctx, func() error { return os.Remove(p.Name) })
}

func (localFS) removeAll(ctx context.Context, p Path) error {
	return change(ctx, func() error { return os.RemoveAll(p.Name) })
}

func (localFS) rename(ctx context.Context, from, to Path) error {
	return change(ctx, func() error { return os.Rename(from.Name, to.Name) })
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
