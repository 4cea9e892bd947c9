package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/conffile"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/workflow"
)

// Beside steps, keysOfWorkflow are for the workflow as a whole, and keysOfBoth for it and for each step. All others are
// shared by the steps, which may override them, or add to their lists.
var (
	keysOfWorkflow = []string{"name", "key", "webhook", "after", "after_failure", "after_any", "hold"}
	keysOfBoth     = []string{"queue", "priority", "tags"}
)

// Step is one step of a workflow.
type Step struct {
	*Job
	Name  string
	Needs []*api.Need
	// line is where a file has its name, and needLines where it has each need.
	line      *conffile.Node
	needLines map[string]*conffile.Node
}

// readWorkflow reads the shared keys into a step that stands for all, and each step on top of a copy of that.
func (j *Job) readWorkflow(document, steps *conffile.Node, own map[string]conffile.Reader) error {
	shared := j.clone()
	j.Spec, j.Steps = &api.JobSpec{}, []*Step{{Job: shared}}
	if err := j.readKeys(document, shared, own); err != nil {
		return err
	}
	if !steps.IsMapping() {
		return steps.Errorf("steps: write each step as \"NAME:\", with its keys indented below")
	}
	j.Steps = nil
	err := steps.Each(func(entry conffile.Entry) error {
		step := &Step{Job: shared.clone(), Name: entry.Name(), line: entry.Key, needLines: map[string]*conffile.Node{}}
		j.Steps = append(j.Steps, step)
		return step.read(entry.Value)
	})
	if err == nil && len(j.Steps) == 0 {
		return steps.Errorf("steps: there are none; a workflow needs at least one")
	}
	j.Spec.Kind = j.workflowOf(func(step *Job) *api.JobSpec { return step.Spec })
	return err
}

func (j *Job) clone() *Job {
	copied := *j
	copied.Spec, copied.Files, copied.clusterFlags = proto.CloneOf(j.Spec), slices.Clone(j.Files), slices.Clone(j.clusterFlags)
	return &copied
}

func (s *Step) read(keys *conffile.Node) error {
	refuse := func(why string) conffile.Reader { return func(*conffile.Node) error { return errors.New(why) } }
	err := s.readKeys(keys, s.Job, map[string]conffile.Reader{
		"needs":  s.readNeeds,
		"key":    refuse("a workflow has one key, which stands beside its steps"),
		"params": refuse("a workflow has one list of parameters, which stands beside its steps"),
		"steps":  refuse("a step cannot have steps; make them part of the workflow"),
	})
	s.base = ""
	return err
}

// readNeeds takes names, and names with conditions, in a list or not.
func (s *Step) readNeeds(value *conffile.Node) error {
	add := func(line *conffile.Node, name string, condition api.Dependency_Condition) {
		name = strings.TrimSpace(name)
		s.Needs, s.needLines[name] = append(s.Needs, &api.Need{Step: name, Condition: condition}), line
	}
	for _, item := range value.Items() {
		if !item.IsMapping() {
			names, err := item.Text()
			if err != nil {
				return err
			}
			for name := range strings.SplitSeq(names, ",") {
				add(item, name, api.Dependency_SUCCESS)
			}
			continue
		}
		err := item.Each(func(entry conffile.Entry) error {
			condition, err := parseCondition(entry.Value)
			add(entry.Key, entry.Name(), condition)
			return entry.Key.Place("needs", err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func parseCondition(value *conffile.Node) (api.Dependency_Condition, error) {
	text, err := value.Text()
	if err != nil || value.Null() {
		return api.Dependency_SUCCESS, err
	}
	condition, known := api.Dependency_Condition_value[strings.ToUpper(strings.TrimSpace(text))]
	if !known {
		return 0, fmt.Errorf("%.60q is not an end to wait for; write STEP: success, STEP: failure or STEP: any", text)
	}
	return api.Dependency_Condition(condition), nil
}

func (j *Job) workflowOf(specOf func(*Job) *api.JobSpec) *api.JobSpec_Workflow {
	all := &api.Workflow{}
	for _, step := range j.Steps {
		all.Steps = append(all.Steps, &api.Step{Name: step.Name, Needs: step.Needs, Spec: specOf(step.Job)})
	}
	return &api.JobSpec_Workflow{Workflow: all}
}

func (j *Job) completeWorkflow() error {
	byName := map[string]*Step{}
	for _, step := range j.Steps {
		byName[step.Name] = step
	}
	for _, step := range j.Steps {
		if err := step.complete(byName); err != nil {
			return j.PlaceStepError(&workflow.Error{Step: step.Name, Err: err})
		}
		j.Warnings = append(j.Warnings, step.Warnings...)
	}
	if err := j.Check(); err != nil {
		return err
	}
	ordered, err := workflow.Order(j.Spec.GetWorkflow().Steps)
	for i, step := range ordered {
		j.Steps[i] = byName[step.Name]
	}
	j.Spec.Kind = j.workflowOf(func(step *Job) *api.JobSpec { return step.Spec })
	return err
}

func (s *Step) complete(steps map[string]*Step) error {
	if !s.HasWork() {
		return errors.New(`it has no command; add a line such as "command: [echo, hello]"`)
	}
	// A list of that name on this machine is meant only if no step has the name.
	if source, _, isInput := workflow.SplitInput(s.itemsText); isInput {
		if _, err := os.Stat(s.ItemsPath); steps[source] != nil || err != nil {
			input := path.Clean(s.itemsText)
			s.setItems(nil, "")
			s.Spec.Array.Input = input
		}
	}
	if s.streaming != nil {
		for _, need := range s.Needs {
			if strings.Contains(s.streaming.Job.Settings[conf.InputDir]+"/", "/"+workflow.InputsFolder+"/"+need.Step+"/") {
				return fmt.Errorf("its -input cannot be the outputs of step %[1]s, of which each task has only a copy in %[2]s/%[1]s; have that step write to storage", need.Step, workflow.InputsFolder)
			}
		}
	}
	return s.Complete()
}

// PlaceStepError gives an error about a step the line of that step, or of its need.
func (j *Job) PlaceStepError(err error) error {
	fault, isAboutStep := errors.AsType[*workflow.Error](err)
	if !isAboutStep {
		return err
	}
	for _, step := range j.Steps {
		if line := cmp.Or(step.needLines[fault.Need], step.line); step.Name == fault.Step && line != nil {
			return line.Errorf("%w", fault)
		}
	}
	return err
}
