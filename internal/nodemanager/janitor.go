package nodemanager

import (
	"context"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"example.com/jobtracker/internal/executor"
)

// folders is the layout of a data folder. An empty ID gives the parent of all.
type folders string

func (f folders) work(id string) string { return filepath.Join(string(f), "work", id) }
func (f folders) logs(id string) string { return filepath.Join(string(f), "logs", id) }
func (f folders) kept(id string) string { return filepath.Join(string(f), "kept", id) }
func (f folders) cache() string         { return filepath.Join(string(f), "cache") }
func (f folders) socket() string        { return filepath.Join(string(f), "tasks.socket") }

// The folders of failed attempts are kept for a look, within these bounds.
const (
	failedFolderAge   = 15 * time.Minute
	maxFailedFolders  = 20
	maxFailedDirBytes = 1 << 30 // in all
)

// janitor removes folders in the background, so that nothing else waits for the disk.
type janitor struct {
	folders folders
	log     *slog.Logger
	wake    chan struct{}

	mu       sync.Mutex
	doomed   []string
	toKeep   []string
	dropKept bool

	// These belong to run.
	failed      []failedFolder
	failedBytes int64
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
	notify(j.wake)
}

func (j *janitor) remove(path string) { j.change(func() { j.doomed = append(j.doomed, path) }) }

// finished takes the folders of an attempt that has no process.
func (j *janitor) finished(id string, failed bool) {
	work := j.folders.work(id)
	j.change(func() {
		if j.doomed = append(j.doomed, executor.TempDir(work)); failed {
			j.toKeep = append(j.toKeep, work)
		} else {
			j.doomed = append(j.doomed, work)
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
	doomed, toKeep, dropKept := j.doomed, j.toKeep, j.dropKept
	j.doomed, j.toKeep, j.dropKept = nil, nil, false
	j.mu.Unlock()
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
