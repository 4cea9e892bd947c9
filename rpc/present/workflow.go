package present

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
)

// stageOfSteps counts those that were skipped among the killed, and all that have ended as progress.
func stageOfSteps(workflow *statepb.Job) *api.Stage {
	s := workflow.Status.Stages[0]
	ended := s.Succeeded + s.Failed + s.Killed
	return &api.Stage{
		Name: workflow.Profile.Plan[0].Name, Tasks: s.Tasks, Waiting: s.Tasks - ended - s.Running, Running: s.Running,
		Succeeded: s.Succeeded, Failed: s.Failed, Killed: s.Killed, Progress: float64(ended) / float64(s.Tasks),
	}
}

// addSteps gives a workflow its steps, their sums, and the failure of the first that has failed.
func (p *Presenter) addSteps(workflow *statepb.Job, out *api.Job) {
	outline := workflow.Profile.Spec.GetWorkflow().GetSteps()
	var cpuMillis int64
	for step := range p.View.Steps(workflow) {
		status := step.Status
		brief := &api.StepStatus{
			Name: step.Profile.Step.Name, Needs: outline[len(out.Steps)].Needs, JobId: fsm.JobID(step).String(), Kind: describe.Kind(step.Profile.Spec),
			State: status.State, Held: status.Held, Skipped: status.Skip != statepb.JobStatus_NOT_SKIPPED, Diagnostics: p.jobDiagnostics(step),
			StartTime: timestamp(status.StartMicros), FinishTime: timestamp(status.FinishMicros), Results: status.Results,
		}
		for i, stage := range status.Stages {
			if !fsm.Properties(step, int32(i)).Bookkeeping {
				brief.Tasks, brief.SucceededTasks, brief.FailedTasks = brief.Tasks+stage.Tasks, brief.SucceededTasks+stage.Succeeded, brief.FailedTasks+stage.Failed
			}
		}
		out.Steps = append(out.Steps, brief)
		out.Results = resultfile.Add(out.Results, status.Results)
		cpuMillis, out.PeakMemoryBytes = cpuMillis+status.CpuMillis, max(out.PeakMemoryBytes, status.PeakMemoryBytes)
		if out.Failure == nil && status.State == api.Job_FAILED {
			out.Failure = p.failure(step)
		}
	}
	out.CpuTime = duration(cpuMillis)
}
