package fsm

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// indexed is the part of a job's status that the indexes and sums depend on.
type indexed struct {
	queue         string
	state         api.Job_State
	priority      api.Priority
	held          bool
	use           QueueUse
	waiting       Waiting
	finishedAt    millis
	stalledUntil  millis
	retainedBytes int64
	inHistory     bool
	notifying     bool
	wantsItems    bool
	unmet         bool
}

func indexedOf(job *statepb.Job) indexed {
	s := job.Status
	waiting, _ := WaitingOf(job)
	return indexed{
		queue: s.Queue, state: s.State, priority: s.Priority, held: s.Held, use: queueUseOf(job), waiting: waiting,
		finishedAt: s.FinishedAt, stalledUntil: s.StalledUntil, retainedBytes: s.RetainedBytes, inHistory: inHistory(s), notifying: s.NotifyingDependents,
		wantsItems: WantsItems(job), unmet: s.Skip == statepb.JobStatus_UNMET,
	}
}

func queueUseOf(job *statepb.Job) QueueUse {
	// Only a workflow's steps count, or it would hold the place among running jobs that they wait for.
	if IsWorkflow(job) {
		return QueueUse{}
	}
	switch job.Status.State {
	case api.Job_PREP:
		return QueueUse{WaitingJobs: 1}
	case api.Job_RUNNING:
		return QueueUse{Used: Used(job), Masters: masterUse(job), RunningJobs: 1}
	}
	return QueueUse{}
}

// indexJob adds a job to the indexes and sums, or takes it out.
func (v *View) indexJob(job *statepb.Job, sign int64) {
	profile, status := job.Profile, indexedOf(job)
	if wasAskedFor(profile) {
		v.askedByUser.mark(userJob{profile.User, profile.Seq}, sign)
	} else {
		v.unaskedByUser.mark(userJob{profile.User, profile.Seq}, sign)
	}
	v.consume(profile.User, Jobs, share.Amount{Items: status.use.Jobs(), Bytes: WeighSpec(profile.Spec)}.Times(sign))
	v.charge(status.queue, profile.User, status.use, sign)
	v.indexWaiting(status.waiting, sign)
	v.indexState(profile, status, sign)
}

// reindexJob does what taking a job out and adding it again would. It runs for every placement and report, so it skips what is unchanged.
func (v *View) reindexJob(profile *statepb.JobProfile, before, after indexed) {
	v.consume(profile.User, Jobs, share.Amount{Items: after.use.Jobs() - before.use.Jobs()})
	if before.queue == after.queue {
		v.charge(after.queue, profile.User, after.use.Plus(before.use, -1), +1)
	} else {
		v.charge(before.queue, profile.User, before.use, -1)
		v.charge(after.queue, profile.User, after.use, +1)
	}
	if before.waiting != after.waiting {
		v.indexWaiting(before.waiting, -1)
		v.indexWaiting(after.waiting, +1)
	}
	v.indexState(profile, before, -1)
	v.indexState(profile, after, +1)
}

func (v *View) indexWaiting(w Waiting, sign int64) {
	if w.Job != 0 {
		key := waitingKey{v.interner.shape(w.Shape), w.Job, w.Priority}
		v.waitingByRank.mark(key, sign)
		v.waitingByShape.mark(key, sign)
	}
}

func (v *View) indexState(profile *statepb.JobProfile, status indexed, sign int64) {
	v.sums.jobsByState[status.state] += sign
	if status.inHistory {
		v.indexHistory(profile, status, sign)
	}
	if status.wantsItems {
		v.itemsWanted.mark(profile.Seq, sign)
	}
	if status.unmet {
		v.indexSkipped(profile, sign)
	}
	if isRun(profile) && !status.state.Ended() {
		v.runs.mark(runKey{profile.Run.Schedule, profile.Run.By.GetBackfill(), profile.Seq}, sign)
	}
	if status.notifying {
		v.markTimer(timer{at: status.finishedAt, kind: notifyTimer, task: TaskKey{Job: profile.Seq}}, sign)
	}
	v.markTimer(timer{at: status.stalledUntil, kind: stallTimer, task: TaskKey{Job: profile.Seq}}, sign)
}

func (v *View) insertJob(job *statepb.Job) {
	v.jobs.put(job.Profile.Seq, job)
	v.indexJob(job, +1)
	v.countStatus(job, +1)
	v.addDependencies(job)
}

// changeJob is the only way to change a job or its tasks. After the change it moves the job
// on as far as it can go, and brings indexes, sums and events up to date.
func (t *txn) changeJob(seq uint64, change func(*statepb.Job)) *statepb.Job {
	job := t.jobs.get(seq)
	if !t.owned[seq] {
		t.countStatus(job, -1) // until countChangedStatuses
		job = &statepb.Job{Profile: job.Profile, Status: copyStatus(job.Status)}
		t.jobs.put(seq, job)
		t.owned[seq] = true
		t.changes.Jobs = append(t.changes.Jobs, seq)
	}
	before := indexedOf(job)
	change(job)
	t.advance(job)
	after := indexedOf(job)
	t.reindexJob(job.Profile, before, after)
	if isRun(job.Profile) && before.state != after.state && (before.state.Ended() || after.state.Ended()) {
		t.followRun(job)
	}
	if before.state != after.state || before.queue != after.queue || before.priority != after.priority || before.held != after.held {
		event := t.emit(api.Event_JOB_UPDATED, job)
		if after.state.Ended() && after.state != before.state {
			t.enqueueDeliveries(job, event)
		}
	}
	if step := job.Profile.Step; step != nil {
		t.followStep(step.Workflow, before, after)
	}
	return job
}
