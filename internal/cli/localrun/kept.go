package localrun

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"example.com/jobtracker/internal/model/ids"
)

// Each job that has left something has a folder, named by its ID, with three files. Their names give their format's version.
// A workflow's has such a folder for each step and, once it has ended, a jobFile that lists its steps.
const (
	// jobFile is an api.Job.
	jobFile = "job.v1"
	// tasksFile has an api.TaskResults for each task that has succeeded, each after its length.
	tasksFile = "tasks.v1"
	// contentFile has the files' bytes, at their positions. Whoever uses the folder holds a shared lock on it.
	contentFile = "content.v1"
	// lastLink lies beside those folders, and leads to that of the latest job, if it has one.
	lastLink = "last"

	maxKeptBytes = 10 << 30
	maxKeptJobs  = 1000
	keptFor      = 7 * 24 * time.Hour
)

func keptDir() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(os.Getenv("HOME"), ".local", "state")
	}
	if !filepath.IsAbs(state) {
		return "", errors.New("the local runner has no folder for results; set HOME or XDG_STATE_HOME")
	}
	return filepath.Join(state, "jobtracker", "results"), nil
}

// markInUse keeps a job from being pruned while its content is open, on file systems that have locks.
func markInUse(content *os.File) { _ = syscall.Flock(int(content.Fd()), syscall.LOCK_SH) }

// keptJob is one job's folder.
type keptJob struct {
	id      string
	size    int64
	changed time.Time
}

// listKept returns the newest first.
func listKept(dir string) (jobs []keptJob) {
	entries, _ := os.ReadDir(dir) // With no folder, there are none.
	for _, entry := range entries {
		if _, err := ids.ParseJob(entry.Name()); err != nil {
			continue
		}
		job := keptJob{id: entry.Name()}
		_ = filepath.Walk(filepath.Join(dir, job.id), func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				job.size += info.Size()
			}
			if err == nil && info.ModTime().After(job.changed) {
				job.changed = info.ModTime()
			}
			return nil // What cannot be read takes no room that this could free.
		})
		jobs = append(jobs, job)
	}
	slices.SortFunc(jobs, func(a, b keptJob) int { return b.changed.Compare(a.changed) })
	return jobs
}

// pruneKept removes the jobs that are past the limits and not in use, but never the one that has just ended.
// What fails is tried again after the next job.
func pruneKept(dir, newest string) {
	var size int64
	for i, job := range listKept(dir) {
		size += job.size
		if i < maxKeptJobs && size <= maxKeptBytes && time.Since(job.changed) < keptFor {
			continue
		}
		if job.id != newest && !isInUse(filepath.Join(dir, job.id)) && !mayBeRunning(filepath.Join(dir, job.id), job.changed) {
			_ = os.RemoveAll(filepath.Join(dir, job.id))
			size -= job.size
		}
	}
}

// mayBeRunning is for a workflow, which holds no lock between its steps.
func mayBeRunning(dir string, changed time.Time) bool {
	return !exists(filepath.Join(dir, jobFile)) && time.Since(changed) < keptFor
}

func isInUse(dir string) bool {
	content, err := os.OpenFile(filepath.Join(dir, contentFile), os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer content.Close()
	return errors.Is(syscall.Flock(int(content.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
