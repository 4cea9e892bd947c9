package web

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/workflow"
)

const (
	// maxFailedSteps is how many are looked up, at a call each, and failedLines how much of each one's log is shown.
	maxFailedSteps, failedLines = 3, 12
	// maxLinkedSteps bounds the lists of steps that lead to a fuller one.
	maxLinkedSteps = 20
)

// step is a workflow's step, as pages show it.
type step struct {
	*api.StepStatus
	// Status is its state in a word. It is empty in a schedule's definition, where the step has no job.
	Status string
	// Level is from 1.
	Level int
	// Needed has a step for each of its needs.
	Needed []neighbour
}

// neighbour is the step at the other end of a need.
type neighbour struct {
	*step
	Condition api.Dependency_Condition
}

// stepsOf takes steps that each come after those that they need.
func stepsOf(ordered []*api.StepStatus) []*step {
	steps, byName := make([]*step, len(ordered)), make(map[string]*step, len(ordered))
	for i, level := range workflow.Levels(ordered) {
		s := &step{StepStatus: ordered[i], Level: level + 1}
		if s.JobId != "" {
			s.Status = jobState(&api.Job{State: s.State, Held: s.Held, Skipped: s.Skipped})
		}
		for _, need := range s.Needs {
			s.Needed = append(s.Needed, neighbour{byName[need.Step], need.Condition})
		}
		steps[i], byName[s.Name] = s, s
	}
	return steps
}

// stepStatuses are in the order in which steps are kept in a list that is cut short.
var stepStatuses = []string{"failed", "killed", "running", "held", "waiting", "skipped", "succeeded"}

func byUrgency(a, b *step) int {
	return cmp.Compare(slices.Index(stepStatuses, a.Status), slices.Index(stepStatuses, b.Status))
}

// shortList is the first few of Count items.
type shortList[T any] struct {
	Shown       []T
	Count, More int
}

func shorten[T any](all []T, limit int) shortList[T] {
	shown := all[:min(len(all), limit)]
	return shortList[T]{shown, len(all), len(all) - len(shown)}
}

func shortenNeighbours(all []neighbour, limit int) shortList[neighbour] {
	if len(all) > limit {
		all = slices.SortedStableFunc(slices.Values(all), func(a, b neighbour) int { return byUrgency(a.step, b.step) })
	}
	return shorten(all, limit)
}

// workflowView is what a workflow's page has in the place of tasks.
type workflowView struct {
	Count, Levels int
	// Graph is nil for a workflow that is too large to draw.
	Graph *stepGraph
	Table *stepTable
	// Failures are those of the first few of FailedCount steps.
	Failures    []stepFailure
	FailedCount int
	// HasStopped says that a step has failed or was killed, so that there is something to retry.
	HasStopped  bool
	Results     string
	WithResults shortList[*step]
}

// stepFailure says why a step has failed.
type stepFailure struct {
	*step
	// Attempt is nil if none is to blame, as when the step's items could not be read.
	Attempt *api.Attempt
	// Tail is the end of the attempt's Stream.
	Stream, Tail string
	MayRead      bool
}

func (v *visit) workflowOf(job *api.Job) (*workflowView, error) {
	steps := stepsOf(job.Steps)
	view := &workflowView{Count: len(steps), Graph: drawSteps(steps), Results: describe.Results(job.Results)}
	view.Table = tabulateSteps(job, steps, v.r.URL.Query(), time.Now())
	var failed, withResults []*step
	for _, s := range steps {
		view.Levels = max(view.Levels, s.Level)
		if s.Status == "failed" {
			failed = append(failed, s)
		}
		if s.Status == "failed" || s.Status == "killed" {
			view.HasStopped = true
		}
		if s.Results != nil {
			withResults = append(withResults, s)
		}
	}
	view.FailedCount, view.WithResults = len(failed), shorten(withResults, maxLinkedSteps)
	for _, s := range shorten(failed, maxFailedSteps).Shown {
		found, err := v.readJob(s.JobId)
		if err != nil {
			return nil, err
		}
		view.Failures = append(view.Failures, failureOf(s, found))
	}
	return view, nil
}

func failureOf(s *step, found *api.GetJobResponse) stepFailure {
	attempt := found.Job.Failure
	failure := stepFailure{step: s, Attempt: attempt, MayRead: found.MayControl, Stream: "stderr"}
	tail := attempt.GetStderrTail()
	// A streaming task's stdout is its data.
	if tail == "" && attempt.GetStdoutTail() != "" && s.Kind != "streaming" {
		failure.Stream, tail = "stdout", attempt.StdoutTail
	}
	lines := strings.Split(strings.TrimRight(plainText(tail), "\n"), "\n")
	if len(lines) > failedLines {
		lines = append([]string{"…"}, lines[len(lines)-failedLines:]...)
	}
	failure.Tail = strings.Join(lines, "\n")
	return failure
}

// stepPlace is where a job stands in its workflow.
type stepPlace struct {
	Workflow        *api.Job
	Needs, NeededBy shortList[neighbour]
}

func (v *visit) placeOf(job *api.Job) (*stepPlace, error) {
	found, err := v.readJob(job.WorkflowId)
	if err != nil {
		return nil, err
	}
	var needs, neededBy []neighbour
	for _, s := range stepsOf(found.Job.Steps) {
		if s.Name == job.Step {
			needs = s.Needed
		}
		for _, need := range s.Needs {
			if need.Step == job.Step {
				neededBy = append(neededBy, neighbour{s, need.Condition})
			}
		}
	}
	return &stepPlace{found.Job, shortenNeighbours(needs, maxLinkedSteps), shortenNeighbours(neededBy, maxLinkedSteps)}, nil
}

func (v *visit) readJob(id string) (*api.GetJobResponse, error) {
	return read[api.GetJobResponse](v, apiconnect.JobServiceGetJobProcedure, &api.GetJobRequest{Id: strings.ToValidUTF8(id, "?")})
}
