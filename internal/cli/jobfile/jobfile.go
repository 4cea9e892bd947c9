// Package jobfile builds a job from a job file and from flags. One table, Options, defines the flags,
// the file's keys and its JSON Schema, so the three cannot drift apart, and a new option is one row there.
//
// A job is built in this order: New, Decode or FromSpec, then Flags.Apply, then Complete. Its Spec, Key and Uploads
// are then what the SDK's Submit takes.
package jobfile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/model/shallow"
)

// Job is a submission, with its files still on this machine.
type Job struct {
	Spec  *api.JobSpec
	Key   string
	Files []client.File
	// ItemsPath is the list whose lines are the array's tasks.
	ItemsPath string
	// Steps are a workflow's. Once it is complete, each comes after those that it needs.
	Steps []*Step
	// Warnings are about its streaming options.
	Warnings []string

	// base is where relative paths start: the job file's folder, or else the current one.
	base   string
	params params
	// itemsText is ItemsPath as it was written.
	itemsText    string
	clusterFlags []string
	application  bool
	// streaming takes the place of the command.
	streaming *streaming.Command
}

// New returns a job with no command.
func New() *Job {
	return &Job{Spec: &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{}}}}
}

// FromSpec returns a job that flags can change, from a spec whose files the servers have.
func FromSpec(spec *api.JobSpec) *Job {
	job := &Job{Spec: proto.CloneOf(spec)}
	if application := spec.GetApplication(); application.GetCommand() != nil && application.Type == "" && len(application.Tags) == 0 {
		job.Spec.Kind, job.application = &api.JobSpec_Command{Command: job.Spec.GetApplication().GetCommand()}, true
	}
	for _, step := range job.Spec.GetWorkflow().GetSteps() {
		// A step inherits these anew, or it would keep what a flag changes in the workflow.
		step.Spec.Hold = step.Spec.Hold && !spec.Hold
		if step.Spec.Name == spec.Name+"/"+step.Name {
			step.Spec.Name = ""
		}
		job.Steps = append(job.Steps, &Step{Job: FromSpec(step.Spec), Name: step.Name, Needs: step.Needs})
	}
	return job
}

func (j *Job) resources() *api.Resources {
	j.Spec.Resources = cmp.Or(j.Spec.Resources, &api.Resources{})
	return j.Spec.Resources
}

func (j *Job) array() *api.Array {
	j.Spec.Array = cmp.Or(j.Spec.Array, &api.Array{})
	return j.Spec.Array
}

// setItems gives an array its one source of tasks.
func (j *Job) setItems(ranges []*api.Array_Range, list string) {
	array := j.array()
	array.Ranges, array.Lines, array.Input = ranges, nil, ""
	j.itemsText, j.ItemsPath = list, ""
	if list != "" {
		j.ItemsPath = j.resolve(list)
	}
}

func (j *Job) resolve(path string) string {
	if j.base == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(j.base, path)
}

// SetCommand replaces what the job runs.
func (j *Job) SetCommand(argv []string) error {
	if len(j.Steps) > 0 {
		return errors.New("a workflow's steps have their own commands; give none after the flags")
	}
	if j.Spec.GetCommand() == nil {
		j.Spec.Kind = &api.JobSpec_Command{Command: &api.Command{}}
	}
	j.Spec.GetCommand().Argv, j.streaming = argv, nil
	return nil
}

// HasWork reports whether the job has been told what to run.
func (j *Job) HasWork() bool {
	return j.Spec.GetCommand() == nil || len(j.Spec.GetCommand().Argv) > 0 || j.streaming != nil
}

// Complete comes after the command and all options. It refuses those that make no sense together.
func (j *Job) Complete() error {
	if len(j.Steps) > 0 {
		return j.completeWorkflow()
	}
	if array := j.Spec.Array; array != nil && len(array.Ranges) == 0 && array.Lines == nil && array.Input == "" && j.ItemsPath == "" {
		return errors.New("a limit on parallel tasks or on failures needs an array; add --array or --array-file")
	}
	// A file that is shipped anew takes the place of the one that the servers have.
	j.Spec.Files = slices.DeleteFunc(j.Spec.Files, func(shipped *api.File) bool {
		return slices.ContainsFunc(j.Files, func(file client.File) bool { return nameOf(file) == shipped.Name })
	})
	switch {
	case j.streaming != nil && (j.application || j.Spec.GetCommand().WorkingDir != ""):
		return errors.New("a streaming job has no workdir, and is no application")
	case j.streaming != nil:
		j.AddStreaming(j.streaming)
	case j.application && j.Spec.GetCommand() != nil:
		j.Spec.Kind = &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_Command{Command: j.Spec.GetCommand()}}}
	}
	return nil
}

func nameOf(file client.File) string {
	absolute, _ := filepath.Abs(file.Path) // If that fails, so does the upload.
	return cmp.Or(file.Name, filepath.Base(absolute))
}

// Uploads returns all files that go with a complete job.
func (j *Job) Uploads() []client.File {
	files := slices.Clone(j.Files)
	for i := range files {
		// As in Hadoop, where a mapper's script needs no chmod.
		files[i].Executable = files[i].Executable || j.Spec.GetStreaming() != nil
	}
	if j.ItemsPath != "" {
		files = append(files, client.File{Path: j.ItemsPath, Items: true})
	}
	for _, step := range j.Steps {
		for _, file := range step.Uploads() {
			file.Step = step.Name
			files = append(files, file)
		}
	}
	return files
}

// Check says what the servers would find wrong with a complete job, as far as that needs neither them nor its files' bytes.
func (j *Job) Check() error {
	_, err := plan.Submission(j.asUploaded())
	return j.PlaceStepError(err)
}

// CountTasks is for an array of indexes that has passed Check.
func (j *Job) CountTasks() (count int64) {
	for _, r := range j.Spec.Array.GetRanges() {
		count += (r.Last-r.First)/max(r.Step, 1) + 1
	}
	return count
}

// asUploaded returns the spec with stand-ins for its files.
func (j *Job) asUploaded() *api.JobSpec {
	spec, digest := shallow.Copy(j.Spec), strings.Repeat("0", 2*sha256.Size)
	for _, file := range j.Files {
		spec.Files = append(slices.Clip(spec.Files), &api.File{Name: nameOf(file), Sha256: digest})
	}
	if j.ItemsPath != "" {
		spec.Array = shallow.Copy(spec.Array)
		spec.Array.Lines = &api.Array_Lines{Sha256: digest, Count: 1}
	}
	if len(j.Steps) > 0 {
		spec.Kind = j.workflowOf((*Job).asUploaded)
	}
	return spec
}

// ClusterFlags returns the flags of the options that were set and that only a cluster can honour.
func (j *Job) ClusterFlags() []string {
	flags := slices.Clone(j.clusterFlags)
	for _, step := range j.Steps {
		for _, flag := range step.clusterFlags {
			if !slices.Contains(flags, flag) {
				flags = append(flags, flag)
			}
		}
	}
	return flags
}

func (j *Job) needsCluster(flag string) {
	if !slices.Contains(j.clusterFlags, flag) {
		j.clusterFlags = append(j.clusterFlags, flag)
	}
}
