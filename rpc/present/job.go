// Package present turns the state machine's records into the API's messages. It alone decides what of a job's
// secrets and output a reader sees. It reads one view, and changes nothing.
package present

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

// Soft is what a server knows beside the replicated state.
type Soft interface {
	// Now is on the replicated clock.
	Now() int64
	Connected(nodeID string) bool
	// Overgrown is as in scheduler.Input.
	Overgrown() map[string]string
	// Progress returns what a live attempt last reported.
	Progress(nodeID string, key fsm.AttemptKey) (fraction float64, status string)
}

// Presenter presents one view. It is for one goroutine.
type Presenter struct {
	View *fsm.View
	Soft Soft
	// BaseURL is where tracking URLs begin.
	BaseURL string
	// Reader, if set, sees the output only of jobs that it may control.
	Reader *statepb.Caller
	Sealer *auth.Sealer
	// WithSecrets shows the sealed values of a spec. Set it only for a job's owner who has asked.
	WithSecrets bool

	explainer *scheduler.Explainer
}

// Explainer returns the explainer for the same view.
func (p *Presenter) Explainer() *scheduler.Explainer {
	if p.explainer == nil {
		p.explainer = scheduler.NewExplainer(scheduler.Input{View: p.View, Now: p.Soft.Now(), Connected: p.Soft.Connected, Overgrown: p.Soft.Overgrown()})
	}
	return p.explainer
}

func timestamp(micros int64) *timestamppb.Timestamp {
	if micros == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMicro(micros))
}

func duration(millis int64) *durationpb.Duration {
	if millis == 0 {
		return nil
	}
	return durationpb.New(time.Duration(millis) * time.Millisecond)
}

// Brief returns a job's profile and state: the answer to its submission.
func (p *Presenter) Brief(job *statepb.Job) *api.Job {
	profile, status, id := job.Profile, job.Status, fsm.JobID(job).String()
	out := &api.Job{
		Id: id, Name: fsm.Name(job), User: profile.User, Queue: status.Queue, Kind: describe.Kind(profile.Spec), TrackingUrl: p.BaseURL + "/jobs/" + id,
		State: status.State, Priority: status.Priority, Held: status.Held, Ending: status.Ending, Diagnostics: p.jobDiagnostics(job),
		SubmitTime: timestamp(profile.SubmitMicros), StartTime: timestamp(status.StartMicros), FinishTime: timestamp(status.FinishMicros),
		CpuTime: duration(status.CpuMillis), PeakMemoryBytes: status.PeakMemoryBytes, AssignedUid: profile.Uid,
		Skipped: status.Skip != statepb.JobStatus_NOT_SKIPPED, ScheduledBy: profile.Run.GetBy(),
	}
	if profile.Step != nil {
		out.WorkflowId, out.Step = fsm.JobID(p.View.WorkflowOrSelf(job)).String(), profile.Step.Name
	}
	return out
}

// Listed returns a job as lists show it.
func (p *Presenter) Listed(job *statepb.Job) *api.Job {
	out := p.Brief(job)
	out.SchedulingInfo = p.Explainer().Explain(job).Summary
	partial := make([]float64, len(job.Status.Stages))
	if job.Profile.Spec.GetStreaming() != nil {
		for key := range p.View.LiveInJob(job.Profile.Seq) {
			if attempt := p.View.Attempt(key); !attempt.Speculative && attempt.Stop == nil {
				fraction, _ := p.Soft.Progress(attempt.NodeId, key)
				partial[key.Stage] += fraction
			}
		}
	}
	work := []*float64{&out.MapProgress, &out.ReduceProgress}
	for i := range job.Profile.Plan {
		stage := presentStage(job, int32(i), partial[i])
		out.Stages = append(out.Stages, stage)
		switch {
		case fsm.Properties(job, int32(i)).SizesNextStage:
			out.SetupProgress = stage.Progress
		case fsm.Properties(job, int32(i)).Final:
			out.CleanupProgress = stage.Progress
		case len(work) > 0:
			*work[0], work = stage.Progress, work[1:]
		}
	}
	if used := fsm.Used(job); !used.IsZero() {
		out.Used = used.API()
	}
	if job.Profile.Spec.GetApplication() != nil {
		p.addApplication(job, out)
	}
	// A stage that a job does not have is done as soon as its turn would be over.
	if !fsm.Properties(job, 0).SizesNextStage && out.StartTime != nil {
		out.SetupProgress = 1
	}
	if out.State == api.Job_SUCCEEDED {
		out.SetupProgress, out.MapProgress, out.ReduceProgress, out.CleanupProgress = 1, 1, 1, 1
	}
	return out
}

func presentStage(job *statepb.Job, i int32, partial float64) *api.Stage {
	if fsm.IsWorkflow(job) {
		return stageOfSteps(job)
	}
	s := job.Status.Stages[i]
	out := &api.Stage{
		Name: job.Profile.Plan[i].Name, Tasks: s.Tasks, Waiting: s.Tasks - s.Started + s.Ready + s.Delayed, Running: s.Running,
		Succeeded: s.Succeeded, Failed: s.Failed, Killed: s.Killed, Attempts: s.Attempts, Resources: fsm.Need(job, i).API(),
	}
	if job.Status.State.Ended() {
		out.Killed, out.Waiting = out.Killed+out.Waiting, 0
	}
	if s.Tasks > 0 {
		out.Progress = min((float64(s.Succeeded+s.Failed)+partial)/float64(s.Tasks), 1)
	} else if i > 0 && job.Status.Stages[i-1].Succeeded > 0 {
		out.Progress = 1
	}
	return out
}

// Job returns a job in full.
func (p *Presenter) Job(job *statepb.Job) *api.Job {
	out := p.Listed(job)
	out.Spec, out.Counters, out.Results = p.specOf(job.Profile.User, calendar.ForSlot(job.Profile.Spec, job.Profile.Run.GetBy())), job.Status.Counters, job.Status.Results
	out.Advice, out.Failure = advise(job), p.failure(job)
	if fsm.IsWorkflow(job) {
		p.addSteps(job, out)
	}
	return out
}

func (p *Presenter) failure(job *statepb.Job) *api.Attempt {
	if key, ok := p.View.FindAttempt(job.Status.FailureId); ok && p.View.Attempt(key) != nil {
		return p.attempt(job, key, p.View.Attempt(key))
	}
	return nil
}

// Task returns a task that has been started. Of an attempt with no node, only the outcome is known.
func (p *Presenter) Task(job *statepb.Job, task *statepb.Task) *api.Task {
	out := &api.Task{Stage: job.Profile.Plan[task.Stage].Name, Index: task.Index, State: task.State, Resources: task.Ask.GetResources()}
	for _, attempt := range task.Attempts {
		key := fsm.AttemptKey{TaskKey: fsm.KeyOf(task), Number: attempt.Number}
		if attempt.NodeId == "" {
			out.Attempts = append(out.Attempts, &api.Attempt{Id: fsm.AttemptID(job, key), Number: key.Number, Outcome: attempt.End.GetOutcome()})
		} else {
			out.Attempts = append(out.Attempts, p.attempt(job, key, attempt))
		}
	}
	return out
}

func (p *Presenter) attempt(job *statepb.Job, key fsm.AttemptKey, a *statepb.Attempt) *api.Attempt {
	out := &api.Attempt{
		Id: fsm.AttemptID(job, key), Number: a.Number, Node: a.NodeName, Speculative: a.Speculative,
		StartTime: timestamp(a.StartMicros), FinishTime: timestamp(a.FinishMicros),
	}
	end := a.End
	if end == nil {
		out.Progress, out.Status = p.Soft.Progress(a.NodeId, key)
		if p.private(job) {
			out.Status = ""
		}
		out.Diagnostics = a.Stop.GetReason()
		return out
	}
	out.Outcome, out.ExitCode, out.Signal, out.Account = end.Outcome, end.ExitCode, end.Signal, end.Account
	out.CpuTime, out.PeakMemoryBytes = duration(end.CpuMillis), end.PeakMemoryBytes
	if !p.private(job) {
		out.StdoutTail, out.StderrTail = p.tail(job, end.StdoutTail, end.StdoutTailOffset), p.tail(job, end.StderrTail, end.StderrTailOffset)
	}
	out.Diagnostics = p.attemptDiagnostics(job, end)
	if end.Outcome == api.Attempt_SUCCEEDED {
		out.Progress = 1
	}
	return out
}

// tail returns the end of a log, marked as cut if more came before it.
func (p *Presenter) tail(job *statepb.Job, sealed []byte, offset int64) string {
	marker := ""
	if offset > 0 {
		marker = "(cut) …"
	}
	return marker + strings.ToValidUTF8(string(p.Sealer.UnsealTail(job.Profile.User, sealed)), "\uFFFD")
}

// Event returns an event of an epoch.
func Event(epoch uint64, e *statepb.Event) *api.Event {
	return &api.Event{
		Cursor: &api.Cursor{Epoch: epoch, Sequence: e.Sequence}, Type: e.Type, Time: timestamp(e.WallMicros), JobId: ids.Job{Stamp: e.Stamp, Seq: e.Job}.String(),
		Name: e.Name, User: e.User, Queue: e.Queue, State: e.State, Priority: e.Priority, Held: e.Held,
	}
}

// Cursor returns the place of the view's newest event.
func (p *Presenter) Cursor() *api.Cursor {
	return &api.Cursor{Epoch: p.View.Meta().Epoch, Sequence: p.View.Meta().LastEvent}
}
