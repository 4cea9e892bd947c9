package localrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// streamingRunner runs the attempts of a streaming job, as goroutines of this process.
type streamingRunner struct {
	localJob
	local     *mapreduce.Local
	closeOnce sync.Once

	// mu guards what follows, and is held while notify runs.
	mu     sync.Mutex
	notify func(mapreduce.Event)
	// fractions holds the progress of the running attempts.
	fractions map[*wirepb.Start]float64
	// shown holds each stage's progress, which never falls, although a failed attempt's work is lost.
	shown map[string]float64
	// abortErr is how the last try to remove a failed job's output went.
	abortErr error
}

// Streaming runs a streaming job, and returns the winners' counters, even with an error. Calls of notify never overlap.
// Ending ctx kills the job, unless its commit has begun. Either way no process or temporary file is left.
func Streaming(ctx context.Context, job mapreduce.Job, notify func(mapreduce.Event)) ([]*api.Counter, error) {
	// Jobs that race for one output folder tell their claims apart by their IDs, and may be on several machines.
	id := ids.Job{Stamp: uint64(time.Now().UnixNano()), Seq: 1}
	t, _, err := newTracker(id, &api.JobSpec{Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: job.Settings}}})
	if err != nil {
		return nil, err
	}
	r, err := newStreamingRunner(t.jobAt(firstSeq), job, notify)
	if err != nil {
		return nil, err
	}
	defer r.close()
	r.send(mapreduce.Event{})
	if err := r.local.Ship(ctx); err != nil {
		return nil, err
	}
	t.runners[firstSeq] = r
	if err := r.run(ctx, r.sendProgress); err != nil {
		return nil, err
	}
	status := r.job().Status
	if status.State == api.Job_SUCCEEDED {
		return status.Counters, nil
	}
	return status.Counters, errors.Join(cmp.Or(context.Cause(ctx), r.explainFailure()), r.abortErr)
}

func newStreamingRunner(tracked localJob, job mapreduce.Job, notify func(mapreduce.Event)) (*streamingRunner, error) {
	local, err := mapreduce.OpenLocal(job, tracked.id.String())
	return &streamingRunner{localJob: tracked, local: local, notify: notify, fractions: map[*wirepb.Start]float64{}, shown: map[string]float64{}}, err
}

// close also removes what a commit that failed has left. It may be called again.
func (r *streamingRunner) close() {
	r.closeOnce.Do(func() {
		// A final task that has failed with no abort's error to show for it was the commit.
		if commit, failed := r.firstFailure(); failed && fsm.Properties(r.job(), commit.Stage).Final && r.abortErr == nil {
			commit.Number++
			r.runAttempt(context.Background(), &wirepb.Start{AttemptId: r.attemptID(commit), Stage: mapreduce.StageCleanup})
		}
		r.local.Close()
	})
}

// explainFailure speaks of a task as Hadoop does.
func (r *streamingRunner) explainFailure() error {
	job := r.job()
	task := r.fatalTask(job)
	if task == nil { // A limit of the whole job was passed.
		return errors.New(job.Status.Diagnostics)
	}
	last := task.Attempts[len(task.Attempts)-1]
	if fsm.Properties(job, task.Stage).Bookkeeping {
		return errors.New(last.End.Diagnostics)
	}
	id := r.attemptID(fsm.AttemptKey{TaskKey: fsm.KeyOf(task), Number: last.Number})
	return fmt.Errorf("%s failed (attempt %d of %d): %s", mapreduce.TaskID(id), last.Number+1, job.Profile.Plan[task.Stage].MaxAttempts, last.End.Diagnostics)
}

// fatalTask returns a failed task of the first stage that has more of those than it tolerates, or nil.
func (r *streamingRunner) fatalTask(job *statepb.Job) *statepb.Task {
	for task := range r.machine.View().Tasks(fsm.TaskKey{Job: r.seq}) {
		if task.State == api.Task_FAILED && fsm.FailsItsJob(job, task.Stage) {
			return task
		}
	}
	return nil
}

func (r *streamingRunner) runAttempt(ctx context.Context, start *wirepb.Start) *statepb.AttemptEnd {
	return r.runAttemptWith(ctx, start, streamingAttempt{r, start})
}

func (r *streamingRunner) runAttemptWith(ctx context.Context, start *wirepb.Start, stderr io.Writer) *statepb.AttemptEnd {
	task := mapreduce.Task{AttemptID: start.AttemptId, Stage: start.Stage, Index: int(start.Index), Commit: start.Commit, Stderr: stderr}
	result, err := r.local.RunTask(ctx, task, streamingAttempt{r, start})
	r.mu.Lock()
	delete(r.fractions, start)
	if start.Stage == mapreduce.StageCleanup && !start.Commit {
		r.abortErr = err
	}
	r.mu.Unlock()
	if err == nil {
		return &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, Counters: result.Counters.List(), Result: result.Data, NextStageTasks: int64(result.Maps)}
	}
	if ctx.Err() == nil && describe.IsWork(start.Stage) {
		r.send(mapreduce.Event{AttemptID: start.AttemptId, Failure: err})
	}
	return &statepb.AttemptEnd{Outcome: api.Attempt_EXIT_CODE, Diagnostics: err.Error()}
}

func (r *streamingRunner) send(event mapreduce.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	event.JobID, event.Map, event.Reduce = r.id.String(), r.shown[mapreduce.StageMap], r.shown[mapreduce.StageReduce]
	r.notify(event)
}

// sendProgress says nothing of a job that is failing, whose failed tasks would count as done.
func (r *streamingRunner) sendProgress(job *statepb.Job) {
	if outcome := cmp.Or(job.Status.Ending, job.Status.State); outcome == api.Job_FAILED || outcome == api.Job_KILLED || job.Status.Stages[0].Succeeded == 0 {
		return
	}
	r.mu.Lock()
	for i, stage := range job.Status.Stages {
		name, done := job.Profile.Plan[i].Name, float64(stage.Succeeded+stage.Failed)
		for start, fraction := range r.fractions {
			if start.Stage == name {
				done += fraction
			}
		}
		if stage.Tasks == 0 {
			r.shown[name] = 1
		} else {
			r.shown[name] = max(r.shown[name], done/float64(stage.Tasks))
		}
	}
	r.mu.Unlock()
	r.send(mapreduce.Event{})
}

// streamingAttempt is an attempt's stderr, and its mapreduce.Host.
type streamingAttempt struct {
	*streamingRunner
	start *wirepb.Start
}

func (a streamingAttempt) Write(text []byte) (int, error) {
	a.send(mapreduce.Event{AttemptID: a.start.AttemptId, Stderr: text})
	return len(text), nil
}

// Winners never waits, since a stage starts only once the one before it is complete.
func (a streamingAttempt) Winners(_ context.Context, name string, _ uint64) (mapreduce.Winners, error) {
	view := a.machine.View()
	job := view.Job(a.seq)
	stage := slices.IndexFunc(job.Profile.Plan, func(stage *statepb.StagePlan) bool { return stage.Name == name })
	winners := mapreduce.Winners{Cursor: 1, Tasks: int(job.Status.Stages[stage].Tasks), Complete: true}
	for _, task := range view.Winners(job, int32(stage), 0, math.MaxInt) {
		winner := fsm.Winner(task)
		id := a.attemptID(fsm.AttemptKey{TaskKey: fsm.KeyOf(task), Number: winner.Number})
		winners.Changed = append(winners.Changed, mapreduce.Winner{Index: int(task.Index), AttemptID: id, Node: a.local.KeptDir(id), Data: winner.End.Result})
	}
	return winners, nil
}

func (a streamingAttempt) ReportProgress(progress mapreduce.Progress) {
	a.mu.Lock()
	a.fractions[a.start] = progress.Fraction
	a.mu.Unlock()
	a.sendProgress(a.job())
}

// Reducers read map output where it lies, so they never call these two.
var errNoNodes = errors.New("the local runner has no nodes")

func (streamingAttempt) OpenPartition(context.Context, string, []string, int) (io.ReadCloser, error) {
	return nil, errNoNodes
}

func (streamingAttempt) ReportUnreadable(context.Context, mapreduce.Winner, error) error {
	return errNoNodes
}
