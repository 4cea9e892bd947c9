package fsm

import (
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
)

// report takes a node's word on its own live attempts. Any other report is a repeat, or comes from an attempt that was written off.
func (t *txn) report(r *statepb.Report) {
	for _, end := range r.Ended {
		key, ok := t.FindAttempt(end.GetAttemptId())
		if attempt := t.Attempt(key); !ok || attempt == nil || attempt.End != nil || attempt.NodeId != r.NodeId {
			continue
		}
		end.AttemptId = ""
		// Only the state machine gives the other outcomes. So a node that has stopped an attempt unasked is at fault,
		// unless a master told it to. If it was asked, endAttempt puts the stop's outcome in its place.
		stoppedByMaster := end.Outcome == api.Attempt_KILLED && Properties(t.jobs.get(key.Job), key.Stage).OnRequest
		if end.Outcome != api.Attempt_SUCCEEDED && !describe.OwnFailure(end.Outcome) && !stoppedByMaster {
			end.Outcome = api.Attempt_NODE_FAULT
		}
		t.endAttempt(key, end)
		t.followUp()
	}
}

// endAttempt records the end of a live attempt, and decides what becomes of its task.
func (t *txn) endAttempt(key AttemptKey, end *statepb.AttemptEnd) {
	t.changeJob(key.Job, func(job *statepb.Job) {
		properties := Properties(job, key.Stage)
		if properties.Master {
			failUnfinished(job, end)
		}
		var attempt *statepb.Attempt
		var excess string
		t.changeTask(job, key.TaskKey, func(task *statepb.Task) {
			attempt = attemptOf(task, key.Number)
			t.release(job, task, attempt, end)
			// Asked before a stop's outcome takes the place of the loss.
			mayHaveRun := end.Outcome == api.Attempt_NODE_LOST || end.RunMillis > 0
			// A success that beats its stop still counts, unless its task is settled.
			if stop := attempt.Stop; stop != nil && (end.Outcome != api.Attempt_SUCCEEDED || task.State != api.Task_RUNNING) {
				end.Outcome, end.Diagnostics = stop.Outcome, stop.Reason
			}
			if end.Outcome == api.Attempt_SUCCEEDED && !t.atVersion1() {
				excess = excessOfCounters(job, end.Counters)
			}
			if excess != "" {
				end.Outcome, end.ExitCode, end.Diagnostics = api.Attempt_EXIT_CODE, 1, excess
			}
			attempt.End, attempt.FinishMicros = end, t.meta.WallMicros
			count(&t.meta.AttemptsByOutcome, strings.ToLower(end.Outcome.String()))
			if end.Outcome == api.Attempt_SUCCEEDED {
				t.recordSuccess(job, task, attempt)
			} else {
				end.Result, end.Counters, end.Results = nil, nil, nil
				t.retryOrFail(job, task, attempt, mayHaveRun)
			}
			t.makeRow(key.TaskKey, attempt)
			keepTails(job, key, end)
			if t.atVersion1() {
				t.trackNodeHealthAtVersion1(job, key, attempt)
			}
			if properties.OnRequest {
				endContainer(job, task, attempt)
			}
		})
		// These change tasks too, so they wait until this one is stored.
		if excess != "" {
			t.setOutcome(job, api.Job_FAILED, excess)
		} else if !t.atVersion1() && !t.meta.Settings.GetNoQuarantine() {
			t.trackNodeHealth(job, key, attempt)
		}
		if properties.Master {
			t.masterEnded(job)
		}
	})
}

// release frees what an attempt took of its node, and adds what it used to its job and to its user's usage.
func (t *txn) release(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt, end *statepb.AttemptEnd) {
	t.indexLive(job, task, attempt, -1)
	t.touchNode(attempt.NodeId)
	status := job.Status
	status.Stages[task.Stage].Live--
	status.CpuMillis += end.CpuMillis
	status.PeakMemoryBytes = max(status.PeakMemoryBytes, end.PeakMemoryBytes)
	t.countUsage(job, task, attempt, end)
}

// keepTails drops the ends of an attempt's logs, but for a job's first failures and the one that its diagnostics name.
func keepTails(job *statepb.Job, key AttemptKey, end *statepb.AttemptEnd) {
	status := job.Status
	if describe.OwnFailure(end.Outcome) && (status.TailsKept < keptTails || status.FailureId == AttemptID(job, key)) {
		status.TailsKept++
		return
	}
	end.StdoutTail, end.StderrTail, end.StdoutTailOffset, end.StderrTailOffset = nil, nil, 0, 0
}

func (t *txn) recordSuccess(job *statepb.Job, task *statepb.Task, winner *statepb.Attempt) {
	status, plan := job.Status, job.Profile.Plan[task.Stage]
	stage := status.Stages[task.Stage]
	stage.Wins++
	stage.WinMillis += t.meta.Clock - winner.PlacedAt
	task.State, task.Win = api.Task_SUCCEEDED, stage.Wins
	t.stopOthers(task, sentence.AnotherAttemptWon)
	status.Counters = t.addCounters(status.Counters, winner.End.Counters, +1)
	if found := winner.End.Results; found != nil && !t.atVersion1() {
		addResults(status, &api.ResultSummary{Files: found.Outputs, SizeBytes: found.OutputBytes, PendingFiles: found.Others})
	}
	if plan.KeepsOutput {
		task.OutputNodeId = winner.NodeId
	} else {
		winner.End.Counters = nil // Only a win that can be revoked needs them again.
	}
	if Properties(job, task.Stage).SizesNextStage {
		status.Stages[task.Stage+1].Tasks = min(max(winner.End.NextStageTasks, 0), MaxStageTasks)
	}
}

func (t *txn) stopOthers(task *statepb.Task, reason string) {
	for _, attempt := range task.Attempts {
		if attempt.End == nil {
			t.markStop(attempt, &statepb.Stop{Outcome: api.Attempt_KILLED, Reason: reason})
		}
	}
}

// retryOrFail decides, after an attempt that did not succeed, whether its task is tried again.
func (t *txn) retryOrFail(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt, mayHaveRun bool) {
	if task.State != api.Task_RUNNING {
		return
	}
	plan, properties, outcome := job.Profile.Plan[task.Stage], Properties(job, task.Stage), attempt.End.Outcome
	own := describe.OwnFailure(outcome)
	if own {
		task.Failures++
	} else if outcome == api.Attempt_NODE_LOST || outcome == api.Attempt_NODE_FAULT {
		task.NodeFailures++
	}
	switch {
	case properties.OnRequest && own:
		task.State = api.Task_FAILED
	case properties.OnRequest, Ending(job) && !properties.Final:
		task.State = api.Task_KILLED
	case !own && job.Profile.Spec.NoRerun && !properties.Final && mayHaveRun:
		attempt.End.Diagnostics += sentence.NoRerunSuffix
		t.fail(job, task, attempt)
	case task.Failures >= plan.MaxAttempts || task.NodeFailures >= maxNodeFailures:
		t.fail(job, task, attempt)
	case !hasLiveAttempt(task):
		task.State = api.Task_WAITING
		if own && plan.RetryDelayMillis > 0 {
			task.ReadyAt = t.meta.Clock + retryDelay(plan.RetryDelayMillis, task.Failures)
		}
	}
}

// retryDelay doubles with each failure, up to maxRetryDelay or, if that is longer, the first delay.
func retryDelay(first millis, failures int32) millis {
	first = min(first, day)
	doublings := min(failures-1, 20) // more could overflow
	return min(first<<doublings, max(first, maxRetryDelay))
}

func hasLiveAttempt(task *statepb.Task) bool {
	return slices.ContainsFunc(task.Attempts, func(a *statepb.Attempt) bool { return a.End == nil })
}

func (t *txn) fail(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt) {
	task.State = api.Task_FAILED
	t.stopOthers(task, sentence.TaskHasFailed)
	if job.Status.FailureId == "" {
		job.Status.FailureId = AttemptID(job, AttemptKey{KeyOf(task), attempt.Number})
	}
}

func (t *txn) outputLost(o *statepb.OutputLost) {
	key, ok := t.FindAttempt(o.AttemptId)
	if task := t.tasks.get(key.TaskKey); ok && task.GetOutputNodeId() != "" && Winner(task).Number == key.Number {
		t.revokeWin(key.TaskKey, sentence.OutputUnfetchablePrefix+o.Cause)
	}
}

// revokeWin takes back a win whose output is gone, if the next stage still needs it.
func (t *txn) revokeWin(key TaskKey, reason string) {
	job := t.jobs.get(key.Job)
	if Ending(job) || Complete(job.Status.Stages[key.Stage+1]) || t.tasks.get(key).OutputNodeId == "" {
		return
	}
	t.changeJob(key.Job, func(job *statepb.Job) {
		t.changeTask(job, key, func(task *statepb.Task) {
			winner := Winner(task)
			job.Status.Counters = t.addCounters(job.Status.Counters, winner.End.Counters, -1)
			winner.End.Outcome, winner.End.Diagnostics = api.Attempt_OUTPUT_LOST, reason
			winner.End.Result, winner.End.Counters = nil, nil
			task.State, task.Win, task.OutputNodeId = api.Task_RUNNING, 0, ""
			task.NodeFailures++
			t.retryOrFail(job, task, winner, true)
			t.makeRow(key, winner)
		})
	})
}
