package localrun

import (
	"cmp"
	"context"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/cli/joblog"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// commandRunner runs the attempts of a command or an array.
type commandRunner struct {
	localJob
	info   *wirepb.JobInfo
	files  []executor.File
	out    *joblog.Output
	keeper *keeper
	// Each of these is nil unless the job has a list, standard input or the outputs of earlier steps.
	items       *itemList
	input       *input
	placeInputs func(context.Context, string) error
}

func (r *commandRunner) close() { r.keeper.close() }

func (r *commandRunner) runAttempt(ctx context.Context, start *wirepb.Start) *statepb.AttemptEnd {
	shown := &api.Task{Stage: start.Stage, Index: start.Index}
	if start.Number > 0 {
		r.out.NoteRestart(shown, r.describeAttempt(fsm.AttemptKey{TaskKey: fsm.TaskKey{Job: r.seq, Index: start.Index}, Number: start.Number - 1}))
	}
	exit := r.execute(ctx, start, shown)
	if exit.Outcome == api.Attempt_SUCCEEDED {
		r.out.NoteSuccess(shown, &api.Attempt{Diagnostics: exit.Diagnostics})
	}
	if r.items != nil && (exit.Outcome == api.Attempt_SUCCEEDED || start.Number == r.info.Spec.Retries) {
		r.items.forget(start.Index)
	}
	return &statepb.AttemptEnd{
		Outcome: exit.Outcome, ExitCode: int32(exit.ExitCode), Signal: int32(exit.Signal), Diagnostics: exit.Diagnostics,
		CpuMillis: exit.CPU.Milliseconds(), PeakMemoryBytes: exit.PeakMemoryBytes,
	}
}

func (r *commandRunner) execute(ctx context.Context, start *wirepb.Start, shown *api.Task) executor.Exit {
	// The task is told what it asked for, even if that is more than the machine has.
	start.Resources = &api.Resources{Cpus: cmp.Or(r.info.Spec.GetResources().GetCpus(), 1), MemoryBytes: r.info.Spec.GetResources().GetMemoryBytes()}
	task := executor.TaskFor(r.info, start)
	task.Node, task.Files, task.PlaceInputs = nodeName, r.files, r.placeInputs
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
