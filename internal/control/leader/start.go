package leader

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/shallow"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// describeJob returns what a node needs to know of a job, with its secrets unsealed.
func describeJob(view *fsm.View, job *statepb.Job, sealer *auth.Sealer) *wirepb.JobInfo {
	spec := sealer.UnsealSpec(job.Profile.User, forNode(calendar.ForSlot(job.Profile.Spec, job.Profile.Run.GetBy())))
	spec.KillGrace = durationpb.New(time.Duration(fsm.Grace(job)) * time.Millisecond)
	info := &wirepb.JobInfo{Id: fsm.JobID(job).String(), User: job.Profile.User, Uid: job.Profile.Uid, Queue: job.Status.Queue, Spec: spec}
	info.Stored, info.ScheduledAt = view.Version() > 1, job.Profile.Run.GetBy().GetScheduledAt()
	if step := job.Profile.Step; step != nil {
		info.WorkflowId, info.Step, info.Inputs = fsm.JobID(view.WorkflowOrSelf(job)).String(), step.Name, describeInputs(view, step)
	}
	if spec.GetStreaming() != nil {
		info.Ticket = sealer.JobTicket(info.Id)
	}
	if spec.GetApplication() != nil {
		info.SubmitMicros = job.Profile.SubmitMicros
	}
	return info
}

func describeInputs(view *fsm.View, step *statepb.StepOf) (inputs []*wirepb.NeededStep) {
	for _, need := range step.Needs {
		if needed := view.Job(need.Job); len(needed.Profile.Spec.Outputs) > 0 {
			inputs = append(inputs, &wirepb.NeededStep{Name: needed.Profile.Step.Name, JobId: fsm.JobID(needed).String(), IsArray: needed.Profile.Spec.Array != nil})
		}
	}
	return inputs
}

// forNode returns a shallow copy of a spec, less what may be large or secret and is no node's concern.
// Every other field reaches the node, so a new one cannot be lost on the way.
func forNode(full *api.JobSpec) *api.JobSpec {
	spec := shallow.Copy(full)
	spec.After, spec.Constraints, spec.WebhookUrl = nil, nil, ""
	if full.Array != nil {
		spec.Array = &api.Array{Lines: full.Array.Lines}
	}
	return spec
}

// keepsOutput reports whether a stage leaves files on its nodes until the job ends.
func keepsOutput(job *statepb.Job, stage int32) bool {
	return job.Profile.Plan[stage].KeepsOutput || fsm.Properties(job, stage).LeavesFiles
}

func describeStart(view *fsm.View, key fsm.AttemptKey, sealer *auth.Sealer) *wirepb.Start {
	job, task := view.Job(key.Job), view.Task(key.TaskKey)
	start := &wirepb.Start{
		AttemptId: fsm.AttemptID(job, key), JobId: fsm.JobID(job).String(), Stage: job.Profile.Plan[key.Stage].Name, Index: key.Index, Number: key.Number,
		Resources: view.Takes(key.TaskKey).API(), Gpus: view.Attempt(key).Gpus, KeepsOutput: keepsOutput(job, key.Stage), Command: task.Ask.GetCommand(),
		Commit: fsm.Commits(job, key.Stage),
	}
	if fsm.Properties(job, key.Stage).Master {
		start.Pass = sealer.CallerTicket(auth.MasterTicket, start.AttemptId)
	}
	return start
}
