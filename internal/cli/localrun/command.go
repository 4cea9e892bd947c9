package localrun

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/joblog"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/storage/bundle"
)

// commandRunner runs the attempts of a command or an array.
type commandRunner struct {
	*tracker
	spec   *api.JobSpec
	files  []executor.File
	items  *itemList // nil unless the array has a list
	out    *joblog.Output
	input  *input // nil unless the job takes standard input
	keeper *keeper
}

// Command runs a command or an array, passes its output to out, and returns the job once it has ended.
// If ctx ends first, the tasks are stopped and the job is KILLED.
func Command(ctx context.Context, job *jobfile.Job, stdin io.Reader, out *joblog.Output) (*api.Job, error) {
	scratch, err := os.MkdirTemp("", "jobtracker-files-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	r := &commandRunner{spec: proto.CloneOf(job.Spec), out: out}
	if r.files, err = gatherFiles(job, scratch); err != nil {
		return nil, err
	}
	if job.ItemsPath != "" {
		list, err := bundle.OpenItems(job.ItemsPath)
		if err != nil {
			return nil, err
		}
		defer list.Close()
		r.items = newItemList(list.Reader())
		r.spec.Array.Ranges = []*api.Array_Range{{First: 1, Last: list.Items}}
	}
	stamp, _ := strconv.ParseUint(time.Now().Format("200601021504"), 10, 64) // It is all digits.
	r.keeper = newKeeper(ids.Job{Stamp: stamp, Seq: uint64(os.Getpid())}, r.spec, len(r.files) > 0)
	defer r.keeper.close()
	if r.tracker, err = newTracker(r.keeper.id, r.spec); err != nil {
		return nil, err
	}
	if r.spec.Stdin {
		if r.input, err = newInput(stdin, r.spec.Retries > 0, scratch); err != nil {
			return nil, err
		}
		defer r.input.close()
	}
	if err := r.run(ctx, r, func(*statepb.Job) {}); err != nil {
		return nil, err
	}
	return r.describeJob(job.Spec, ctx.Err() != nil), nil
}

func (r *commandRunner) runAttempt(ctx context.Context, start *wirepb.Start) *statepb.AttemptEnd {
	shown := &api.Task{Stage: start.Stage, Index: start.Index}
	if start.Number > 0 {
		r.out.NoteRestart(shown, r.describeAttempt(fsm.AttemptKey{TaskKey: fsm.TaskKey{Job: jobSeq, Index: start.Index}, Number: start.Number - 1}))
	}
	exit := r.execute(ctx, start, shown)
	if exit.Outcome == api.Attempt_SUCCEEDED {
		r.out.NoteSuccess(shown, &api.Attempt{Diagnostics: exit.Diagnostics})
	}
	if r.items != nil && (exit.Outcome == api.Attempt_SUCCEEDED || start.Number == r.spec.Retries) {
		r.items.forget(start.Index)
	}
	return &statepb.AttemptEnd{
		Outcome: exit.Outcome, ExitCode: int32(exit.ExitCode), Signal: int32(exit.Signal), Diagnostics: exit.Diagnostics,
		CpuMillis: exit.CPU.Milliseconds(), PeakMemoryBytes: exit.PeakMemoryBytes,
	}
}

func (r *commandRunner) execute(ctx context.Context, start *wirepb.Start, shown *api.Task) executor.Exit {
	// The task is told what it asked for, even if that is more than the machine has.
	start.Resources = &api.Resources{Cpus: cmp.Or(r.spec.GetResources().GetCpus(), 1), MemoryBytes: r.spec.GetResources().GetMemoryBytes()}
	task := executor.TaskFor(&wirepb.JobInfo{Id: r.id.String(), Spec: r.spec}, start)
	task.Node, task.Files = nodeName, r.files
	task.Prepared = r.keeper.NoteShipped
	task.Succeeded = func(dir string) error { return r.keeper.keep(ctx, start.AttemptId, start.Index, dir) }
	if r.input != nil {
		task.Input = r.input.open
	}
	if r.items != nil {
		item, err := r.items.item(start.Index)
		if err != nil {
			return executor.NotStarted(err)
		}
		task.Item = &item
	}
	stdout, stderr := r.out.Open(shown, nil, api.LogStream_STDOUT), r.out.Open(shown, nil, api.LogStream_STDERR)
	defer stdout.Close()
	defer stderr.Close()
	return executor.RunLocal(ctx, task, stdout, stderr)
}

// describeJob leaves out what only a cluster's jobs have, such as a user, a queue and a page.
func (r *commandRunner) describeJob(spec *api.JobSpec, interrupted bool) *api.Job {
	job := r.job()
	status, tasks := job.Status, job.Status.Stages[0]
	done := tasks.Succeeded + tasks.Failed
	stage := &api.Stage{
		Name: job.Profile.Plan[0].Name, Tasks: tasks.Tasks, Succeeded: tasks.Succeeded, Failed: tasks.Failed, Killed: tasks.Tasks - done,
		Attempts: tasks.Attempts, Progress: float64(done) / float64(tasks.Tasks),
	}
	out := &api.Job{
		Id: r.id.String(), Name: spec.Name, Kind: "command", Spec: spec, State: status.State, Stages: []*api.Stage{stage}, MapProgress: stage.Progress,
		SubmitTime: timestamppb.New(r.began), StartTime: timestamppb.New(r.began), FinishTime: timestamp(status.FinishMicros),
		CpuTime: duration(status.CpuMillis), PeakMemoryBytes: status.PeakMemoryBytes, Results: r.keeper.sum,
	}
	if spec.Array != nil {
		out.Kind = "array"
	}
	if key, failed := r.firstFailure(); failed {
		out.Failure = r.describeAttempt(key)
		out.Diagnostics = fmt.Sprintf("task %d: %s", key.Index, out.Failure.Diagnostics)
	}
	if interrupted && out.State != api.Job_SUCCEEDED {
		out.State, out.Diagnostics = api.Job_KILLED, "interrupted"
	}
	return out
}

// describeAttempt is for one that has ended.
func (r *commandRunner) describeAttempt(key fsm.AttemptKey) *api.Attempt {
	attempt := r.machine.View().Attempt(key)
	end := attempt.End
	return &api.Attempt{
		Id: r.attemptID(key), Number: key.Number, Node: nodeName, StartTime: timestamp(attempt.StartMicros), FinishTime: timestamp(attempt.FinishMicros),
		Outcome: end.Outcome, ExitCode: end.ExitCode, Signal: end.Signal, Diagnostics: end.Diagnostics,
		CpuTime: duration(end.CpuMillis), PeakMemoryBytes: end.PeakMemoryBytes,
	}
}

func timestamp(micros int64) *timestamppb.Timestamp { return timestamppb.New(time.UnixMicro(micros)) }

func duration(millis int64) *durationpb.Duration {
	return durationpb.New(time.Duration(millis) * time.Millisecond)
}
