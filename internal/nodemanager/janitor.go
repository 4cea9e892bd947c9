package nodemanager

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/loop"
)

// folders is the layout of a data folder. An empty ID gives the parent of all.
type folders struct {
	// tasks holds all that tasks must reach. It is the data folder itself, unless their accounts cannot get to that.
	data, tasks string
}

func (f folders) work(id string) string  { return filepath.Join(f.tasks, "work", id) }
func (f folders) logs(id string) string  { return filepath.Join(f.data, "logs", id) }
func (f folders) kept(id string) string  { return filepath.Join(f.tasks, "kept", id) }
func (f folders) spare(id string) string { return filepath.Join(f.tasks, "spare", id) }
func (f folders) cache() string          { return filepath.Join(f.data, "cache") }
func (f folders) yarn() string           { return filepath.Join(f.tasks, "yarn") }
func (f folders) socket() string         { return filepath.Join(f.tasks, "tasks.socket") }
func (f folders) nodeCAs() string        { return filepath.Join(f.tasks, "node-ca.pem") }

// The folders of failed attempts are kept for a look, within these bounds.
const (
	failedFolderAge   = 15 * time.Minute
	maxFailedFolders  = 20
	maxFailedDirBytes = 1 << 30 // in all
)

// maxSpareFolders bounds the empty folders that wait to be used again. Making and removing its two folders
// is a fifth of the cost of a short task, since each takes and frees a block on the disk; renaming does not.
const maxSpareFolders = 128

// janitor removes folders in the background, so that nothing else waits for the disk.
type janitor struct {
	folders folders
	log     *slog.Logger
	wake    chan struct{}
	spares  chan string

	mu       sync.Mutex
	doomed   []string
	used     []string // to remove or to use again
	toKeep   []string
	dropKept bool

	// These belong to run.
	failed      []failedFolder
	failedBytes int64
	sparesMade  int
}

type failedFolder struct {
	path  string
	since time.Time
	bytes int64
}

func (j *janitor) change(do func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	do()
	loop.Wake(j.wake)
}

func (j *janitor) remove(path string) { j.change(func() { j.doomed = append(j.doomed, path) }) }

// finished takes the folders of an attempt that has no process.
func (j *janitor) finished(id string, failed bool) {
	work := j.folders.work(id)
	j.change(func() {
		if j.used = append(j.used, executor.TempDir(work)); failed {
			j.toKeep = append(j.toKeep, work)
		} else {
			j.used = append(j.used, work)
		}
	})
}

// makeRoom gives up the folders of failed attempts.
func (j *janitor) makeRoom() { j.change(func() { j.dropKept = true }) }

// run does what is queued, once more after ctx has ended. The next run removes the folders that this one kept.
func (j *janitor) run(ctx context.Context) {
	tick := time.NewTicker(time.Minute)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-j.wake:
		}
		j.sweep()
	}
}

func (j *janitor) sweep() {
	j.mu.Lock()
	doomed, used, toKeep, dropKept := j.doomed, j.used, j.toKeep, j.dropKept
	j.doomed, j.used, j.toKeep, j.dropKept = nil, nil, nil, false
	j.mu.Unlock()
	for _, path := range used {
		if !j.recycle(path) {
			doomed = append(doomed, path)
		}
	}
	for _, path := range toKeep {
		if size := sizeOf(path); size > maxFailedDirBytes {
			doomed = append(doomed, path)
		} else {
			j.failed, j.failedBytes = append(j.failed, failedFolder{path, time.Now(), size}), j.failedBytes+size
		}
	}
	for len(j.failed) > 0 && (dropKept || len(j.failed) > maxFailedFolders || j.failedBytes > maxFailedDirBytes || time.Since(j.failed[0].since) > failedFolderAge) {
		doomed, j.failedBytes, j.failed = append(doomed, j.failed[0].path), j.failedBytes-j.failed[0].bytes, j.failed[1:]
	}
	for _, path := range doomed {
		if err := executor.RemoveAll(path); err != nil {
			j.log.Warn("cannot remove a folder", "error", err)
		}
	}
}

// provide puts an empty folder at path.
func (j *janitor) provide(path string) error {
	select {
	case spare := <-j.spares:
		if syscall.Rename(spare, path) == nil {
			return nil
		}
		j.remove(spare)
	default:
	}
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		if err = executor.RemoveAll(path); err == nil {
			err = os.MkdirAll(path, 0o700)
		}
	}
	return err
}

// recycle takes a folder as a spare, if it is as good as new.
func (j *janitor) recycle(path string) bool {
	if len(j.spares) == cap(j.spares) {
		return false
	}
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
	for n := -1; n != 0; {
		if n, err = syscall.ReadDirent(fd, listing[:]); err != nil {
			return false
		} else if _, names, _ := syscall.ParseDirent(listing[:n], 1, nil); names > 0 {
			return false
		}
	}
	j.sparesMade++
	spare := j.folders.spare(strconv.Itoa(j.sparesMade))
	if syscall.Rename(path, spare) != nil {
		return false
	}
	j.spares <- spare
	return true
}

func sizeOf(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error { // what cannot be read is not counted
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}
