package localrun

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/joblog"
	"example.com/jobtracker/internal/executor/inputs"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/workflow"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/bundle"
)

// A step's outputs pass through the folder in which the local runner keeps results, as they pass through a cluster's store.

func (s *session) inputsOf(step *statepb.StepOf) (inputs []*wirepb.NeededStep) {
	for _, need := range step.Needs {
		if needed, spec := s.jobAt(need.Job), s.specOf(need.Job); len(spec.Outputs) > 0 {
			inputs = append(inputs, &wirepb.NeededStep{Name: needed.job().Profile.Step.Name, JobId: needed.id.String(), IsArray: spec.Array != nil})
		}
	}
	return inputs
}

// inputPlacer returns nil for a job that has no inputs.
func (s *session) inputPlacer(job *wirepb.JobInfo) func(context.Context, string) error {
	if len(job.Inputs) == 0 {
		return nil
	}
	return func(ctx context.Context, dir string) error {
		for _, step := range job.Inputs {
			outputs, err := s.openOutputs(step.JobId)
			if err != nil {
				return err
			}
			err = (&inputs.Placer{Source: outputs, Steps: []*wirepb.NeededStep{step}}).Place(ctx, dir)
			outputs.close()
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// keptOutputs is what a step has declared. It has no files if the step has left none.
type keptOutputs struct{ *keptTasks }

func (s *session) openOutputs(jobID string) (keptOutputs, error) {
	dir := filepath.Join(s.keptDir, jobID)
	if s.noDir != nil || !exists(dir) {
		return keptOutputs{}, nil
	}
	tasks, err := openTasks(dir)
	return keptOutputs{tasks}, err
}

func (o keptOutputs) close() {
	if o.keptTasks != nil {
		o.keptTasks.close()
	}
}

// ListResults leaves out all that nobody declared.
func (o keptOutputs) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	if o.keptTasks == nil {
		return &api.ListResultsResponse{}, nil
	}
	page, err := o.keptTasks.ListResults(ctx, r)
	for _, task := range page.GetTasks() {
		task.Files, task.UnkeptFiles = slices.DeleteFunc(task.Files, func(file *api.ResultFile) bool { return !file.Declared }), 0
	}
	return page, err
}

// readItems gives an array the list that an earlier step has written.
func (s *session) readItems(ctx context.Context, job *statepb.Job) (int64, error) {
	r := s.commands[job.Profile.Seq]
	step, name, _ := workflow.SplitInput(job.Profile.Spec.Array.Input)
	source := r.info.Inputs[slices.IndexFunc(r.info.Inputs, func(input *wirepb.NeededStep) bool { return input.Name == step })]
	outputs, err := s.openOutputs(source.JobId)
	if err != nil {
		return 0, err
	}
	defer outputs.close()
	page, err := outputs.ListResults(ctx, &api.ListResultsRequest{PageSize: 1})
	if err != nil {
		return 0, err
	}
	left := &api.TaskResults{}
	if len(page.Tasks) > 0 {
		left = page.Tasks[0]
	}
	file, err := workflow.FindItems(left, step, name)
	if err != nil {
		return 0, err
	}
	list, err := bundle.SpoolItems(resultfile.NewReader(ctx, outputs, source.JobId, left.AttemptId, file))
	if err != nil {
		return 0, err
	}
	s.lists[r.info.Step], r.items = list, newItemList(list.Reader())
	r.keeper.job.Spec.Array = &api.Array{Lines: &api.Array_Lines{Count: list.Items}}
	return list.Items, nil
}

// streamingStep is a streaming job of a job file. It opens the job's runner only at its first attempt, when its inputs exist.
type streamingStep struct {
	localJob
	info        *wirepb.JobInfo
	files       []client.File
	out         *joblog.Output
	placeInputs func(context.Context, string) error
	scratch     string

	// runner is nil until the setup's one attempt has opened it, and no other runs beside that.
	runner *streamingRunner
}

func (s *streamingStep) runAttempt(ctx context.Context, start *wirepb.Start) *statepb.AttemptEnd {
	if start.Stage == mapreduce.StageSetup {
		if err := s.open(ctx); err != nil {
			return &statepb.AttemptEnd{Outcome: api.Attempt_START_FAILED, Diagnostics: err.Error()}
		}
	} else if s.runner == nil {
		return &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED} // There is nothing to clean up.
	}
	if limit := s.info.Spec.Timeout.AsDuration(); limit > 0 && describe.IsWork(start.Stage) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("it ran past its time limit of %s", units.Duration(limit)))
		defer cancel()
	}
	stderr := s.out.Open(&api.Task{Stage: start.Stage, Index: start.Index}, nil, api.LogStream_STDERR)
	defer stderr.Close()
	return s.runner.runAttemptWith(ctx, start, stderr)
}

func (s *streamingStep) open(ctx context.Context) error {
	spec := s.info.Spec
	job := mapreduce.Job{
		Name: spec.Name, Settings: spec.GetStreaming().Settings, Env: map[string]string{}, Umask: spec.Submitter.GetUmask(),
		Storage: storage.JobSettings{Where: spec.Submitter.GetStorage(), Binding: spec.GetStreaming().StorageSettings},
	}
	maps.Copy(job.Env, spec.Env)
	if s.info.Step != "" {
		job.Env["JOBTRACKER_WORKFLOW_ID"], job.Env["JOBTRACKER_STEP"] = s.info.WorkflowId, s.info.Step
	}
	for _, file := range s.files {
		path, err := filepath.Abs(file.Path)
		if err != nil {
			return err
		}
		job.Files = append(job.Files, mapreduce.File{Path: path, Alias: cmp.Or(file.Name, filepath.Base(path)), Archive: file.Unpack})
	}
	if s.placeInputs != nil {
		dir, err := os.MkdirTemp(s.scratch, "inputs-")
		if err = cmp.Or(err, s.placeInputs(ctx, dir)); err != nil {
			return err
		}
		job.Files = append(job.Files, mapreduce.File{Path: filepath.Join(dir, workflow.InputsFolder), Alias: workflow.InputsFolder})
	}
	runner, err := newStreamingRunner(s.localJob, job, func(mapreduce.Event) {})
	if err != nil {
		return err
	}
	s.runner = runner
	return runner.local.Ship(ctx)
}

func (s *streamingStep) close() {
	if s.runner != nil {
		s.runner.close()
	}
}
