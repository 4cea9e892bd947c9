package fsm

import (
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// indexTask adds a task to the indexes, or takes it out.
func (v *View) indexTask(task *statepb.Task, sign int64) {
	key := KeyOf(task)
	if task.State == api.Task_WAITING && task.ReadyAt == 0 {
		v.ready.mark(key, sign)
	}
	v.markTimer(timer{at: task.ReadyAt, kind: retryTimer, task: key}, sign)
	if task.OutputNodeId != "" {
		v.outputs.mark(nodeAttempt{task.OutputNodeId, AttemptKey{TaskKey: key}}, sign)
		if place := (win{task.Job, task.Win, task.Stage}); sign > 0 {
			v.keptWins.put(place, key)
		} else {
			v.keptWins.delete(place)
		}
	}
}

// indexLive adds a live attempt to the indexes and to its node's use, or takes it out.
func (v *View) indexLive(job *statepb.Job, task *statepb.Task, attempt *statepb.Attempt, sign int64) {
	key := AttemptKey{KeyOf(task), attempt.Number}
	v.live.mark(key, sign)
	v.liveOnNode.mark(nodeAttempt{attempt.NodeId, key}, sign)
	if Properties(job, task.Stage).Master {
		v.masters.mark(task.Job, sign)
	}
	node := v.ownNode(attempt.NodeId)
	node.Used = node.Used.Plus(taskNeed(job, task), sign)
	node.Running += sign
	for _, gpu := range attempt.Gpus {
		node.busyGPUs ^= 1 << gpu
	}
}

func countTask(stage *statepb.StageStatus, task *statepb.Task, sign int64) {
	switch {
	case task.State == api.Task_WAITING && task.ReadyAt == 0:
		stage.Ready += sign
	case task.State == api.Task_WAITING:
		stage.Delayed += sign
	case task.State == api.Task_RUNNING:
		stage.Running += sign
	case task.State == api.Task_SUCCEEDED:
		stage.Succeeded += sign
	case task.State == api.Task_FAILED:
		stage.Failed += sign
	case task.State == api.Task_KILLED:
		stage.Killed += sign
	}
}

// changeTask changes a task, or makes its record, from within changeJob.
func (t *txn) changeTask(job *statepb.Job, key TaskKey, change func(*statepb.Task)) {
	stage := job.Status.Stages[key.Stage]
	task := t.tasks.get(key)
	if task == nil {
		task = &statepb.Task{Job: key.Job, Stage: key.Stage, Index: key.Index, NextAttempt: job.Status.FirstAttempt}
	} else {
		t.indexTask(task, -1)
		countTask(stage, task, -1)
		task = proto.CloneOf(task)
	}
	change(task)
	countTask(stage, task, +1)
	t.indexTask(task, +1)

	// A huge array keeps the details of only its first results.
	if job.Profile.Spec.Array != nil {
		if task.State == api.Task_SUCCEEDED && stage.Succeeded > detailedTasks && t.hadOneAttempt(job, task) {
			t.storeTask(job, key, nil)
			return
		}
		if task.State == api.Task_FAILED && stage.Failed > detailedTasks {
			task.Attempts = t.lastAttemptInBrief(task.Attempts)
		}
	}
	t.storeTask(job, key, task)
}

// hadOneAttempt is false for a task that began before a restore or a recovery, whose winner only its record can name.
func (t *txn) hadOneAttempt(job *statepb.Job, task *statepb.Task) bool {
	if task.NextAttempt != job.Status.FirstAttempt+1 {
		return false
	}
	return t.atVersion1() || FirstAttemptOf(job, task.Index) == job.Status.FirstAttempt
}

// lastAttemptInBrief returns only how and where a failed task's last attempt ended, which is enough to find its log.
func (t *txn) lastAttemptInBrief(attempts []*statepb.Attempt) []*statepb.Attempt {
	if t.atVersion1() || len(attempts) == 0 {
		return nil
	}
	last := attempts[len(attempts)-1]
	end := &statepb.AttemptEnd{Outcome: last.End.GetOutcome(), ExitCode: last.End.GetExitCode(), Signal: last.End.GetSignal(), LogBytes: last.End.GetLogBytes()}
	return []*statepb.Attempt{{Number: last.Number, NodeId: last.NodeId, NodeName: last.NodeName, End: end}}
}

// storeTask writes a task's record, or with nil deletes it.
func (v *View) storeTask(job *statepb.Job, key TaskKey, task *statepb.Task) {
	old := v.tasks.get(key)
	growth := share.Amount{Bytes: weighTask(task) + longDiagnostics(task) - weighTask(old) - longDiagnostics(old)}
	v.consume(job.Profile.User, Jobs, growth)
	v.consume(job.Profile.User, Tasks, growth)
	if task == nil {
		v.tasks.delete(key)
	} else {
		v.tasks.put(key, task)
	}
}
