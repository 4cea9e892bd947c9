// Package workflow has what clients and servers both know of a workflow's steps: their order, and where their inputs lie.
package workflow

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/suggest"
)

// InputsFolder is where a task finds the outputs of the steps that it needs, each in a folder of its name.
const InputsFolder = "inputs"

// LongestStoreWait is how long a step waits for a store that cannot give its inputs. Then it fails, so that alerts and later slots can run.
const LongestStoreWait = time.Hour

// Error is a fault in one step, which a job file's reader places at its line.
type Error struct {
	Step string
	// Need is set if the fault is in the need of that step.
	Need string
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("step %.64s: %v", e.Step, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// A name becomes a folder's. With no leading dash, none can pass for an option.
var validName = lazy.Regexp(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

// Order returns the steps so that each comes after those that it needs, and otherwise as they were given.
// It refuses bad names, needs of steps that do not exist, and cycles.
func Order(steps []*api.Step) ([]*api.Step, error) {
	byName, err := index(steps)
	if err != nil {
		return nil, err
	}
	ordered := make([]*api.Step, 0, len(steps))
	placed, onPath := map[string]bool{}, map[string]bool{}
	var path []string
	var visit func(*api.Step) error
	visit = func(step *api.Step) error {
		if placed[step.Name] {
			return nil
		}
		path, onPath[step.Name] = append(path, step.Name), true
		for _, need := range step.Needs {
			if onPath[need.Step] {
				return &Error{step.Name, need.Step, describeCycle(path[slices.Index(path, need.Step):])}
			}
			if err := visit(byName[need.Step]); err != nil {
				return err
			}
		}
		path, onPath[step.Name] = path[:len(path)-1], false
		ordered, placed[step.Name] = append(ordered, step), true
		return nil
	}
	for _, step := range steps {
		if err := visit(step); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}

func index(steps []*api.Step) (map[string]*api.Step, error) {
	byName, folded := map[string]*api.Step{}, map[string]string{}
	for _, step := range steps {
		name := step.GetName()
		if !validName().MatchString(name) {
			return nil, &Error{Step: name, Err: errors.New("a step's name has 1 to 64 letters, digits, - and _, and does not begin with -")}
		}
		// Some file systems would take them for one folder.
		if other, taken := folded[strings.ToLower(name)]; taken {
			return nil, &Error{Step: name, Err: fmt.Errorf("there is a step %s already; names must differ by more than letter case", other)}
		}
		byName[name], folded[strings.ToLower(name)] = step, name
	}
	for _, step := range steps {
		needed := map[string]bool{}
		for _, need := range step.Needs {
			if err := checkNeed(need, byName, needed); err != nil {
				return nil, &Error{step.Name, need.GetStep(), err}
			}
			needed[need.Step] = true
		}
	}
	return byName, nil
}

func checkNeed(need *api.Need, byName map[string]*api.Step, needed map[string]bool) error {
	switch name := need.GetStep(); {
	case byName[name] == nil:
		if nearest := suggest.Nearest(name, slices.Sorted(maps.Keys(byName))); nearest != "" {
			return fmt.Errorf("it needs %.64q, which is no step; did you mean %q?", name, nearest)
		}
		return fmt.Errorf("it needs %.64q, which is no step of this workflow", name)
	case needed[name]:
		return fmt.Errorf("it needs %s twice; name it once", name)
	case api.Dependency_Condition_name[int32(need.Condition)] == "":
		return errors.New("a need's condition is SUCCESS, FAILURE or ANY")
	}
	return nil
}

func describeCycle(names []string) error {
	const shown = 8
	if len(names) == 1 {
		return errors.New("it needs itself, so it could never start")
	}
	first := names[0]
	if len(names) > shown {
		names = append(slices.Clone(names[:shown-1]), "...", names[len(names)-1])
	}
	return fmt.Errorf("these steps need each other, so none could start: %s -> %s; remove one of those needs", strings.Join(names, " -> "), first)
}

// Levels gives each of some ordered steps the length of the longest chain of needs before it. Steps of one level can run side by side.
func Levels[S interface {
	GetName() string
	GetNeeds() []*api.Need
}](ordered []S) []int {
	levels, byName := make([]int, len(ordered)), map[string]int{}
	for i, step := range ordered {
		for _, need := range step.GetNeeds() {
			levels[i] = max(levels[i], byName[need.Step]+1)
		}
		byName[step.GetName()] = levels[i]
	}
	return levels
}

// SplitInput takes apart a path such as inputs/STEP/items.txt.
func SplitInput(input string) (step, file string, ok bool) {
	rest, inFolder := strings.CutPrefix(path.Clean(input), InputsFolder+"/")
	step, file, hasFile := strings.Cut(rest, "/")
	return step, file, inFolder && hasFile
}

// FindItems picks the file that an array takes its items from, among what a step's task has left.
func FindItems(left *api.TaskResults, step, name string) (*api.ResultFile, error) {
	for _, file := range left.GetFiles() {
		if file.Path == name && file.Kind == api.ResultFile_FILE && file.Declared {
			return file, nil
		}
	}
	if left.GetUnkeptFiles() != 0 {
		return nil, fmt.Errorf("the outputs of step %s were not kept: %s", step, left.UnkeptReason)
	}
	return nil, fmt.Errorf("step %s has left no such file among its outputs", step)
}
