package fsm

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/shallow"
	"example.com/jobtracker/internal/model/statepb"
)

// The table dependents holds each dependency that is still open. A job's list Awaited is trimmed only from
// its front, so that one job's end costs each dependent the same however many it waits for. The list is
// empty exactly when none is open; to read it, use View.Awaited.

// conditions is a set of api.Dependency_Condition, since a spec may name one job more than once.
type conditions uint8

// dependentsPerEntry keeps one entry's work short when a job's end frees or kills a great many.
const dependentsPerEntry = 4096

// unmet says why the end of a job leaves a condition unmet for good, or is empty.
func unmet(condition api.Dependency_Condition, awaited *statepb.Job, state api.Job_State) string {
	succeeded := state == api.Job_SUCCEEDED
	if condition == api.Dependency_SUCCESS && !succeeded || condition == api.Dependency_FAILURE && succeeded {
		return fmt.Sprintf(sentence.DependencyUnmet,
			strings.ToLower(condition.String()), JobID(awaited), state)
	}
	return ""
}

// findDependencies returns the jobs that a spec still has to wait for, or why it never can run.
func (v *View) findDependencies(spec *api.JobSpec, user string) (awaited []*statepb.Dependency, neverMet string, err *api.Error) {
	for _, dependency := range spec.After {
		other, err := v.FindJob(dependency.JobId, user)
		if err != nil {
			return nil, "", refuse(err.Reason, sentence.BadDependency, err.Message)
		}
		// Stored in full, so that "last" means the same job when this one is retried.
		dependency.JobId = JobID(other).String()
		if !other.Status.State.Ended() {
			awaited = append(awaited, &statepb.Dependency{Job: other.Profile.Seq, Condition: dependency.Condition})
		} else if neverMet == "" {
			neverMet = unmet(dependency.Condition, other, other.Status.State)
		}
	}
	return awaited, neverMet, nil
}

// Awaited returns the dependencies of a job that are still open.
func (v *View) Awaited(job *statepb.Job) (open []*statepb.Dependency) {
	for _, dependency := range job.Status.Awaited {
		if v.awaits(job, dependency) {
			open = append(open, dependency)
		}
	}
	return open
}

func (v *View) awaits(job *statepb.Job, dependency *statepb.Dependency) bool {
	return v.dependents.get(numberedJob{dependency.Job, job.Profile.Seq}) != 0
}

func (v *View) addDependencies(job *statepb.Job) {
	for _, dependency := range job.Status.Awaited {
		edge := numberedJob{dependency.Job, job.Profile.Seq}
		v.dependents.put(edge, v.dependents.get(edge)|1<<min(uint32(dependency.Condition), uint32(api.Dependency_ANY)))
	}
}

func (v *View) dropDependencies(job *statepb.Job) {
	for _, dependency := range job.Status.Awaited {
		v.dependents.delete(numberedJob{dependency.Job, job.Profile.Seq})
	}
	job.Status.Awaited = nil
}

// withAwaited returns a shallow copy of a status, with another list.
func withAwaited(status *statepb.JobStatus, awaited []*statepb.Dependency) *statepb.JobStatus {
	copied := shallow.Copy(status)
	copied.Awaited = awaited
	return copied
}

// copyStatus returns a status that can be changed. It shares the list Awaited, which is never written to.
func copyStatus(status *statepb.JobStatus) *statepb.JobStatus {
	if len(status.Awaited) == 0 {
		return proto.CloneOf(status)
	}
	copied := proto.CloneOf(withAwaited(status, nil))
	copied.Awaited = status.Awaited
	return copied
}

// forSnapshot returns a job with only its open dependencies.
func (v *View) forSnapshot(job *statepb.Job) *statepb.Job {
	if len(job.Status.Awaited) < 2 {
		return job
	}
	return &statepb.Job{Profile: job.Profile, Status: withAwaited(job.Status, v.Awaited(job))}
}

// notifyDependents passes the end of a job on to those that wait for it. Later entries carry on where this one's budget ends.
func (t *txn) notifyDependents(seq uint64) {
	ended := t.jobs.get(seq)
	for {
		edge, found := t.dependents.seek(numberedJob{number: seq})
		more := found && edge.number == seq
		if !more || t.dependentsNotified >= dependentsPerEntry && !t.atVersion1() {
			if ended.Status.NotifyingDependents != more {
				t.changeJob(seq, func(job *statepb.Job) { job.Status.NotifyingDependents = more })
			}
			return
		}
		t.dependentsNotified++
		t.changeJob(edge.job, func(job *statepb.Job) { t.notify(job, ended) })
	}
}

func (t *txn) notify(job, ended *statepb.Job) {
	edge := numberedJob{ended.Profile.Seq, job.Profile.Seq}
	wanted := t.dependents.get(edge)
	t.dependents.delete(edge)
	for len(job.Status.Awaited) > 0 && !t.awaits(job, job.Status.Awaited[0]) {
		job.Status.Awaited = job.Status.Awaited[1:]
	}
	for _, condition := range [...]api.Dependency_Condition{api.Dependency_SUCCESS, api.Dependency_FAILURE} {
		if wanted&(1<<condition) == 0 {
			continue
		}
		if neverMet := unmet(condition, ended, ended.Status.State); neverMet != "" {
			t.skip(job, statepb.JobStatus_UNMET, neverMet)
		}
	}
	t.awaitNeeds(job)
}

// skip ends a job for the way that another has ended.
func (t *txn) skip(job *statepb.Job, why statepb.JobStatus_Skip, diagnostics string) {
	if !t.atVersion1() {
		job.Status.Skip = why
	}
	t.setOutcome(job, api.Job_KILLED, diagnostics)
}

// nextNotification returns the timer of a job that has dependents left to tell, while this entry has room for them.
func (t *txn) nextNotification() timer {
	if t.dependentsNotified >= dependentsPerEntry {
		return never
	}
	return t.next(t.notifying)
}

func stillNotifying(job *statepb.Job) *api.Error {
	return refuse(api.Error_WRONG_STATE, sentence.StillNotifyingDependents, JobID(job))
}
