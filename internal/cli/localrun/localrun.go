// Package localrun runs a command job inside the calling process, with no cluster: its array, retries,
// time limit and files. Tasks run side by side as far as their CPUs fit this machine.
package localrun

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/storage/bundle"
)

const (
	maxParallel   = 256
	maxRetryDelay = 10 * time.Minute
)

// Output gives the writers for an attempt of a task, which are closed at its end. It is called
// concurrently. previous is the attempt that failed before this one, or nil.
type Output func(index int64, previous *api.Attempt) (stdout, stderr io.WriteCloser)

type runner struct {
	spec   *api.JobSpec
	id     ids.Job
	files  []executor.File
	output Output
	won    func(index int64, attempt *api.Attempt)

	mu  sync.Mutex
	job *api.Job
}

// Run returns the job once it has ended. If ctx ends first, the tasks are stopped and the job is KILLED.
// won hears of each attempt that succeeds. An error means that no task was started.
func Run(ctx context.Context, job *jobfile.Job, output Output, won func(index int64, attempt *api.Attempt)) (*api.Job, error) {
	now := time.Now()
	stamp, _ := strconv.ParseUint(now.Format("200601021504"), 10, 64)
	r := &runner{spec: job.Spec, id: ids.Job{Stamp: stamp, Seq: uint64(os.Getpid())}, output: output, won: won}
	scratch, err := os.MkdirTemp("", "jobtracker-files-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	if err := r.gatherFiles(job, scratch); err != nil {
		return nil, err
	}
	tasks, count := indexes(job.Spec.GetArray().GetRanges())
	if job.ItemsPath != "" {
		list, err := bundle.OpenItems(job.ItemsPath)
		if err != nil {
			return nil, err
		}
		defer list.Close()
		tasks, count = items(list), list.Items
	}
	stage := &api.Stage{Name: "task", Tasks: count}
	r.job = &api.Job{
		Id: r.id.String(), Name: job.Spec.GetName(), Kind: "command", Spec: job.Spec, Stages: []*api.Stage{stage},
		SubmitTime: timestamppb.New(now), StartTime: timestamppb.New(now),
	}
	if job.Spec.GetArray() != nil {
		r.job.Kind = "array"
	}
	r.runAll(ctx, tasks)

	stage.Killed = stage.Tasks - stage.Succeeded - stage.Failed
	stage.Progress = float64(stage.Succeeded+stage.Failed) / float64(stage.Tasks)
	r.job.FinishTime, r.job.MapProgress = timestamppb.Now(), stage.Progress
	switch {
	case stage.Succeeded == stage.Tasks:
		r.job.State = api.Job_SUCCEEDED
	case ctx.Err() != nil:
		r.job.State, r.job.Diagnostics = api.Job_KILLED, "interrupted"
	default:
		r.job.State = api.Job_FAILED
	}
	return r.job, nil
}

// gatherFiles packs folders as a submission would, so that tasks find the same here as on a cluster.
func (r *runner) gatherFiles(job *jobfile.Job, scratch string) error {
	names := map[string]bool{}
	for i, file := range job.Files {
		path, err := filepath.Abs(file.Path)
		if err != nil {
			return err
		}
		name := cmp.Or(file.Name, filepath.Base(path))
		if names[name] {
			return fmt.Errorf("two files are named %q; give one an alias, as in %s#other", name, file.Path)
		}
		names[name] = true
		content, err := bundle.Open(file.Path, file.Unpack)
		if err != nil {
			return err
		}
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			path = filepath.Join(scratch, strconv.Itoa(i))
			err = save(path, content.Reader())
		}
		if content.Close(); err != nil {
			return err
		}
		r.files = append(r.files, executor.File{Name: name, Path: path, Executable: content.Executable, Archive: content.Format != ""})
	}
	return nil
}

func save(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}

// indexes yields each task's index and no item. A job that is no array has the one index 0.
func indexes(ranges []*api.Array_Range) (tasks iter.Seq2[int64, *string], count int64) {
	if len(ranges) == 0 {
		ranges = []*api.Array_Range{{Step: 1}}
	}
	for _, r := range ranges {
		count += (r.Last-r.First)/r.Step + 1
	}
	return func(yield func(int64, *string) bool) {
		for _, r := range ranges {
			for index := r.First; index <= r.Last; index += r.Step {
				if !yield(index, nil) {
					return
				}
			}
		}
	}, count
}

func items(list *bundle.Content) iter.Seq2[int64, *string] {
	return func(yield func(int64, *string) bool) {
		lines := bufio.NewScanner(list.Reader())
		lines.Buffer(nil, 1<<20)
		for index := int64(1); lines.Scan() && yield(index, new(lines.Text())); {
			index++
		}
	}
}

func (r *runner) runAll(ctx context.Context, tasks iter.Seq2[int64, *string]) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	array := cmp.Or(r.spec.GetArray(), &api.Array{})
	fit := int64(float64(runtime.GOMAXPROCS(0)) / r.cpus())
	var running errgroup.Group
	running.SetLimit(int(max(min(fit, cmp.Or(array.GetMaxParallel(), fit), maxParallel), 1)))
	for index, item := range tasks {
		if ctx.Err() != nil {
			break
		}
		running.Go(func() error {
			if failed := r.record(index, r.runTask(ctx, index, item)); array.MaxFailures != nil && failed > array.GetMaxFailures() {
				stop()
			}
			return nil
		})
	}
	_ = running.Wait() // tasks report through record
}

func (r *runner) cpus() float64 { return cmp.Or(r.spec.GetResources().GetCpus(), 1) }

// runTask returns the task's last attempt, or nil if the task was stopped.
func (r *runner) runTask(ctx context.Context, index int64, item *string) (last *api.Attempt) {
	delay := durationOr(r.spec.GetRetryDelay(), time.Second)
	for number := int32(0); ctx.Err() == nil; number++ {
		last = r.runAttempt(ctx, index, item, number, last)
		if last.Outcome == api.Attempt_KILLED {
			break
		}
		if last.Outcome == api.Attempt_SUCCEEDED {
			r.won(index, last)
		}
		if last.Outcome == api.Attempt_SUCCEEDED || number == r.spec.GetRetries() {
			return last
		}
		select {
		case <-time.After(delay):
			delay = min(2*delay, max(delay, maxRetryDelay))
		case <-ctx.Done():
		}
	}
	return nil
}

func (r *runner) runAttempt(ctx context.Context, index int64, item *string, number int32, previous *api.Attempt) *api.Attempt {
	attempt := &api.Attempt{
		Id: ids.Attempt{Job: r.id, Stage: 't', Index: index, Number: number}.String(), Number: number, Node: "local", StartTime: timestamppb.Now(),
	}
	stdout, stderr := r.output(index, previous)
	defer stdout.Close()
	defer stderr.Close()
	exit := executor.RunLocal(ctx, executor.Task{
		JobID: r.id.String(), AttemptID: attempt.Id, Node: attempt.Node, Index: index, Number: number, Item: item,
		Argv: r.spec.GetCommand().GetArgv(), WorkingDir: r.spec.GetCommand().GetWorkingDir(), Env: r.spec.GetEnv(), Files: r.files,
		CPUs: r.cpus(), MemoryBytes: r.spec.GetResources().GetMemoryBytes(), Timeout: r.spec.GetTimeout().AsDuration(), Grace: durationOr(r.spec.GetKillGrace(), executor.DefaultGrace),
	}, stdout, stderr)
	attempt.Outcome, attempt.ExitCode, attempt.Signal, attempt.Diagnostics = exit.Outcome, int32(exit.ExitCode), int32(exit.Signal), exit.Diagnostics
	attempt.FinishTime, attempt.CpuTime, attempt.PeakMemoryBytes = timestamppb.Now(), durationpb.New(exit.CPU), exit.PeakMemoryBytes

	r.mu.Lock()
	defer r.mu.Unlock()
	r.job.Stages[0].Attempts++
	r.job.CpuTime = durationpb.New(r.job.GetCpuTime().AsDuration() + exit.CPU)
	r.job.PeakMemoryBytes = max(r.job.PeakMemoryBytes, exit.PeakMemoryBytes)
	return attempt
}

// record counts a task's end, and returns how many tasks have failed.
func (r *runner) record(index int64, last *api.Attempt) (failed int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stage := r.job.Stages[0]
	switch {
	case last == nil:
	case last.Outcome == api.Attempt_SUCCEEDED:
		stage.Succeeded++
	default:
		if stage.Failed++; r.job.Failure == nil {
			r.job.Failure, r.job.Diagnostics = last, fmt.Sprintf("task %d: %s", index, last.Diagnostics)
		}
	}
	return stage.Failed
}

func durationOr(d *durationpb.Duration, fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return d.AsDuration()
}
