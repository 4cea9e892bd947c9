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

// advance moves a job on as far as it can go. changeJob calls it after every change.
func (t *txn) advance(job *statepb.Job) {
	status := job.Status
	if status.State.Ended() {
		return
	}
	if IsWorkflow(job) {
		t.advanceWorkflow(job)
		return
	}
	if !Ending(job) && !awaitsItems(job.Profile.Spec.Array) {
		t.checkOutcome(job)
	}
	switch {
	case Ending(job) && liveAttempts(job) == 0 && t.finalStageOver(job):
		t.finish(job)
	case !stalled(job):
		status.StalledUntil = 0
	case status.StalledUntil != 0: // Its time is running already.
	case Ending(job):
		status.StalledUntil = t.meta.Clock + cleanupTimeout
	default:
		status.StalledUntil = t.meta.Clock + stallTimeout
	}
}

// checkOutcome decides the outcome of a job whose tasks have settled it. How containers end is their master's concern.
func (t *txn) checkOutcome(job *statepb.Job) {
	complete, failing := true, -1
	for i, stage := range job.Status.Stages {
		if properties := Properties(job, int32(i)); properties.Final || properties.OnRequest {
			break
		}
		complete = complete && Complete(stage)
		if !FailsItsJob(job, int32(i)) {
			continue
		}
		failing = i
		if limit := job.Profile.Plan[i].MaxFailures; limit != nil && stage.Failed > *limit {
			complete = true // The rest are not waited for.
			break
		}
	}
	if !complete {
		return
	}
	if failing >= 0 {
		t.setOutcome(job, api.Job_FAILED, t.describeFailure(job, failing))
		return
	}
	job.Status.FailureId = ""
	t.setOutcome(job, api.Job_SUCCEEDED, "")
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

// setOutcome fixes a job's outcome and stops whatever runs, but for a master that has decided it.
func (t *txn) setOutcome(job *statepb.Job, outcome api.Job_State, diagnostics string) {
	status := job.Status
	status.Ending, status.Diagnostics, status.StalledUntil = outcome, diagnostics, 0
	t.dropDependencies(job)
	withdrawAsks(job)
	if liveAttempts(job) == 0 {
		return
	}
	for _, key := range slices.Collect(t.LiveInJob(job.Profile.Seq)) {
		if !Properties(job, key.Stage).Master || !status.Master.GetFinished() {
			t.stop(job, key, &statepb.Stop{Outcome: api.Attempt_KILLED, Reason: sentence.JobWasStopped, GraceMillis: Grace(job)})
		}
	}
}

// finalStageOver reports whether a job's final stage has run, or need not. If that failed, so does a job that was to succeed.
func (t *txn) finalStageOver(job *statepb.Job) bool {
	final, ok := finalStage(job)
	status := job.Status
	if neverStarted := status.Stages[0].Attempts == 0; !ok || neverStarted {
		return true
	}
	if status.Stages[final].Failed > 0 && status.Ending == api.Job_SUCCEEDED {
		status.Ending, status.Diagnostics = api.Job_FAILED, t.describeFailure(job, int(final))
	}
	return Complete(status.Stages[final])
}

// stalled reports whether a job could wait for ever, in one of the three ways that breakStall ends.
func stalled(job *statepb.Job) bool {
	if masterLingers(job) {
		return true
	}
	stage, tasks := Runnable(job)
	stages := job.Status.Stages
	if tasks == 0 || stages[stage].Live > 0 || job.Status.Ending == api.Job_SUCCEEDED {
		return false
	}
	if Ending(job) {
		return true // It finds no node to clean up on.
	}
	// The next stage may have all the room while it waits for this one. Containers wait for no master: they are stopped with theirs.
	next := stage + 1
	return int(next) < len(stages) && stages[next].Live > 0 && !Properties(job, next).OnRequest
}

func (t *txn) breakStall(job *statepb.Job) {
	job.Status.StalledUntil = 0
	switch {
	case masterLingers(job):
		t.stopAll(job, sentence.MasterDidNotExit)
	case Ending(job):
		job.Status.Diagnostics += sentence.NoCleanupSuffix
		t.finish(job)
	default:
		t.preemptYoungest(job)
	}
}

func (t *txn) preemptYoungest(job *statepb.Job) {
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
	status.NeverReleased = !t.atVersion1() && status.Held && job.Profile.Spec.Hold && (status.Skip != 0 || job.Profile.Step != nil)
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
		t.later(func() { t.notifyDependents(job.Profile.Seq) })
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
