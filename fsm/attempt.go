package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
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
		// A node cannot know the other outcomes; one that stopped an attempt unasked has failed it, unless a master told it to.
		stoppedByMaster := end.Outcome == api.Attempt_KILLED && isContainer(t.jobs.get(key.Job), key.Stage)
		if end.Outcome != api.Attempt_SUCCEEDED && !OwnFailure(end.Outcome) && !stoppedByMaster {
			end.Outcome = api.Attempt_NODE_FAULT
		}
		t.endAttempt(key, end)
		t.followUp()
	}
}

// endAttempt records the end of a live attempt, and decides what becomes of its task.
func (t *txn) endAttempt(key AttemptKey, end *statepb.AttemptEnd) {
	t.changeJob(key.Job, func(job *statepb.Job) {
		var attempt *statepb.Attempt
		var excess string
		t.changeTask(job, key.TaskKey, func(task *statepb.Task) {
			status := job.Status
			attempt = attemptOf(task, key.Number)
			t.indexLive(job, task, attempt, -1)
			t.touchNode(attempt.NodeId)
			status.Stages[key.Stage].Live--
			status.CpuMillis += end.CpuMillis
			status.PeakMemoryBytes = max(status.PeakMemoryBytes, end.PeakMemoryBytes)

			if isMaster(job, key.Stage) {
				judgeMasterEnd(job, end)
			}
			// Asked before a stop's outcome takes the place of the loss.
			mayHaveRun := end.Outcome == api.Attempt_NODE_LOST || end.RunMillis > 0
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
				t.win(job, task, attempt)
			} else {
				end.Result, end.Counters = nil, nil
				t.lose(job, task, attempt, mayHaveRun)
			}
			keepTails(job, key, end)
			if t.atVersion1() {
				t.weighEvidenceAtVersion1(job, key, attempt)
			}
			if isContainer(job, key.Stage) {
				endContainer(job, task, attempt)
			}
		})
		if excess != "" {
			t.decide(job, api.Job_FAILED, excess)
		} else if !t.atVersion1() {
			t.weighEvidence(job, key, attempt)
		}
		if isMaster(job, key.Stage) {
			t.dismissMaster(job)
		}
	})
}

func keepTails(job *statepb.Job, key AttemptKey, end *statepb.AttemptEnd) {
	status := job.Status
	if OwnFailure(end.Outcome) && (status.TailsKept < keptTails || status.FailureId == AttemptID(job, key)) {
		status.TailsKept++
		return
	}
	end.StdoutTail, end.StderrTail, end.StdoutTailOffset, end.StderrTailOffset = nil, nil, 0, 0
}

func (t *txn) win(job *statepb.Job, task *statepb.Task, winner *statepb.Attempt) {
	status, plan := job.Status, job.Profile.Plan[task.Stage]
	stage := status.Stages[task.Stage]
	stage.Wins++
	stage.WinMillis += t.meta.Clock - winner.PlacedAt
	task.State, task.Win = api.Task_SUCCEEDED, stage.Wins
	t.stopOthers(task, sentence.AnotherAttemptWon)
	status.Counters = t.addCounters(status.Counters, winner.End.Counters, +1)
	if plan.KeepsOutput {
		task.OutputNodeId = winner.NodeId
	} else {
		winner.End.Counters = nil // Only a win that can be revoked needs them again.
	}
	if plan.Role == statepb.StagePlan_SETUP {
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

// lose decides, after an attempt that did not succeed, whether its task is tried again.
func (t *txn) lose(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt, mayHaveRun bool) {
	if task.State != api.Task_RUNNING {
		return
	}
	plan, outcome := job.Profile.Plan[task.Stage], attempt.End.Outcome
	own, final := OwnFailure(outcome), plan.Role == statepb.StagePlan_FINAL
	if own {
		task.Failures++
	} else if outcome == api.Attempt_NODE_LOST || outcome == api.Attempt_NODE_FAULT {
		task.NodeFailures++
	}
	switch {
	case plan.Role == statepb.StagePlan_CONTAINER && own:
		task.State = api.Task_FAILED
	case plan.Role == statepb.StagePlan_CONTAINER, job.Status.Ending != api.Job_STATE_UNSPECIFIED && !final:
		task.State = api.Task_KILLED
	case !own && job.Profile.Spec.NoRerun && !final && mayHaveRun:
		attempt.End.Diagnostics += sentence.NoRerunSuffix
		t.fail(job, task, attempt)
	case task.Failures >= plan.MaxAttempts || task.NodeFailures >= maxNodeFailures:
		t.fail(job, task, attempt)
	case !slices.ContainsFunc(task.Attempts, func(a *statepb.Attempt) bool { return a.End == nil }):
		task.State = api.Task_WAITING
		if own && plan.RetryDelayMillis > 0 {
			first := min(plan.RetryDelayMillis, keyLife)
			task.ReadyAt = t.meta.Clock + min(first<<min(task.Failures-1, 20), max(first, maxRetryDelay))
		}
	}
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
		t.revoke(key.TaskKey, sentence.OutputUnfetchablePrefix+o.Cause)
	}
}

// revoke takes back a win whose output is gone, if the next stage still needs it.
func (t *txn) revoke(key TaskKey, reason string) {
	status := t.jobs.get(key.Job).Status
	if status.Ending != api.Job_STATE_UNSPECIFIED || Complete(status.Stages[key.Stage+1]) || t.tasks.get(key).OutputNodeId == "" {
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
			t.lose(job, task, winner, true)
		})
	})
}

func compareCounters(a, b *api.Counter) int {
	return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Name, b.Name))
}

// excessOfCounters names the limit that a win would take a job's counters past, or is empty.
func excessOfCounters(job *statepb.Job, counters []*api.Counter) string {
	// Once the outcome is decided, only the final stage can win, and may add its own few.
	if job.Status.Ending != api.Job_STATE_UNSPECIFIED {
		return ""
	}
	sums := job.Status.Counters
	names := len(sums)
	for _, c := range counters {
		if i, found := slices.BinarySearchFunc(sums, c, compareCounters); !found {
			names++
		} else if wraps := (sums[i].Value+c.Value < sums[i].Value) != (c.Value < 0); wraps {
			return sentence.CounterOverflow
		}
	}
	if names > maxJobCounters {
		return fmt.Sprintf(sentence.TooManyCounters, maxJobCounters)
	}
	return ""
}

// addCounters adds to, or takes from, a job's sorted counters.
func (t *txn) addCounters(sums, counters []*api.Counter, sign int64) []*api.Counter {
	for _, c := range counters {
		i, found := slices.BinarySearchFunc(sums, c, compareCounters)
		if found {
			sums[i].Value += sign * c.Value
		} else if sign > 0 && (len(sums) < maxJobCounters || !t.atVersion1()) {
			sums = slices.Insert(sums, i, &api.Counter{Group: c.Group, Name: c.Name, Value: c.Value})
		}
	}
	return sums
}
