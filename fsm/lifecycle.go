package fsm

import (
	"fmt"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// A job ends in two steps. First its outcome is decided, which stops its attempts and
// lets its final stage run. It takes that state once no attempt is left.

func (t *txn) advance(job *statepb.Job) {
	status := job.Status
	if status.State.Ended() {
		return
	}
	if status.Ending == api.Job_STATE_UNSPECIFIED {
		t.judge(job)
	}
	if status.Ending != api.Job_STATE_UNSPECIFIED && liveAttempts(job) == 0 && t.finalStageOver(job) {
		t.finish(job)
		return
	}
	if !stalled(job) {
		status.StalledUntil = 0
	} else if status.StalledUntil == 0 && status.Ending == api.Job_STATE_UNSPECIFIED {
		status.StalledUntil = t.meta.Clock + stallPatience
	} else if status.StalledUntil == 0 {
		status.StalledUntil = t.meta.Clock + cleanupPatience
	}
}

// judge decides the outcome of a job whose tasks have settled it.
func (t *txn) judge(job *statepb.Job) {
	if IsApplication(job) {
		t.judgeApplication(job)
		return
	}
	complete, failing := true, -1
	for i, stage := range job.Status.Stages {
		plan := job.Profile.Plan[i]
		if plan.Role == statepb.StagePlan_FINAL {
			break
		}
		complete = complete && Complete(stage)
		if stage.Failed > stage.Tasks*int64(plan.ToleratedPercent)/100 {
			failing = i
			if plan.MaxFailures != nil && stage.Failed > *plan.MaxFailures {
				complete = true
				break
			}
		}
	}
	if complete && failing >= 0 {
		t.decide(job, api.Job_FAILED, t.describeFailure(job, failing))
	} else if complete {
		job.Status.FailureId = ""
		t.decide(job, api.Job_SUCCEEDED, "")
	}
}

func (t *txn) describeFailure(job *statepb.Job, stage int) string {
	s, name := job.Status.Stages[stage], job.Profile.Plan[stage].Name
	text := fmt.Sprintf(sentence.TasksFailed, s.Failed, s.Tasks, name)
	key, _ := t.FindAttempt(job.Status.FailureId)
	attempt := t.Attempt(key)
	if attempt == nil {
		return text
	}
	cause := fmt.Sprintf(sentence.FailedOnNode, attempt.NodeName, DescribeEnd(attempt.End))
	if tries := t.tasks.get(key.TaskKey).Failures; tries > 1 {
		cause = fmt.Sprintf(sentence.FailedRepeatedly, tries, attempt.NodeName, DescribeEnd(attempt.End))
	}
	if s.Tasks == 1 && job.Profile.Spec.Array == nil {
		return fmt.Sprintf(sentence.OnlyTaskFailed, name, cause)
	}
	return fmt.Sprintf(sentence.ExampleFailure, text, job.Profile.Plan[key.Stage].Name, key.Index, cause)
}

// DescribeEnd says in a few words how an attempt ended.
func DescribeEnd(end *statepb.AttemptEnd) string {
	switch {
	case end.GetDiagnostics() != "":
		return end.Diagnostics
	case end.GetOutcome() == api.Attempt_EXIT_CODE:
		return fmt.Sprintf(sentence.ExitStatus, end.ExitCode)
	case end.GetOutcome() == api.Attempt_SIGNAL:
		return fmt.Sprintf(sentence.KilledBySignal, end.Signal)
	}
	return end.GetOutcome().String()
}

// decide fixes a job's outcome and stops whatever runs, but for a master that has decided it.
func (t *txn) decide(job *statepb.Job, outcome api.Job_State, diagnostics string) {
	status := job.Status
	status.Ending, status.Diagnostics, status.StalledUntil = outcome, diagnostics, 0
	t.dropDependencies(job)
	withdrawAsks(job)
	if liveAttempts(job) == 0 {
		return
	}
	for _, key := range slices.Collect(t.LiveInJob(job.Profile.Seq)) {
		if !isMaster(job, key.Stage) || !status.Master.GetFinished() {
			t.stop(job, key, &statepb.Stop{Outcome: api.Attempt_KILLED, Reason: sentence.JobWasStopped, GraceMillis: Grace(job)})
		}
	}
}

func (t *txn) finalStageOver(job *statepb.Job) bool {
	final, ok := finalStage(job)
	status := job.Status
	if !ok || status.Stages[0].Attempts == 0 {
		return true
	}
	if status.Stages[final].Failed > 0 && status.Ending == api.Job_SUCCEEDED {
		status.Ending, status.Diagnostics = api.Job_FAILED, t.describeFailure(job, int(final))
	}
	return Complete(status.Stages[final])
}

// stalled reports whether a job could wait for ever: a stage has nothing running while the next one,
// which waits for it, holds room; a stopped job finds no node to clean up on; or a master that has finished stays.
func stalled(job *statepb.Job) bool {
	if IsApplication(job) {
		return job.Status.Master.GetFinished() && job.Status.Stages[MasterStage].Live > 0
	}
	stage, tasks := Runnable(job)
	stages := job.Status.Stages
	if tasks == 0 || stages[stage].Live > 0 || job.Status.Ending == api.Job_SUCCEEDED {
		return false
	}
	return job.Status.Ending != api.Job_STATE_UNSPECIFIED || int(stage)+1 < len(stages) && stages[stage+1].Live > 0
}

func (t *txn) breakStall(job *statepb.Job) {
	job.Status.StalledUntil = 0
	if IsApplication(job) {
		t.stopAll(job, sentence.MasterDidNotExit)
		return
	}
	if job.Status.Ending != api.Job_STATE_UNSPECIFIED {
		job.Status.Diagnostics += sentence.NoCleanupSuffix
		t.finish(job)
		return
	}
	var youngest *statepb.Attempt
	var youngestKey AttemptKey
	for key := range t.LiveInJob(job.Profile.Seq) {
		if a := t.Attempt(key); a.Stop == nil && a.PlacedAt >= youngest.GetPlacedAt() {
			youngest, youngestKey = a, key
		}
	}
	if youngest != nil {
		t.stop(job, youngestKey, &statepb.Stop{Outcome: api.Attempt_PREEMPTED, Reason: sentence.StoppedForEarlierStage})
	}
}

// finish gives a job its last state and shrinks it to what is worth keeping.
func (t *txn) finish(job *statepb.Job) {
	status := job.Status
	status.State, status.Ending = status.Ending, api.Job_STATE_UNSPECIFIED
	status.Held, status.HoldReason, status.StalledUntil = false, "", 0
	status.FinishMicros, status.FinishedAt = t.meta.WallMicros, t.meta.Clock
	if t.atVersion1() {
		status.RetainedBytes = t.weighEndedAtVersion1(job)
	}
	for _, task := range slices.Collect(t.Tasks(TaskKey{Job: job.Profile.Seq})) {
		if forgettable(job, KeyOf(task)) {
			t.storeTask(job, KeyOf(task), nil)
		} else if end := Winner(task).GetEnd(); task.State == api.Task_WAITING || task.OutputNodeId != "" || len(end.GetResult()) > 0 {
			t.changeTask(job, KeyOf(task), shrink)
		}
	}
	if !t.atVersion1() {
		status.RetainedBytes = t.weighEnded(job)
		if t.meta.Settings.GetArchive() {
			status.Unarchived++
		}
	}
	// Any other job may be retried, and needs its files for that.
	if status.State == api.Job_SUCCEEDED {
		t.releaseFiles(job)
		status.HoldsFiles = false
	}
	if t.dependents.len() > 0 {
		t.later(func() { t.tellDependents(job.Profile.Seq) })
	}
}

func shrink(task *statepb.Task) {
	if task.State == api.Task_WAITING {
		task.State, task.ReadyAt = api.Task_KILLED, 0
	}
	task.OutputNodeId = ""
	if winner := Winner(task); winner != nil {
		winner.End.Result, winner.End.Counters = nil, nil
	}
}
