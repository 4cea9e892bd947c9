package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"syscall"

	"github.com/colinmarc/hdfs/v2"
)

// hdfsFS is one HDFS name service. The library moves between its name nodes, and the retrier
// waits out the time in which none is active.
type hdfsFS struct {
	options     hdfs.ClientOptions
	retry       *retrier
	umask       fs.FileMode
	replication int64 // 0: the name node's default
	blockSize   int64

	mu       sync.Mutex
	client   *hdfs.Client
	defaults hdfs.ServerDefaults
}

func (h *hdfsFS) connect() (*hdfs.Client, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client != nil {
		return h.client, nil
	}
	client, err := hdfs.NewClient(h.options)
	if err == nil {
		// Asked now, because the library caches the answer without a lock.
		if h.defaults, err = client.ServerDefaults(); err != nil {
			client.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("no active name node at %s (a name service needs HADOOP_CONF_DIR): %w", strings.Join(h.options.Addresses, ", "), hdfsError(err))
	}
	h.client = client
	return client, nil
}

func (h *hdfsFS) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client != nil {
		h.client.Close()
		h.client = nil
	}
}

// remoteError is a Java exception without its stack trace.
type remoteError struct{ class, message string }

func (e remoteError) Error() string { return e.class + ": " + e.message }

func hdfsError(err error) error {
	var remote hdfs.Error
	if !errors.As(err, &remote) {
		return err
	}
	message, _, _ := strings.Cut(remote.Message(), "\n")
	class := strings.TrimPrefix(path.Ext(remote.Exception()), ".")
	switch {
	case class == "ParentNotDirectoryException", class == "FileNotFoundException":
		return fs.ErrNotExist
	case class == "AccessControlException":
		return fmt.Errorf("%w: %s", fs.ErrPermission, message)
	case class == "IOException" && strings.Contains(message, "not empty"): // a rename has no class of its own for this
		return syscall.ENOTEMPTY
	}
	return remoteError{class, message}
}

func hdfsTransient(err error) bool {
	if remote, ok := errors.AsType[remoteError](err); ok {
		return remote.class == "RetriableException" || remote.class == "StandbyException" || remote.class == "SafeModeException"
	}
	for _, final := range []error{fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, syscall.EISDIR, ErrChanged, errErasureCoded} {
		if errors.Is(err, final) {
			return false
		}
	}
	return true
}

// do retries f. After a lost reply f runs again, with again set, since it may have taken effect already.
func (h *hdfsFS) do(ctx context.Context, f func(c *hdfs.Client, again bool) error) error {
	tries := 0
	return h.retry.do(ctx, func() error {
		client, err := h.connect()
		if err != nil {
			return err
		}
		tries++
		return hdfsError(f(client, tries > 1))
	})
}

func hdfsInfo(p Path, fi fs.FileInfo) Info {
	info := Info{Path: p, Size: fi.Size(), IsDir: fi.IsDir(), ModTime: fi.ModTime(), Mode: fi.Mode() & modeBits}
	if status, ok := fi.(*hdfs.FileInfo); ok {
		info.Owner, info.Group, info.Replication, info.BlockSize = status.Owner(), status.OwnerGroup(), status.Replication(), status.BlockSize()
	}
	const encryptedFlag = 2 // HAS_CRYPT
	status, _ := fi.Sys().(*hdfs.FileStatus)
	info.InEncryptionZone = status.GetFlags()&encryptedFlag != 0
	info.Version = versionOf(fileID(fi), info.ModTime.UnixMilli())
	return info
}

// underHDFSFile corrects the "permission denied" that HDFS gives for a path that leads through a file.
func underHDFSFile(c *hdfs.Client, p Path, err error) error {
	for errors.Is(err, fs.ErrPermission) && p.Name != "/" {
		p = p.Dir()
		if fi, statErr := c.Stat(p.Name); statErr == nil && !fi.IsDir() {
			return fs.ErrNotExist
		} else if !errors.Is(statErr, fs.ErrPermission) {
			break
		}
	}
	return err
}

func (h *hdfsFS) stat(ctx context.Context, p Path) (info Info, err error) {
	err = h.do(ctx, func(c *hdfs.Client, _ bool) error {
		fi, err := c.Stat(p.Name)
		if err == nil {
			info = hdfsInfo(p, fi)
		}
		return underHDFSFile(c, p, err)
	})
	return info, err
}

func (h *hdfsFS) list(ctx context.Context, dir Path) (infos []Info, err error) {
	err = h.do(ctx, func(c *hdfs.Client, _ bool) error {
		f, err := c.Open(dir.Name)
		if err != nil {
			return underHDFSFile(c, dir, err)
		}
		defer f.Close()
		if !f.Stat().IsDir() {
			return fs.ErrNotExist
		}
		entries, err := f.Readdir(0)
		infos = make([]Info, len(entries))
		for i, fi := range entries {
			infos[i] = hdfsInfo(dir.Join(fi.Name()), fi)
		}
		return err
	})
	return infos, err
}

func fileID(fi fs.FileInfo) uint64 {
	status, _ := fi.Sys().(*hdfs.FileStatus)
	return status.GetFileId()
}

var errErasureCoded = errors.New("erasure-coded files are not supported: use a folder with plain replication")

func isErasureCoded(fi fs.FileInfo) bool {
	status, _ := fi.Sys().(*hdfs.FileStatus)
	return status.GetEcPolicy() != nil
}

func (h *hdfsFS) mkdir(ctx context.Context, dir Path) error {
	return h.do(ctx, func(c *hdfs.Client, _ bool) error {
		err := c.Mkdir(dir.Name, 0o777&^h.umask)
		if errors.Is(err, fs.ErrExist) {
			if fi, statErr := c.Stat(dir.Name); statErr != nil || fi.IsDir() {
				return statErr
			}
		}
		return err
	})
}

func (h *hdfsFS) mkdirAll(ctx context.Context, dir Path) error {
	return h.do(ctx, func(c *hdfs.Client, _ bool) error { return c.MkdirAll(dir.Name, 0o777&^h.umask) })
}

func (h *hdfsFS) remove(ctx context.Context, p Path) error {
	return h.do(ctx, func(c *hdfs.Client, again bool) error {
		if again {
			return ignoreMissing(c.Remove(p.Name))
		}
		return c.Remove(p.Name)
	})
}

func (h *hdfsFS) removeAll(ctx context.Context, p Path) error {
	return h.do(ctx, func(c *hdfs.Client, _ bool) error { return c.RemoveAll(p.Name) })
}

func (h *hdfsFS) rename(ctx context.Context, from, to Path) error {
	return h.do(ctx, func(c *hdfs.Client, again bool) error {
		err := c.Rename(from.Name, to.Name)
		if again && errors.Is(err, fs.ErrNotExist) {
			_, err = c.Stat(to.Name)
		}
		return err
	})
}

// syncDir has nothing to do: the name node logs each change before it answers.
func (h *hdfsFS) syncDir(Path) error { return nil }
