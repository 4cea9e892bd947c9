package plan

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/pattern"
	"example.com/jobtracker/internal/model/shallow"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/workflow"
)

const (
	// maxNeeds counts the jobs that each step waits for too.
	maxNeeds = 50_000
	// MaxWorkflowBytes is of all steps, each with what it inherits.
	MaxWorkflowBytes = 3 << 20
)

// workflowSubmission plans each step as a job. The workflow's own spec keeps only their names and needs.
func workflowSubmission(spec *api.JobSpec) (*statepb.Submission, error) {
	if err := checkWorkflowSpec(spec); err != nil {
		return nil, err
	}
	steps, err := workflow.Order(spec.GetWorkflow().Steps)
	if err != nil {
		return nil, err
	}
	outline := &api.Workflow{}
	submission := &statepb.Submission{
		Spec: shallow.Copy(spec), ProgramName: "workflow", ProgramHash: fsm.UnknownProgram,
		Plan: []*statepb.StagePlan{{Name: "step", Tasks: int64(len(steps)), MaxAttempts: 1, Properties: &statepb.StageProperties{Steps: true}}},
	}
	positions, size, needs := map[string]int{}, 0, 0
	for position, step := range steps {
		planned, err := planStep(spec, step, submission.Steps, positions)
		if err != nil {
			return nil, &workflow.Error{Step: step.Name, Err: err}
		}
		size, needs = size+proto.Size(planned.Job.Spec), needs+len(step.Needs)+len(planned.Job.Spec.After)
		if size > MaxWorkflowBytes {
			return nil, fmt.Errorf("its steps, each with what it inherits, are over the limit of %s; ship large data as files", units.Bytes(MaxWorkflowBytes))
		} else if needs > maxNeeds {
			return nil, fmt.Errorf("its steps have more than %d needs and dependencies in all, which is the limit; let one step stand between two large groups", maxNeeds)
		}
		positions[step.Name] = position
		submission.Steps = append(submission.Steps, planned)
		outline.Steps = append(outline.Steps, &api.Step{Name: step.Name, Needs: step.Needs})
	}
	submission.Spec.Kind = &api.JobSpec_Workflow{Workflow: outline}
	submission.Spec.Queue = cmp.Or(spec.Queue, submission.Steps[0].Job.Spec.Queue)
	return submission, nil
}

func checkWorkflowSpec(spec *api.JobSpec) (err error) {
	if count := len(spec.GetWorkflow().GetSteps()); count == 0 || count > fsm.MaxSteps {
		return fmt.Errorf("a workflow has from 1 to %d steps, not %d; one array can stand for many like steps", fsm.MaxSteps, count)
	}
	own := []protoreflect.Name{"workflow", "name", "webhook_url", "queue", "priority", "tags", "env", "after", "hold", "submitter"}
	spec.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if !slices.Contains(own, field.Name()) {
			err = fmt.Errorf("a workflow itself has no %s; give that to its steps", field.Name())
		}
		return err == nil
	})
	return err
}

// planStep takes the steps that have been planned before it, and their positions by name.
func planStep(parent *api.JobSpec, step *api.Step, earlier []*statepb.PlannedStep, positions map[string]int) (*statepb.PlannedStep, error) {
	switch {
	case step.Spec == nil:
		return nil, errors.New("it has no spec")
	case step.Spec.GetWorkflow() != nil:
		return nil, errors.New("a step cannot be a workflow; make its steps part of this one")
	case step.Spec.Stdin || step.Spec.Submitter.GetPiped():
		return nil, errors.New("a step has no pipe to its submitter; ship its input as a file")
	}
	spec := inherit(parent, step)
	job, err := jobSubmission(spec)
	if err != nil {
		return nil, err
	}
	Need(job.Plan, ability.Steps)
	planned := &statepb.PlannedStep{Name: step.Name, Job: job}
	withOutputs := map[string]*api.JobSpec{}
	for _, need := range step.Needs {
		position := positions[need.Step]
		planned.Needs = append(planned.Needs, &statepb.Dependency{Job: uint64(position), Condition: need.Condition})
		if needed := earlier[position].Job.Spec; len(needed.Outputs) > 0 {
			withOutputs[need.Step] = needed
		}
	}
	return planned, cmp.Or(checkRoomForInputs(spec, withOutputs), checkItemsInput(step, withOutputs))
}

func inherit(parent *api.JobSpec, step *api.Step) *api.JobSpec {
	spec := shallow.Copy(step.Spec)
	if spec.Name == "" && parent.Name != "" {
		spec.Name = units.Cut(parent.Name, maxNameBytes/2) + "/" + step.Name
	}
	spec.Name, spec.Queue, spec.Priority = cmp.Or(spec.Name, step.Name), cmp.Or(spec.Queue, parent.Queue, fsm.DefaultQueue), cmp.Or(spec.Priority, parent.Priority)
	spec.Env, spec.Tags = overlay(parent.Env, spec.Env), overlay(parent.Tags, spec.Tags)
	spec.After, spec.Hold = slices.Concat(parent.After, spec.After), parent.Hold || spec.Hold
	if spec.Submitter == nil {
		spec.Submitter = parent.Submitter
	}
	return spec
}

func overlay(under, over map[string]string) map[string]string {
	if len(under) == 0 {
		return over
	}
	both := maps.Clone(under)
	maps.Copy(both, over)
	return both
}

func checkRoomForInputs(spec *api.JobSpec, withOutputs map[string]*api.JobSpec) error {
	for _, file := range spec.Files {
		step, _, _ := workflow.SplitInput(file.Name)
		if len(withOutputs) > 0 && file.Name == workflow.InputsFolder || strings.HasPrefix(file.Name, workflow.InputsFolder+"/") && withOutputs[step] != nil {
			return fmt.Errorf("the file %q lies where the outputs of the steps that it needs go; give it an alias, as in PATH#ALIAS", file.Name)
		}
	}
	return nil
}

func checkItemsInput(step *api.Step, withOutputs map[string]*api.JobSpec) error {
	input := step.Spec.Array.GetInput()
	if input == "" {
		return nil
	}
	name, file, ok := workflow.SplitInput(input)
	needsSuccess := func(need *api.Need) bool { return need.Step == name && need.Condition == api.Dependency_SUCCESS }
	switch source := withOutputs[name]; {
	case !ok || len(input) > maxPathBytes:
		return fmt.Errorf("its items cannot come from %.200q; write inputs/STEP/FILE", input)
	case !slices.ContainsFunc(step.Needs, needsSuccess):
		return fmt.Errorf("its items come from step %.64q, so it must need that step's success; add it to its needs", name)
	case source.GetArray() != nil:
		return fmt.Errorf("its items cannot come from %s, which is an array; let a step in between join its files", name)
	case !slices.ContainsFunc(source.GetOutputs(), func(output string) bool { return pattern.Matches(output, file) }):
		return fmt.Errorf("its items come from %q, which step %s does not declare; add that to its outputs", file, name)
	}
	return nil
}

// Jobs yields a submission, and then those of its steps.
func Jobs(s *statepb.Submission) iter.Seq[*statepb.Submission] {
	return func(yield func(*statepb.Submission) bool) {
		if !yield(s) {
			return
		}
		for _, step := range s.Steps {
			if !yield(step.Job) {
				return
			}
		}
	}
}

// SpecOf returns a spec that plans to the same submission: for a workflow, with its steps' own specs.
func SpecOf(s *statepb.Submission) *api.JobSpec {
	if len(s.Steps) == 0 {
		return s.Spec
	}
	whole := &api.Workflow{}
	for i, step := range s.Spec.GetWorkflow().GetSteps() {
		whole.Steps = append(whole.Steps, &api.Step{Name: step.Name, Needs: step.Needs, Spec: s.Steps[i].Job.Spec})
	}
	spec := shallow.Copy(s.Spec)
	spec.Kind = &api.JobSpec_Workflow{Workflow: whole}
	return spec
}
