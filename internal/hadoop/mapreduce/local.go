package mapreduce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/executor/launch"
	"example.com/jobtracker/internal/executor/shortpath"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
)

// RunLocal runs a job in this process, one task for each core, and returns the winners' counters, even
// with an error. Calls of notify, which may be nil, never overlap. Cancelling ctx kills the job, unless
// its commit has begun; either way no process or temporary file is left. Meanwhile the process has the job's umask.
func RunLocal(ctx context.Context, job Job, notify func(Event)) (Counters, error) {
	config, err := conf.Read(job.Settings)
	if err != nil {
		return nil, err
	}
	if job.Umask != umask.Current() {
		before := syscall.Umask(int(job.Umask))
		defer syscall.Umask(before)
	}
	dir, err := os.MkdirTemp("", "jobtracker-")
	if err != nil {
		return nil, fmt.Errorf("make a folder for the job's temporary files (set TMPDIR to choose where): %w", err)
	}
	defer removeTree(dir)
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	r := &localRun{
		job: job, config: config, dir: dir, notify: notify, counters: Counters{},
		id: fmt.Sprintf("job_%d_0001", time.Now().UnixNano()), stages: map[string]*localStage{},
	}
	r.store = job.Storage.Client(job.Settings, job.Env)
	r.store.Umask = fs.FileMode(job.Umask)
	defer r.store.Close()
	r.user = r.store.UserName()
	r.send(Event{})
	if err = r.ship(ctx); err != nil {
		return r.counters, err
	}
	if err = r.runStages(ctx); ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	r.commit = err == nil
	ctx = context.WithoutCancel(ctx)
	cleanup := func() error { return r.runStage(ctx, StageCleanup, 1, conf.Stage{MaxAttempts: 2}) }
	if r.commit {
		if err = cleanup(); err == nil {
			return r.counters, nil
		}
		r.commit = false
	}
	return r.counters, errors.Join(err, cleanup())
}

type localRun struct {
	job      Job
	config   *conf.Config
	store    *storage.Client
	id, user string
	dir      string
	shipped  []os.DirEntry
	commit   bool

	mu       sync.Mutex // guards what follows, and is held during notify
	notify   func(Event)
	stages   map[string]*localStage
	counters Counters
	maps     int
}

type localStage struct {
	tasks   int
	winners []Winner
	failed  int
	running map[int]float64 // progress, by index
	shown   float64
}

func (r *localRun) filesDir() string { return filepath.Join(r.dir, "files") }

func (r *localRun) ship(ctx context.Context) (err error) {
	files := slices.Clone(r.config.Fetched)
	for _, file := range r.job.Files {
		if !conf.ValidAlias(file.Alias) {
			return fmt.Errorf("ship %s: %q is not a plain file name", file.Path, file.Alias)
		}
		files = append(files, conf.Fetched{Path: storage.Path{Scheme: storage.SchemeFile, Name: file.Path}, Alias: file.Alias, Archive: file.Archive})
	}
	if err := os.Mkdir(r.filesDir(), 0o777); err != nil {
		return err
	}
	if err := fetchFiles(ctx, r.store, files, new(bytes.Buffer), r.filesDir()); err != nil {
		return err
	}
	r.shipped, err = os.ReadDir(r.filesDir())
	return err
}

func (r *localRun) runStages(ctx context.Context) error {
	if err := r.runStage(ctx, StageSetup, 1, conf.Stage{MaxAttempts: 1}); err != nil {
		return err
	}
	if err := r.runStage(ctx, StageMap, r.maps, r.config.Map); err != nil || r.config.Reducers == 0 {
		return err
	}
	return r.runStage(ctx, StageReduce, r.config.Reducers, r.config.Reduce)
}

func (r *localRun) runStage(ctx context.Context, name string, tasks int, policy conf.Stage) error {
	r.mu.Lock()
	stage := &localStage{tasks: tasks, running: map[int]float64{}}
	r.stages[name] = stage
	r.mu.Unlock()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(runtime.GOMAXPROCS(0)/max(policy.CPUs, 1), 1))
	for index := 0; index < tasks && ctx.Err() == nil; index++ {
		group.Go(func() error {
			err := r.runTask(ctx, name, index, policy.MaxAttempts)
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(stage.running, index)
			if err != nil {
				if stage.failed++; ctx.Err() != nil || stage.failed*100 > tasks*policy.ToleratedFailurePercent {
					return err
				}
			}
			if r.counters.distinct() > maxJobCounters {
				return fmt.Errorf("the job has more than the limit of %d counters; count such things in the output", maxJobCounters)
			}
			r.sendProgress()
			return nil
		})
	}
	return group.Wait()
}

func (r *localRun) runTask(ctx context.Context, stage string, index, maxAttempts int) error {
	for number := 0; ; number++ {
		id := fmt.Sprintf("attempt_%s_%c_%06d_%d", strings.TrimPrefix(r.id, "job_"), stage[0], index, number)
		err := r.runAttempt(ctx, stage, index, id)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if stage == StageSetup || stage == StageCleanup {
			if number+1 == maxAttempts {
				return err
			}
			continue
		}
		r.send(Event{AttemptID: id, Failure: err})
		if number+1 == maxAttempts {
			return fmt.Errorf("%s failed (attempt %d of %d): %w", taskID(id), number+1, maxAttempts, err)
		}
	}
}

func (r *localRun) runAttempt(ctx context.Context, stage string, index int, id string) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	scratch := filepath.Join(r.dir, id)
	task := Task{
		JobID: r.id, JobName: r.job.Name, User: r.user, AttemptID: id, Stage: stage, Index: index,
		Settings: r.job.Settings, Env: r.job.Env, Storage: r.job.Storage, Commit: r.commit, local: true,
		WorkDir: filepath.Join(scratch, "work"), ScratchDir: scratch, KeptDir: scratch + ".kept",
		Stderr: writerFunc(func(text []byte) (int, error) {
			r.send(Event{AttemptID: id, Stderr: text})
			return len(text), nil
		}),
	}
	if stage == StageMap || stage == StageReduce {
		defer removeTree(scratch)
		tmp := shortpath.New(filepath.Join(scratch, "tmp"), "")
		defer tmp.Remove()
		if err := errors.Join(os.MkdirAll(filepath.Join(scratch, "tmp"), 0o777), os.Mkdir(task.WorkDir, 0o777)); err != nil {
			return err
		}
		task.BaseEnv = append(os.Environ(), "TMPDIR="+tmp.Path())
		for name, value := range launch.ThreadVariables(1, task.Env) {
			task.BaseEnv = append(task.BaseEnv, name+"="+value)
		}
		if err := linkFiles(r.shipped, r.filesDir(), task.WorkDir); err != nil {
			return err
		}
	}
	result, err := runAttempt(ctx, task, localHost{r, stage, index}, r.config, r.store)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counters.overflows(result.Counters) {
		return errCounterOverflow
	}
	delete(r.stages[stage].running, index)
	r.stages[stage].winners = append(r.stages[stage].winners, Winner{index, id, task.KeptDir, result.Data})
	r.counters.Merge(result.Counters)
	r.maps += result.Maps
	return nil
}

func (r *localRun) send(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sendLocked(event)
}

func (r *localRun) sendLocked(event Event) {
	if r.notify != nil {
		event.JobID, event.Map, event.Reduce = r.id, r.stages[StageMap].progress(), r.stages[StageReduce].progress()
		r.notify(event)
	}
}

func (r *localRun) sendProgress() {
	if r.stages[StageCleanup] == nil || r.commit {
		r.sendLocked(Event{})
	}
}

// progress never falls, although a failed attempt's work is lost.
func (s *localStage) progress() float64 {
	if s == nil {
		return 0
	}
	if s.tasks == 0 {
		return 1
	}
	done := float64(len(s.winners) + s.failed)
	for _, fraction := range s.running {
		done += fraction
	}
	s.shown = max(s.shown, done/float64(s.tasks))
	return s.shown
}

// removeTree also removes folders that a task or an archive made read-only.
func removeTree(dir string) {
	_ = dirtree.Remove(dir) // the system clears what is left of a temporary folder
}

// localHost is the Host of one local attempt. Stages run one after another, so each list is complete, and
// a winner's Node is its kept folder, which reducers read in place.
type localHost struct {
	run   *localRun
	stage string
	index int
}

var errNoNodes = errors.New("the local runner has no nodes")

func (h localHost) Winners(_ context.Context, stage string, _ uint64) (Winners, error) {
	h.run.mu.Lock()
	defer h.run.mu.Unlock()
	s := h.run.stages[stage]
	return Winners{Changed: slices.Clone(s.winners), Cursor: 1, Tasks: s.tasks, Complete: true}, nil
}

func (localHost) OpenPartition(context.Context, string, []string, int) (io.ReadCloser, error) {
	return nil, errNoNodes
}

func (localHost) ReportUnreadable(context.Context, Winner, error) error { return errNoNodes }

func (h localHost) ReportProgress(progress Progress) {
	h.run.mu.Lock()
	defer h.run.mu.Unlock()
	h.run.stages[h.stage].running[h.index] = progress.Fraction
	h.run.sendProgress()
}
