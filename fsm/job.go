package fsm

import (
	"math"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// JobID returns a job's ID.
func JobID(job *statepb.Job) ids.Job { return ids.Job{Stamp: job.Profile.Stamp, Seq: job.Profile.Seq} }

// Name returns a job's name or, if it has none, that of its program.
func Name(job *statepb.Job) string {
	switch profile := job.Profile; {
	case profile.Spec.Name != "":
		return profile.Spec.Name
	case profile.ProgramHash != 0:
		return profile.ProgramName
	default:
		return nameAtVersion1(profile.Spec)
	}
}

// AttemptID returns the ID of one of a job's attempts.
func AttemptID(job *statepb.Job, key AttemptKey) string {
	return ids.Attempt{Job: JobID(job), Stage: job.Profile.Plan[key.Stage].Name[0], Index: key.Index, Number: key.Number}.String()
}

// KeyOf returns a task's key.
func KeyOf(task *statepb.Task) TaskKey { return TaskKey{task.Job, task.Index, task.Stage} }

// Winner returns a task's standing success, or nil.
func Winner(task *statepb.Task) *statepb.Attempt {
	for _, attempt := range task.GetAttempts() {
		if attempt.End.GetOutcome() == api.Attempt_SUCCEEDED {
			return attempt
		}
	}
	return nil
}

func attemptOf(task *statepb.Task, number int32) *statepb.Attempt {
	for _, attempt := range task.GetAttempts() {
		if attempt.Number == number {
			return attempt
		}
	}
	return nil
}

// Need returns what the next task of a stage would take.
func Need(job *statepb.Job, stage int32) resource.Amount {
	properties := Properties(job, stage)
	if properties.OnRequest {
		return resource.FromAPI(firstAsk(job).GetResources())
	}
	s := job.Status.Stages[stage]
	need := resource.Amount{MilliCPU: s.MilliCpu, Memory: s.MemoryBytes, GPUs: s.Gpus}
	if !properties.Bookkeeping {
		need.Counts = resource.FromAPI(job.Profile.Spec.Resources).Counts
	}
	return need
}

// Takes returns what each attempt of a task that has a record takes.
func (v *View) Takes(key TaskKey) resource.Amount {
	job := v.jobs.get(key.Job)
	if !Properties(job, key.Stage).OnRequest {
		return Need(job, key.Stage)
	}
	return taskNeed(job, v.tasks.get(key))
}

func taskNeed(job *statepb.Job, task *statepb.Task) resource.Amount {
	if task.Ask != nil {
		return resource.FromAPI(task.Ask.Resources)
	}
	return Need(job, task.Stage)
}

// Constraints returns what the node for the next task of a stage must meet.
func Constraints(job *statepb.Job, stage int32) []*api.Constraint {
	if Properties(job, stage).OnRequest {
		return slices.Concat(job.Profile.Spec.Constraints, askedConstraints(job))
	}
	return job.Profile.Spec.Constraints
}

// Used returns what a job's live attempts take.
func Used(job *statepb.Job) resource.Amount {
	var used resource.Amount
	for i, stage := range job.Status.Stages {
		if stage.Live == 0 {
			continue
		}
		if Properties(job, int32(i)).OnRequest {
			used = used.Plus(resource.FromAPI(job.Status.ContainersUse), 1)
		} else {
			used = used.Plus(Need(job, int32(i)), stage.Live)
		}
	}
	return used
}

// Grace returns the milliseconds that a job's tasks get between SIGTERM and SIGKILL.
func Grace(job *statepb.Job) int64 {
	if grace := job.Profile.Spec.KillGrace; grace != nil {
		return grace.AsDuration().Milliseconds()
	}
	return defaultGrace
}

func unplaced(stage *statepb.StageStatus) int64 { return stage.Tasks - stage.Started + stage.Ready }

// Complete reports whether every task of a stage has succeeded or failed for good.
func Complete(stage *statepb.StageStatus) bool { return stage.Succeeded+stage.Failed == stage.Tasks }

// FailsItsJob reports whether more of a stage's tasks have failed than it tolerates.
func FailsItsJob(job *statepb.Job, stage int32) bool {
	status := job.Status.Stages[stage]
	return status.Failed > status.Tasks*int64(job.Profile.Plan[stage].ToleratedPercent)/100
}

func liveAttempts(job *statepb.Job) (n int64) {
	for _, stage := range job.Status.Stages {
		n += stage.Live
	}
	return n
}

// finalStage returns the position of the stage that runs whatever the outcome, if there is one.
func finalStage(job *statepb.Job) (int32, bool) {
	last := int32(len(job.Profile.Plan) - 1)
	return last, Properties(job, last).Final
}

// Ending reports whether a job's outcome is decided, and it only waits for its last attempts.
func Ending(job *statepb.Job) bool { return job.Status.Ending != api.Job_STATE_UNSPECIFIED }

// Commits reports whether a stage's task is to publish its job's output, and not to remove it.
func Commits(job *statepb.Job, stage int32) bool {
	return Properties(job, stage).Final && job.Status.Ending == api.Job_SUCCEEDED
}

// undecided reports whether a job has neither ended nor begun to.
func undecided(job *statepb.Job) bool { return !job.Status.State.Ended() && !Ending(job) }

// Runnable returns the stage whose tasks a job would start next, and how many it could start now.
func Runnable(job *statepb.Job) (stage int32, tasks int64) {
	status := job.Status
	if status.State.Ended() || IsWorkflow(job) {
		return 0, 0
	}
	if Ending(job) {
		// A commit need not wait for losing attempts, which it ignores. An abort waits, to remove all that they wrote.
		if final, ok := finalStage(job); ok && (status.Ending == api.Job_SUCCEEDED || liveAttempts(job) == 0) {
			return final, unplaced(status.Stages[final])
		}
		return 0, 0
	}
	if status.Held || len(status.Awaited) > 0 {
		return 0, 0
	}
	for i, s := range status.Stages {
		stage := int32(i)
		properties := Properties(job, stage)
		if properties.OnRequest && grantable(job) > 0 {
			return stage, grantable(job)
		}
		if properties.OnRequest || properties.Final || i > 0 && !farEnough(status.Stages[i-1], job.Profile.Plan[i].Overlap) {
			break
		}
		// A later stage starts only once this one has nothing left to place, or it could take all the room.
		if unplaced(s)+s.Delayed == 0 {
			continue
		}
		if limit := job.Profile.Spec.Array.GetMaxParallel(); limit > 0 {
			return stage, min(unplaced(s), max(limit-s.Running, 0))
		}
		return stage, unplaced(s)
	}
	return 0, 0
}

// farEnough reports whether so little of a stage is unfinished that the next may start.
func farEnough(before *statepb.StageStatus, overlap float64) bool {
	return float64(before.Tasks-before.Succeeded-before.Failed) <= math.Floor(float64(before.Tasks)*overlap)
}
