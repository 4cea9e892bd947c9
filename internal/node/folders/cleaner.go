package folders

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
)

// The folders of failed attempts are kept for a look, within these bounds.
const (
	failedFolderAge   = 15 * time.Minute
	maxFailedFolders  = 20
	maxFailedDirBytes = 1 << 30 // in all
)

// maxSpareFolders bounds the empty folders that wait to be used again. Making and removing its two folders
// is a fifth of the cost of a short task, since each takes and frees a block on the disk; renaming does not.
const maxSpareFolders = 128

// Cleaner removes folders in the background, so that nothing else waits for the disk. It is safe for concurrent use.
type Cleaner struct {
	layout     Layout
	log        *slog.Logger
	wake       chan struct{}
	spares     chan string
	sparesMade int // belongs to Run

	mu sync.Mutex
	// next is the work that is queued.
	next *batch
	// failed are the folders that are kept, oldest first.
	failed []Failed
}

type batch struct {
	remove, recycle []string
	keep            []Failed
	done            chan struct{}
}

func newBatch() *batch { return &batch{done: make(chan struct{})} }

// Failed is the folder of a failed attempt.
type Failed struct {
	Path, User string
	Taken      share.Amount
	since      time.Time
}

// NewCleaner starts nothing; see Run.
func NewCleaner(layout Layout, log *slog.Logger) *Cleaner {
	return &Cleaner{layout: layout, log: log, wake: make(chan struct{}, 1), spares: make(chan string, maxSpareFolders), next: newBatch()}
}

// Remove queues folders for removal, failed attempts' too.
func (c *Cleaner) Remove(paths ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next.remove = append(c.next.remove, paths...)
	c.failed = slices.DeleteFunc(c.failed, func(f Failed) bool { return slices.Contains(paths, f.Path) })
	loop.Wake(c.wake)
}

// Finished takes the folders of an attempt that has no process.
func (c *Cleaner) Finished(id, user string, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next.recycle = append(c.next.recycle, c.layout.Temp(id))
	if failed {
		c.next.keep = append(c.next.keep, Failed{Path: c.layout.Work(id), User: user, since: time.Now()})
	} else {
		c.next.recycle = append(c.next.recycle, c.layout.Work(id))
	}
	loop.Wake(c.wake)
}

// Failed lists the folders that are kept.
func (c *Cleaner) Failed() []Failed {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.failed)
}

// CatchUp returns once all that is queued now has been done, or ctx has ended.
func (c *Cleaner) CatchUp(ctx context.Context) {
	c.mu.Lock()
	done := c.next.done
	c.mu.Unlock()
	loop.Wake(c.wake)
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// Run does what is queued, once more after ctx has ended. The next incarnation removes the folders that this one kept.
func (c *Cleaner) Run(ctx context.Context) {
	tick := time.NewTicker(time.Minute) // for the age of failed attempts' folders
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-c.wake:
		}
		c.sweep()
	}
}

func (c *Cleaner) sweep() {
	c.mu.Lock()
	work := c.next
	c.next = newBatch()
	c.mu.Unlock()
	defer close(work.done)
	for i := range work.keep {
		work.keep[i].Taken = new(dirtree.Meter).Folder(work.keep[i].Path)
	}
	unusable := slices.DeleteFunc(work.recycle, c.recycle)
	for _, path := range slices.Concat(unusable, work.remove, c.keep(work.keep)) {
		if err := executor.RemoveAll(path); err != nil {
			c.log.Warn("cannot remove a folder", "error", err)
		}
	}
}

// keep adds to the folders of failed attempts, and returns those that no longer fit the bounds.
func (c *Cleaner) keep(more []Failed) (dropped []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var young []Failed
	for _, f := range slices.Concat(c.failed, more) {
		if f.Taken.Bytes > maxFailedDirBytes || time.Since(f.since) > failedFolderAge {
			dropped = append(dropped, f.Path)
		} else {
			young = append(young, f)
		}
	}
	if len(more) > 0 {
		share.Reclaim(young, share.Amount{Items: maxFailedFolders, Bytes: maxFailedDirBytes},
			func(f Failed) (string, share.Amount) { return f.User, share.One(f.Taken.Bytes) },
			func(oldest Failed) bool {
				dropped = append(dropped, oldest.Path)
				return true
			})
	}
	c.failed = slices.DeleteFunc(young, func(f Failed) bool { return slices.Contains(dropped, f.Path) })
	return dropped
}

// Provide puts an empty folder at path.
func (c *Cleaner) Provide(path string) error {
	select {
	case spare := <-c.spares:
		if syscall.Rename(spare, path) == nil {
			return nil
		}
		c.Remove(spare)
	default:
	}
	err := os.Mkdir(path, 0o700)
	if !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := executor.RemoveAll(path); err != nil {
		return err
	}
	return os.MkdirAll(path, 0o700)
}

// recycle takes a folder as a spare, if it is as good as new.
func (c *Cleaner) recycle(path string) bool {
	if len(c.spares) == cap(c.spares) || !isAsNew(path) {
		return false
	}
	c.sparesMade++
	spare := c.layout.spare(strconv.Itoa(c.sparesMade))
	if syscall.Rename(path, spare) != nil {
		return false
	}
	c.spares <- spare
	return true
}

// isAsNew runs twice for each attempt, so it avoids os.File, which would register the folder with the poller.
func isAsNew(path string) bool {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	var stat syscall.Stat_t
	if syscall.Fstat(fd, &stat) != nil || stat.Mode&0o7777 != 0o700 || int(stat.Uid) != os.Geteuid() || stat.Size > 4096 {
		return false
	}
	var listing [1024]byte
	for {
		n, err := syscall.ReadDirent(fd, listing[:])
		if err != nil || n == 0 {
			return err == nil
		}
		if _, names, _ := syscall.ParseDirent(listing[:n], 1, nil); names > 0 {
			return false
		}
	}
}
