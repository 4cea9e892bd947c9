package mapreduce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/executor/launch"
	"example.com/jobtracker/internal/executor/shortpath"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
)

// Local is what the attempts of one job share when they run inside the calling process: its settings, its files and
// a temporary folder. The caller decides which attempts run, and may run several at once.
type Local struct {
	job     Job
	id      string
	config  *conf.Config
	store   *storage.Client
	user    string
	dir     string
	shipped []os.DirEntry
	// umaskBefore is put back by Close.
	umaskBefore int
}

// OpenLocal gives the process the job's umask until Close.
func OpenLocal(job Job, id string) (*Local, error) {
	config, err := conf.Read(job.Settings)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "jobtracker-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("make a folder for the job's temporary files (set TMPDIR to choose where): %w", err)
	}
	store := job.Storage.Client(job.Settings, job.Env)
	store.Umask = fs.FileMode(job.Umask)
	return &Local{job: job, id: id, config: config, store: store, user: store.UserName(), dir: dir, umaskBefore: syscall.Umask(int(job.Umask))}, nil
}

// Close removes the temporary files. No attempt may be running.
func (l *Local) Close() {
	l.store.Close()
	removeTree(l.dir)
	syscall.Umask(l.umaskBefore)
}

func (l *Local) filesDir() string { return filepath.Join(l.dir, "files") }

// KeptDir returns the folder of an attempt's map output. Give it as a Winner's Node, and reducers read it in place.
func (l *Local) KeptDir(attemptID string) string { return filepath.Join(l.dir, attemptID+".kept") }

// Ship fetches the job's files once, for all its attempts. Call it before the first.
func (l *Local) Ship(ctx context.Context) (err error) {
	files := slices.Clone(l.config.Fetched)
	for _, file := range l.job.Files {
		if !conf.ValidAlias(file.Alias) {
			return fmt.Errorf("ship %s: %q is not a plain file name", file.Path, file.Alias)
		}
		files = append(files, conf.Fetched{Path: storage.Path{Scheme: storage.SchemeFile, Name: file.Path}, Alias: file.Alias, Archive: file.Archive})
	}
	if err := os.Mkdir(l.filesDir(), 0o777); err != nil {
		return err
	}
	if err := fetchFiles(ctx, l.store, files, new(bytes.Buffer), l.filesDir()); err != nil {
		return err
	}
	l.shipped, err = os.ReadDir(l.filesDir())
	return err
}

// RunTask runs one attempt. Of the task it needs only AttemptID, Stage, Index, Commit and Stderr.
func (l *Local) RunTask(ctx context.Context, task Task, host Host) (Result, error) {
	if err := context.Cause(ctx); err != nil {
		return Result{}, err
	}
	scratch := filepath.Join(l.dir, task.AttemptID)
	task.JobID, task.JobName, task.User, task.local = l.id, l.job.Name, l.user, true
	task.Settings, task.Env, task.Storage = l.job.Settings, l.job.Env, l.job.Storage
	task.WorkDir, task.ScratchDir, task.KeptDir = filepath.Join(scratch, "work"), scratch, l.KeptDir(task.AttemptID)
	if task.Stage == StageMap || task.Stage == StageReduce {
		defer removeTree(scratch)
		tmp := shortpath.New(filepath.Join(scratch, "tmp"), "")
		defer tmp.Remove()
		if err := errors.Join(os.MkdirAll(filepath.Join(scratch, "tmp"), 0o777), os.Mkdir(task.WorkDir, 0o777)); err != nil {
			return Result{}, err
		}
		task.BaseEnv = append(os.Environ(), "TMPDIR="+tmp.Path())
		for name, value := range launch.ThreadVariables(1, task.Env) {
			task.BaseEnv = append(task.BaseEnv, name+"="+value)
		}
		if err := linkFiles(l.shipped, l.filesDir(), task.WorkDir); err != nil {
			return Result{}, err
		}
	}
	return runAttempt(ctx, task, host, l.config, l.store)
}

// removeTree also removes folders that a task or an archive made read-only.
func removeTree(dir string) {
	_ = dirtree.Remove(dir) // the system clears what is left of a temporary folder
}
