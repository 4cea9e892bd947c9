package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strconv"
	"time"

	"github.com/colinmarc/hdfs/v2"
)

// modeBits are the bits of an Info.Mode.
const modeBits = fs.ModePerm | fs.ModeSticky | fs.ModeSetgid | fs.ModeSetuid

var errNotOnS3 = errors.New("S3 has no modes, owners or replicas, and an object can be neither touched nor appended to")

// onTree runs one of two functions on p's store. S3 has no way to do what they do.
func (c *Client) onTree(ctx context.Context, op string, p Path, local func() error, remote func(*hdfs.Client) error) error {
	return c.do(op, p, func(s store) error {
		switch h := hdfsOf(s); {
		case h != nil:
			return h.do(ctx, func(client *hdfs.Client, _ bool) error { return remote(client) })
		case p.IsLocal():
			return change(ctx, p, local)
		}
		return errNotOnS3
	})
}

// hdfsOf gives nil for any other kind of store.
func hdfsOf(s store) *hdfsFS {
	t, _ := s.(treeStore)
	h, _ := t.tree.(*hdfsFS)
	return h
}

// Chmod sets the mode of a file or folder.
func (c *Client) Chmod(ctx context.Context, p Path, mode fs.FileMode) error {
	onHDFS := mode.Perm()
	if mode&fs.ModeSticky != 0 {
		onHDFS |= 0o1000 // the library sends the number as it is
	}
	return c.onTree(ctx, "chmod", p, func() error { return os.Chmod(p.Name, mode) }, func(h *hdfs.Client) error { return h.Chmod(p.Name, onHDFS) })
}

// Chown sets an owner and a group by name. An empty one stays as it is.
func (c *Client) Chown(ctx context.Context, p Path, owner, group string) error {
	return c.onTree(ctx, "chown", p, func() error { return localChown(p, owner, group) }, func(h *hdfs.Client) error { return h.Chown(p.Name, owner, group) })
}

func localChown(p Path, owner, group string) error {
	if u, err := user.Lookup(owner); err == nil {
		owner = u.Uid
	}
	if g, err := user.LookupGroup(group); err == nil {
		group = g.Gid
	}
	ids := []int{-1, -1}
	for i, name := range []string{owner, group} {
		if id, err := strconv.ParseUint(name, 10, 32); err == nil {
			ids[i] = int(id)
		} else if name != "" {
			return fmt.Errorf("this machine has no user or group %q", name)
		}
	}
	return os.Chown(p.Name, ids[0], ids[1])
}

// SetTime sets when a file or folder was last changed and read. HDFS keeps whole seconds.
func (c *Client) SetTime(ctx context.Context, p Path, t time.Time) error {
	return c.onTree(ctx, "touch", p, func() error { return os.Chtimes(p.Name, t, t) }, func(h *hdfs.Client) error { return h.Chtimes(p.Name, t, t) })
}

var errNoReplicas = errors.New("only HDFS has replicas")

// SetReplication asks HDFS to keep that many replicas of a file.
func (c *Client) SetReplication(ctx context.Context, p Path, replicas uint16) error {
	return c.onTree(ctx, "replicate", p, func() error { return errNoReplicas }, func(h *hdfs.Client) error { return h.SetReplication(p.Name, replicas) })
}

// HasReplicas reports whether each block of a file on HDFS has just that many replicas.
func (c *Client) HasReplicas(ctx context.Context, p Path, replicas uint16) (has bool, err error) {
	err = c.onTree(ctx, "replicate", p, func() error { return errNoReplicas }, func(h *hdfs.Client) error {
		counts, err := h.BlockReplicaCounts(p.Name)
		has = !slices.ContainsFunc(counts, func(n int) bool { return n != int(replicas) })
		return err
	})
	return has, err
}

// Append writes at the end of a file that exists. Unlike with Create, what is written stays even if Close is not reached.
func (c *Client) Append(ctx context.Context, p Path) (Writer, error) {
	return call(c, "append to", p, func(s store) (Writer, error) {
		switch h := hdfsOf(s); {
		case h != nil:
			return h.appendTo(ctx, p)
		case p.IsLocal():
			f, err := os.OpenFile(p.Name, os.O_WRONLY|os.O_APPEND, 0)
			return localWriter{f}, err
		}
		return nil, errNotOnS3
	})
}

// TrashInterval is how long the name node of p's store keeps what is deleted. It is 0 if it has no trash, or there is none.
func (c *Client) TrashInterval(ctx context.Context, p Path) (time.Duration, error) {
	return call(c, "ask about the trash of", p, func(s store) (interval time.Duration, err error) {
		if h := hdfsOf(s); h != nil {
			err = h.do(ctx, func(*hdfs.Client, bool) error {
				interval = time.Duration(h.defaults.TrashInterval) * time.Minute
				return nil
			})
		}
		return interval, err
	})
}
