package localrun

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

// stepIDs is how far apart the numbers of two workflows' steps lie.
const stepIDs = 10_000

// localJob is one of a tracker's jobs: the one that was submitted, or a step of that.
type localJob struct {
	*tracker
	seq uint64
	id  ids.Job
}

func (t *tracker) jobAt(seq uint64) localJob {
	id := t.id
	if seq != firstSeq {
		id.Seq = id.Seq*stepIDs + seq - firstSeq
	}
	return localJob{t, seq, id}
}

// job returns the job as it stands.
func (j localJob) job() *statepb.Job { return j.machine.View().Job(j.seq) }

func (j localJob) attemptID(key fsm.AttemptKey) string {
	return ids.Attempt{Job: j.id, Stage: j.job().Profile.Plan[key.Stage].Name[0], Index: key.Index, Number: key.Number}.String()
}

// firstFailure returns the last attempt of the first task that failed for good.
func (j localJob) firstFailure() (fsm.AttemptKey, bool) {
	return j.machine.View().FindAttempt(j.job().Status.FailureId)
}

// describe leaves out what only a cluster's jobs have, such as a user, a queue and a page.
func (j localJob) describe(spec *api.JobSpec) *api.Job {
	job := j.job()
	status := job.Status
	out := &api.Job{
		Id: j.id.String(), Name: spec.Name, Kind: describe.Kind(spec), Spec: spec, State: status.State, Diagnostics: status.Diagnostics,
		SubmitTime: timestamppb.New(j.began), StartTime: timestamp(status.StartMicros), FinishTime: timestamp(status.FinishMicros),
		CpuTime: duration(status.CpuMillis), PeakMemoryBytes: status.PeakMemoryBytes, Counters: status.Counters, Skipped: status.Skip != statepb.JobStatus_NOT_SKIPPED,
	}
	for i, tasks := range status.Stages {
		done := tasks.Succeeded + tasks.Failed
		out.Stages = append(out.Stages, &api.Stage{
			Name: job.Profile.Plan[i].Name, Tasks: tasks.Tasks, Succeeded: tasks.Succeeded, Failed: tasks.Failed, Killed: tasks.Tasks - done,
			Attempts: tasks.Attempts, Progress: float64(done) / float64(max(tasks.Tasks, 1)),
		})
	}
	out.MapProgress = out.Stages[0].Progress
	if key, failed := j.firstFailure(); failed {
		out.Failure = j.describeAttempt(key)
		out.Diagnostics = describe.End(out.Failure)
		if sum := describe.Work(out); out.Kind == "array" {
			out.Diagnostics = fmt.Sprintf("%d of %d tasks failed; the first was task %d: %s", sum.Failed, sum.Tasks, key.Index, out.Failure.Diagnostics)
		} else if out.Kind == "streaming" {
			out.Diagnostics = out.Failure.Diagnostics
		}
	}
	return out
}

// describeAttempt is for one that has ended.
func (j localJob) describeAttempt(key fsm.AttemptKey) *api.Attempt {
	attempt := j.machine.View().Attempt(key)
	end := attempt.End
	return &api.Attempt{
		Id: j.attemptID(key), Number: key.Number, Node: nodeName, StartTime: timestamp(attempt.StartMicros), FinishTime: timestamp(attempt.FinishMicros),
		Outcome: end.Outcome, ExitCode: end.ExitCode, Signal: end.Signal, Diagnostics: end.Diagnostics,
		CpuTime: duration(end.CpuMillis), PeakMemoryBytes: end.PeakMemoryBytes,
	}
}

func timestamp(micros int64) *timestamppb.Timestamp {
	if micros == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMicro(micros))
}

func duration(millis int64) *durationpb.Duration {
	return durationpb.New(time.Duration(millis) * time.Millisecond)
}
