package mapreduce

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
)

const progressInterval = 250 * time.Millisecond

// Hadoop's names for the groups of its own counters.
const (
	groupFramework = "Map-Reduce Framework"
	groupInput     = "File Input Format Counters"
	groupOutput    = "File Output Format Counters"
)

// RunTask runs one attempt, and may change the process's umask. The error of a failed command wraps an
// ExitError. Errors may quote the job's data; see Summarize.
func RunTask(ctx context.Context, task Task, host Host) (Result, error) {
	config, err := conf.Read(task.Settings)
	if err != nil {
		return Result{}, err
	}
	mask := umask.Current()
	if config.Umask != nil {
		mask = *config.Umask
		syscall.Umask(int(mask))
	}
	store := task.Storage.Client(task.Settings, task.Env)
	store.Umask = fs.FileMode(mask)
	defer store.Close()
	return runAttempt(ctx, task, host, config, store)
}

// attempt is the state of one call of RunTask.
type attempt struct {
	Task
	host   Host
	config *conf.Config
	store  *storage.Client
	output *storage.Output

	env      []string      // of its commands
	activity atomic.Uint64 // rises whenever work is done; see command.Spec
	fraction atomic.Uint64 // a float64
	log      taskLog
}

func runAttempt(ctx context.Context, task Task, host Host, config *conf.Config, store *storage.Client) (Result, error) {
	a := &attempt{Task: task, host: host, config: config, store: store, output: store.Output(config.Output.Dir, task.JobID)}
	a.log = taskLog{out: task.Stderr, prefix: config.ReporterPrefix, counters: Counters{}, own: Counters{}}
	run, known := map[string]func(context.Context) (Result, error){
		StageSetup: a.setup, StageMap: a.runMap, StageReduce: a.runReduce, StageCleanup: a.cleanup,
	}[task.Stage]
	if !known {
		return Result{}, fmt.Errorf("a streaming job has no stage %q", task.Stage)
	}
	stop := loop.Start(ctx, a.reportProgress)
	result, err := run(ctx)
	stop()
	if err != nil && a.local { // a node keeps the end of stderr by itself
		err = a.log.withTail(err)
	}
	if err != nil {
		return Result{}, err
	}
	result.Counters = a.log.totals()
	return result, nil
}

func (a *attempt) reportProgress(ctx context.Context) {
	for loop.Sleep(ctx, progressInterval) {
		a.host.ReportProgress(Progress{math.Float64frombits(a.fraction.Load()), a.log.lastStatus()})
	}
}

func (a *attempt) setFraction(fraction float64) { a.fraction.Store(math.Float64bits(min(fraction, 1))) }

// tick records that work is being done, and says whether it should stop.
func (a *attempt) tick(ctx context.Context) error {
	a.activity.Add(1)
	return context.Cause(ctx)
}

// sideDir is the task's output folder, as its commands see it.
func (a *attempt) sideDir() string { return filepath.Join(a.ScratchDir, "output") }

// unseen adds advice about shared storage to an error that a node met on path.
func (a *attempt) unseen(path storage.Path, err error) error {
	if a.local || err == nil {
		return err
	}
	return storage.ExplainUnseen(path, err)
}

// allWinners waits for a stage to be complete and returns its winners by index.
func (a *attempt) allWinners(ctx context.Context, stage string) (map[int]Winner, error) {
	winners := map[int]Winner{}
	for cursor := uint64(0); ; {
		answer, err := a.host.Winners(ctx, stage, cursor)
		if err != nil {
			return nil, fmt.Errorf("list the finished tasks of the %s stage: %w", stage, err)
		}
		for _, winner := range answer.Changed {
			winners[winner.Index] = winner
		}
		cursor = answer.Cursor
		if answer.Complete {
			return winners, nil
		}
	}
}
