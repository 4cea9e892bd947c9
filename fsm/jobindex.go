package fsm

import (
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// footprint is what a job adds to the indexes and sums.
type footprint struct {
	queue              string
	state              api.Job_State
	priority           api.Priority
	held               bool
	used, masters      resource.Amount
	waiting            Waiting
	finishedAt         millis
	stalledUntil       millis
	retainedBytes      int64
	inHistory, telling bool
}

func footprintOf(job *statepb.Job) footprint {
	s := job.Status
	waiting, _ := WaitingOf(job)
	var masters resource.Amount
	if IsApplication(job) && s.Stages[MasterStage].Live > 0 {
		masters = Need(job, MasterStage)
	}
	return footprint{s.Queue, s.State, s.Priority, s.Held, Used(job), masters, waiting, s.FinishedAt, s.StalledUntil, s.RetainedBytes,
		inHistory(s), s.TellingDependents}
}

func (f footprint) account() QueueUse {
	switch f.state {
	case api.Job_PREP:
		return QueueUse{WaitingJobs: 1}
	case api.Job_RUNNING:
		return QueueUse{Used: f.used, Masters: f.masters, RunningJobs: 1}
	}
	return QueueUse{}
}

func (f footprint) unfinished() int64 {
	account := f.account()
	return account.WaitingJobs + account.RunningJobs
}

// reindexJob replaces one footprint of a job with another. The zero footprint is that of no job.
func (v *View) reindexJob(profile *statepb.JobProfile, before, after footprint) {
	if before.queue == after.queue {
		v.charge(after.queue, profile.User, after.account().Plus(before.account(), -1), +1)
	}
	v.consume(profile.User, Jobs, share.Amount{Items: after.unfinished() - before.unfinished()})
	for i, f := range [2]footprint{before, after} {
		sign := int64(2*i - 1)
		if f.state == api.Job_STATE_UNSPECIFIED {
			v.byUser.mark(userJob{profile.User, profile.Seq}, -sign)
			v.consume(profile.User, Jobs, share.Amount{Bytes: -sign * WeighSpec(profile.Spec)})
			continue
		}
		v.sums.jobsByState[f.state] += sign
		if before.queue != after.queue {
			v.charge(f.queue, profile.User, f.account(), sign)
		}
		if before.waiting != after.waiting && f.waiting.Job != 0 {
			key := place{v.interner.shape(f.waiting.Shape), f.waiting.Job, f.waiting.Priority}
			v.line.mark(key, sign)
			v.shapes.mark(key, sign)
		}
		if f.inHistory {
			v.indexHistory(profile, f, sign)
		}
		if f.telling {
			v.markTimer(timer{at: f.finishedAt, kind: tellingTimer, task: TaskKey{Job: profile.Seq}}, sign)
		}
		v.markTimer(timer{at: f.stalledUntil, kind: stallTimer, task: TaskKey{Job: profile.Seq}}, sign)
	}
}

func (v *View) insertJob(job *statepb.Job) {
	v.jobs.put(job.Profile.Seq, job)
	v.reindexJob(job.Profile, footprint{}, footprintOf(job))
	v.holdStatus(job, +1)
	v.addDependencies(job)
}

// changeJob is the only way to change a job or its tasks. After the change it moves the job
// on as far as it can go, and brings indexes, sums and events up to date.
func (t *txn) changeJob(seq uint64, change func(*statepb.Job)) *statepb.Job {
	job := t.jobs.get(seq)
	if !t.owned[seq] {
		t.holdStatus(job, -1) // until holdChangedStatuses
		job = &statepb.Job{Profile: job.Profile, Status: copyStatus(job.Status)}
		t.jobs.put(seq, job)
		t.owned[seq] = true
		t.changes.Jobs = append(t.changes.Jobs, seq)
	}
	before := footprintOf(job)
	change(job)
	t.advance(job)
	after := footprintOf(job)
	t.reindexJob(job.Profile, before, after)
	if before.state != after.state || before.queue != after.queue || before.priority != after.priority || before.held != after.held {
		event := t.emit(api.Event_JOB_UPDATED, job)
		if after.state.Ended() && after.state != before.state {
			t.enqueueDeliveries(job, event)
		}
	}
	return job
}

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
	if isMaster(job, task.Stage) {
		v.masters.mark(task.Job, sign)
	}
	node := v.ownNode(attempt.NodeId)
	node.Used = node.Used.Plus(taskNeed(job, task), sign)
	node.Running += sign
	for _, gpu := range attempt.Gpus {
		node.busyGPUs ^= 1 << gpu
	}
}

func tally(stage *statepb.StageStatus, task *statepb.Task, sign int64) {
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
		tally(stage, task, -1)
		task = proto.CloneOf(task)
	}
	change(task)
	tally(stage, task, +1)
	t.indexTask(task, +1)

	// A huge array keeps the details of only its first results.
	if job.Profile.Spec.Array != nil {
		if task.State == api.Task_SUCCEEDED && stage.Succeeded > detailedTasks && task.NextAttempt == job.Status.FirstAttempt+1 {
			t.storeTask(job, key, nil)
			return
		}
		if task.State == api.Task_FAILED && stage.Failed > detailedTasks {
			task.Attempts = t.briefly(task.Attempts)
		}
	}
	t.storeTask(job, key, task)
}

// briefly returns only how and where a failed task's last attempt ended, which is enough to find its log.
func (t *txn) briefly(attempts []*statepb.Attempt) []*statepb.Attempt {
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
