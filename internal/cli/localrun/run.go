package localrun

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/joblog"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/workflow"
	"example.com/jobtracker/internal/storage/bundle"
)

// session is one call of Run.
type session struct {
	*tracker
	out     *joblog.Output
	scratch string
	// keptDir is where the job's results go, or "" if there is no such place, and why.
	keptDir string
	noDir   error
	packed  packedFiles
	// specs is by sequence number, from firstSeq.
	specs []*api.JobSpec
	// lists holds the arrays' items, by step. A job that is no workflow has the step "".
	lists    map[string]*bundle.Content
	commands map[uint64]*commandRunner
}

// Run runs a complete job or workflow, passes its output to out, and returns it once it has ended.
// If ctx ends first, the tasks are stopped and the job is KILLED.
func Run(ctx context.Context, job *jobfile.Job, stdin io.Reader, out *joblog.Output) (*api.Job, error) {
	scratch, err := os.MkdirTemp("", "jobtracker-files-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dirtree.Remove(scratch) }() // the system clears what is left of a temporary folder
	s := &session{out: out, scratch: scratch, packed: packedFiles{}, lists: map[string]*bundle.Content{}, commands: map[uint64]*commandRunner{}}
	defer s.closeLists()
	spec, err := s.withItems(job, "")
	if err != nil {
		return nil, err
	}
	var id ids.Job
	id, s.keptDir, s.noDir = newKeptJob()
	if s.tracker, s.specs, err = newTracker(id, spec); err != nil {
		return nil, err
	}
	s.items = s.readItems
	if err := s.addRunners(job); err != nil {
		return nil, err
	}
	if spec.Stdin {
		input, err := newInput(stdin, spec.Retries > 0, scratch)
		if err != nil {
			return nil, err
		}
		defer input.close()
		s.commands[firstSeq].input = input
	}
	if err := s.run(ctx, func(*statepb.Job) {}); err != nil {
		return nil, err
	}
	ended := s.describeWhole(job.Spec)
	if ctx.Err() != nil && ended.State != api.Job_SUCCEEDED {
		ended.State, ended.Diagnostics = api.Job_KILLED, "interrupted"
	}
	return ended, s.finishKeeping(ended)
}

// withItems returns a job's spec in which each list of items is a range of indexes.
func (s *session) withItems(job *jobfile.Job, step string) (spec *api.JobSpec, err error) {
	spec = proto.CloneOf(job.Spec)
	for i, step := range job.Steps {
		if spec.GetWorkflow().Steps[i].Spec, err = s.withItems(step.Job, step.Name); err != nil {
			return nil, err
		}
	}
	if job.ItemsPath != "" {
		list, err := bundle.OpenItems(job.ItemsPath)
		if err != nil {
			return nil, err
		}
		s.lists[step], spec.Array.Ranges = list, []*api.Array_Range{{First: 1, Last: list.Items}}
	}
	return spec, nil
}

func (s *session) closeLists() {
	for _, list := range s.lists {
		list.Close()
	}
}

func (s *session) specOf(seq uint64) *api.JobSpec { return s.specs[seq-firstSeq] }

func (s *session) addRunners(job *jobfile.Job) error {
	if len(job.Steps) == 0 {
		return s.addRunner(s.jobAt(firstSeq), job.Files)
	}
	for i, step := range job.Steps {
		if err := s.addRunner(s.jobAt(firstSeq+1+uint64(i)), step.Files); err != nil {
			return &workflow.Error{Step: step.Name, Err: err}
		}
	}
	return nil
}

func (s *session) addRunner(job localJob, files []client.File) error {
	info, out, dir := &wirepb.JobInfo{Id: job.id.String(), Spec: s.specOf(job.seq)}, s.out, s.keptDir
	if step := job.job().Profile.Step; step != nil {
		info.WorkflowId, info.Step, info.Inputs = s.id.String(), step.Name, s.inputsOf(step)
		out, dir = out.ForStep(step.Name, describe.Kind(info.Spec) != "command"), filepath.Join(dir, info.Id)
	}
	if info.Spec.GetStreaming() != nil {
		s.runners[job.seq] = &streamingStep{localJob: job, info: info, files: files, out: out, placeInputs: s.inputPlacer(info), scratch: s.scratch}
		return nil
	}
	gathered, err := s.packed.gather(files, s.scratch)
	if err != nil {
		return err
	}
	r := &commandRunner{localJob: job, info: info, files: gathered, out: out, placeInputs: s.inputPlacer(info), keeper: newKeeper(dir, s.noDir, info, len(gathered) > 0)}
	if list := s.lists[info.Step]; list != nil {
		r.items = newItemList(list.Reader())
	}
	s.runners[job.seq], s.commands[job.seq] = r, r
	return nil
}

// describeWhole returns the job that was submitted, with its steps.
func (s *session) describeWhole(spec *api.JobSpec) *api.Job {
	whole := s.describeOne(firstSeq)
	whole.Spec = spec
	for i, outline := range spec.GetWorkflow().GetSteps() {
		step := s.describeOne(firstSeq + 1 + uint64(i))
		tasks := describe.Work(step)
		whole.Steps = append(whole.Steps, &api.StepStatus{
			Name: outline.Name, Needs: outline.Needs, JobId: step.Id, Kind: step.Kind, State: step.State, Skipped: step.Skipped, Diagnostics: step.Diagnostics,
			StartTime: step.StartTime, FinishTime: step.FinishTime, Results: step.Results, Tasks: tasks.Tasks, SucceededTasks: tasks.Succeeded, FailedTasks: tasks.Failed,
		})
		whole.Results = resultfile.Add(whole.Results, step.Results)
		if whole.Failure == nil && step.State == api.Job_FAILED {
			whole.Failure = step.Failure
		}
	}
	return whole
}

func (s *session) describeOne(seq uint64) *api.Job {
	job := s.jobAt(seq).describe(s.specOf(seq))
	if r := s.commands[seq]; r != nil {
		job.Results = r.keeper.sum
	}
	return job
}

// finishKeeping makes a job that has left something the last one, and has older ones make way.
func (s *session) finishKeeping(ended *api.Job) error {
	if s.noDir != nil || !exists(s.keptDir) {
		return nil
	}
	if len(ended.Steps) > 0 {
		outline := &api.Job{Id: ended.Id, Kind: ended.Kind, State: ended.State, Results: ended.Results}
		for _, step := range ended.Steps {
			step = proto.CloneOf(step)
			step.Diagnostics = "" // It may quote the job's data.
			outline.Steps = append(outline.Steps, step)
		}
		if err := writeJobFile(s.keptDir, outline); err != nil {
			return fmt.Errorf("cannot keep the workflow's results: %w", err)
		}
	}
	pruneKept(filepath.Dir(s.keptDir), ended.Id)
	return nil
}
