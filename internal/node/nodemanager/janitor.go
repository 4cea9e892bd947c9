package nodemanager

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

// janitor removes folders in the background, so that nothing else waits for the disk.
type janitor struct {
	folders folders
	log     *slog.Logger
	wake    chan struct{}
	spares  chan string

	mu     sync.Mutex
	doomed []string
	used   []string // to remove or to use again
	toKeep []failedFolder
	// failed are the folders that are kept, oldest first.
	failed []failedFolder
	// swept is closed and dropped after the next sweep.
	swept chan struct{}

	sparesMade int // belongs to run
}

type failedFolder struct {
	path, user string
	since      time.Time
	taken      share.Amount
}

func (j *janitor) change(do func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	do()
	loop.Wake(j.wake)
}

func (j *janitor) remove(path string) { j.change(func() { j.doomed = append(j.doomed, path) }) }

// finished takes the folders of an attempt that has no process.
func (j *janitor) finished(id, user string, failed bool) {
	work := j.folders.work(id)
	j.change(func() {
		if j.used = append(j.used, executor.TempDir(work)); failed {
			j.toKeep = append(j.toKeep, failedFolder{path: work, user: user, since: time.Now()})
		} else {
			j.used = append(j.used, work)
		}
	})
}

// keptFailures lists the folders of failed attempts.
func (j *janitor) keptFailures() []failedFolder {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.failed)
}

// giveUp removes such folders before their time.
func (j *janitor) giveUp(unwanted func(failedFolder) bool) { j.change(func() { j.doom(unwanted) }) }

func (j *janitor) doom(unwanted func(failedFolder) bool) {
	j.failed = slices.DeleteFunc(j.failed, func(f failedFolder) bool {
		if unwanted(f) {
			j.doomed = append(j.doomed, f.path)
		}
		return unwanted(f)
	})
}

// catchUp returns once all that is queued now has been done, or ctx has ended.
func (j *janitor) catchUp(ctx context.Context) {
	var swept chan struct{}
	j.change(func() {
		if j.swept == nil {
			j.swept = make(chan struct{})
		}
		swept = j.swept
	})
	select {
	case <-swept:
	case <-ctx.Done():
	}
}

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
	used, toKeep, swept := j.used, j.toKeep, j.swept
	j.used, j.toKeep, j.swept = nil, nil, nil
	j.mu.Unlock()
	if swept != nil {
		defer close(swept)
	}
	for i := range toKeep {
		toKeep[i].taken = new(dirtree.Meter).Folder(toKeep[i].path)
	}
	doomed := append(slices.DeleteFunc(used, j.recycle), j.keep(toKeep)...)
	for _, path := range doomed {
		if err := executor.RemoveAll(path); err != nil {
			j.log.Warn("cannot remove a folder", "error", err)
		}
	}
}

// keep adds to the folders of failed attempts, and returns all that is to be removed.
func (j *janitor) keep(failed []failedFolder) (doomed []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failed = append(j.failed, failed...)
	j.doom(func(f failedFolder) bool {
		return f.taken.Bytes > maxFailedDirBytes || time.Since(f.since) > failedFolderAge
	})
	if len(failed) > 0 {
		share.Reclaim(j.failed, share.Amount{Items: maxFailedFolders, Bytes: maxFailedDirBytes},
			func(f failedFolder) (string, share.Amount) { return f.user, share.One(f.taken.Bytes) },
			func(oldest failedFolder) bool {
				j.doom(func(f failedFolder) bool { return f == oldest })
				return true
			})
	}
	doomed, j.doomed = j.doomed, nil
	return doomed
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
