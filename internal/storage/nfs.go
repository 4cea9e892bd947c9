package storage

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

// An NFS client answers from its cache for up to a minute: with a file's old size, and with "no such file"
// for a name that another host has made since. It drops a cached name once it sees that the folder has
// changed. See "Attribute caching" and "Directory entry caching" in nfs(5).

const (
	firstStalePause = 10 * time.Millisecond
	// lastStalePause makes the pauses add up to 10 s.
	lastStalePause = 5120 * time.Millisecond
)

// uncached runs op on p, and again if its failure may have come from a cache or a stale handle.
func uncached(ctx context.Context, p Path, op func() error) error {
	err := op()
	if errors.Is(err, fs.ErrNotExist) {
		refreshAbove(p)
		err = op()
	}
	for pause := firstStalePause; isTransientOnNFS(err) && pause <= lastStalePause; pause *= 2 {
		if !loop.Sleep(ctx, pause) {
			return errors.Join(err, ctx.Err())
		}
		refreshAbove(p)
		err = op()
	}
	return err
}

// isTransientOnNFS includes EBUSY, which removing a file gives until a process of this host, such as a losing attempt, has closed it.
func isTransientOnNFS(err error) bool {
	return errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.EBUSY)
}

// refreshAbove goes down from the root, since any folder on the way may hold the name that is out of date.
func refreshAbove(p Path) {
	if p.Name != "/" {
		refreshAbove(p.Dir())
		refresh(p.Dir().Name)
	}
}
