package scheduler

import (
	"fmt"
	"strings"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

// maxStepsNamed keeps a workflow's reason to a line.
const maxStepsNamed = 3

// explainWorkflow gives the reason of the first step that waits for anything but other steps, or else names those that run.
func (e *Explainer) explainWorkflow(workflow *statepb.Job) Reason {
	var running []string
	for step := range e.View.Steps(workflow) {
		if step.Status.State.Ended() || e.waitsForSteps(step) {
			continue
		}
		name := step.Profile.Step.Name
		if reason := e.Explain(step); reason.Limit != "" {
			reason.Summary = "step " + name + ": " + reason.Summary
			return reason
		}
		running = append(running, name)
	}
	waiting := workflow.Status.Stages[0]
	left := waiting.Tasks - waiting.Succeeded - waiting.Failed - waiting.Killed - waiting.Running
	if left == 0 || len(running) == 0 {
		return Reason{}
	}
	if len(running) > maxStepsNamed {
		running = append(running[:maxStepsNamed], fmt.Sprintf("%d more", len(running)-maxStepsNamed))
	}
	return Reason{Limit: "steps", Summary: fmt.Sprintf("%s for %s", plural(left, "step waits", "steps wait"), strings.Join(running, ", ")),
		Remedy: fmt.Sprintf("the end of what runs; to see every step: jobtracker job show %s", fsm.JobID(workflow))}
}

// waitsForSteps looks only at the first dependency, which is always one that is open.
func (e *Explainer) waitsForSteps(job *statepb.Job) bool {
	return len(job.Status.Awaited) > 0 && job.Profile.Step != nil &&
		e.View.Job(job.Status.Awaited[0].Job).Profile.Step.GetWorkflow() == job.Profile.Step.Workflow
}

func explainItems(job *statepb.Job) Reason {
	return Reason{Limit: "items", Summary: "the leader is reading its items from " + job.Profile.Spec.Array.Input,
		Remedy: "nothing; if it lasts, `jobtracker status` says whether the store is down"}
}
