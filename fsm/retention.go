package fsm

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// An ended job is removed when it is old. While history is over a limit, jobs also go early: the oldest
// of the user who holds most of it, so that one user's flood costs nobody else anything.

// userEnd is an ended job among those of its user, by the time of its end.
type userEnd struct {
	user string
	numberedJob
}

func compareUserEnds(a, b userEnd) int {
	return cmp.Or(strings.Compare(a.user, b.user), compareNumberedJobs(a.numberedJob, b.numberedJob))
}

// inHistory reports whether a job has ended, and nothing needs its record any more.
func inHistory(status *statepb.JobStatus) bool {
	return status.State.Ended() && !status.NotifyingDependents && status.Unarchived == 0 && status.UnsettledSteps == 0
}

// neverGoesEarly reports whether a job lasts for its whole time, at the cost of its user's share. Its results would go with it.
func neverGoesEarly(profile *statepb.JobProfile) bool {
	return len(profile.Spec.Outputs) > 0 || profile.StepsHaveOutputs
}

func (v *View) indexHistory(profile *statepb.JobProfile, f indexed, sign int64) {
	// A step goes with its workflow.
	if profile.Step != nil {
		return
	}
	end := numberedJob{uint64(f.finishedAt), profile.Seq}
	v.finished.mark(end, sign)
	if neverGoesEarly(profile) {
		return
	}
	v.finishedByUser.mark(userEnd{profile.User, end}, sign)
	v.consume(profile.User, History, share.One(f.retainedBytes).Times(sign))
}

// weighEnded returns the bytes for which an ended job counts in history.
func (v *View) weighEnded(job *statepb.Job) int64 {
	size := WeighSpec(job.Profile.Spec) + weighStatus(job.Status)
	for task := range v.Tasks(TaskKey{Job: job.Profile.Seq}) {
		size += weighTask(task)
	}
	for step := range v.Steps(job) {
		size += step.Status.RetainedBytes
	}
	return size
}

// nextRetirement returns which job is removed next, and when.
func (v *View) nextRetirement() timer {
	settings, held := v.meta.Settings, v.sums.held[History]
	if settings == nil || v.finished.len() == 0 || len(v.stuck) >= maxStuck {
		return never
	}
	keep := min(settings.RetainMillis, math.MaxInt64/4) // so that adding a time cannot overflow
	if held.Items <= settings.RetainJobs && held.Bytes <= settings.RetainBytes {
		return v.oldestRetirement(keep)
	} else if v.atVersion1() {
		return v.oldestRetirement(min(keep, minRetention))
	}
	largest, _ := v.historyByItems.first()
	if held.Bytes > settings.RetainBytes {
		largest, _ = v.historyByBytes.first()
	}
	next := v.oldestRetirement(keep)
	if early := v.oldestRetirementOf(largest.user); early.at < next.at {
		return early
	}
	return next
}

func (v *View) oldestRetirementOf(user string) timer {
	for end := range v.finishedByUser.keys(userEnd{user: user}, func(end userEnd) bool { return end.user == user }) {
		if next, ok := v.retirement(end.numberedJob, minRetention); ok {
			return next
		}
	}
	return never
}

func (v *View) oldestRetirement(keep millis) timer {
	for end := range v.finished.all() {
		if next, ok := v.retirement(end, keep); ok {
			return next
		}
	}
	return never
}

// retirement returns the timer that removes a job some time after its end, unless that is stuck.
func (v *View) retirement(end numberedJob, keep millis) (timer, bool) {
	stuck := slices.ContainsFunc(v.stuck, func(t timer) bool { return t.kind == retirementTimer && t.task.Job == end.job })
	return timer{at: millis(end.number) + keep, kind: retirementTimer, task: TaskKey{Job: end.job}}, !stuck
}

func (t *txn) retire(job *statepb.Job) {
	for step := range t.Steps(job) {
		t.stepsRetired++
		t.retire(step)
	}
	profile := job.Profile
	t.releaseFiles(job)
	t.deleteTasks(job)
	t.dropRowsOf(profile.Seq)
	t.indexJob(job, -1)
	if !t.owned[profile.Seq] {
		t.countStatus(job, -1)
	}
	t.jobs.delete(profile.Seq)
	if key := t.keys.get(names{profile.User, profile.Key}); key != nil && key.ExpiresAt == 0 {
		t.dropKey(key)
	}
	t.emit(api.Event_JOB_REMOVED, job)
}

// deleteTasks is for a job that has ended, whose tasks are in no index.
func (t *txn) deleteTasks(job *statepb.Job) {
	for _, task := range slices.Collect(t.Tasks(TaskKey{Job: job.Profile.Seq})) {
		t.storeTask(job, KeyOf(task), nil)
	}
}

func (t *txn) deleteJobs(caller *statepb.Caller, r *api.DeleteJobsRequest) *statepb.Result {
	result := &statepb.Result{}
	for _, ref := range r.Ids {
		job, err := t.findControlled(caller, ref)
		if err == nil {
			err = t.checkDelete(caller, job)
		}
		if err == nil {
			t.retire(job)
		}
		result.Jobs = append(result.Jobs, resultFor(job, err))
	}
	return result
}

func (v *View) checkDelete(caller *statepb.Caller, named *statepb.Job) *api.Error {
	if step := named.Profile.Step; step != nil {
		return refuse(api.Error_WRONG_STATE, sentence.CannotDeleteStep, JobID(named), JobID(v.jobs.get(step.Workflow)))
	}
	for job := range v.WithSteps(named) {
		switch {
		case !job.Status.State.Ended():
			return refuse(api.Error_WRONG_STATE, sentence.CannotDeleteUnfinished, JobID(job), job.Status.State)
		case job.Status.NotifyingDependents:
			return stillNotifying(job)
		case job.Status.Unarchived > 0 && !caller.GetAdmin():
			return refuse(api.Error_WRONG_STATE, sentence.NotArchivedYet, JobID(job))
		}
	}
	return nil
}

// nextRetirementWithinBudget leaves the rest to later entries, once this one has removed many workflows' steps.
func (t *txn) nextRetirementWithinBudget() timer {
	if t.stepsRetired >= timersPerEntry {
		return never
	}
	return t.nextRetirement()
}
