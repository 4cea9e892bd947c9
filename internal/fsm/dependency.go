package fsm

import (
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/statepb"
)

// unmet says why the end of a job leaves a condition unmet for good, or is empty.
func unmet(condition api.Dependency_Condition, awaited *statepb.Job, state api.Job_State) string {
	succeeded := state == api.Job_SUCCEEDED
	if condition == api.Dependency_SUCCESS && !succeeded || condition == api.Dependency_FAILURE && succeeded {
		return fmt.Sprintf("its dependency can no longer be met: it was to run after the %s of %s, which ended as %s",
			strings.ToLower(condition.String()), JobID(awaited), state)
	}
	return ""
}

// findDependencies returns the jobs that a spec still has to wait for, or why it never can run.
func (v *View) findDependencies(spec *api.JobSpec, user string) (awaited []*statepb.Dependency, hopeless string, err *api.Error) {
	for _, dependency := range spec.After {
		other, err := v.FindJob(dependency.JobId, user)
		if err != nil {
			return nil, "", refuse(err.Reason, "cannot wait for another job: %s", err.Message)
		}
		// Stored in full, so that "last" means the same job when this one is retried.
		dependency.JobId = JobID(other).String()
		if !other.Status.State.Ended() {
			awaited = append(awaited, &statepb.Dependency{Job: other.Profile.Seq, Condition: dependency.Condition})
		} else if hopeless == "" {
			hopeless = unmet(dependency.Condition, other, other.Status.State)
		}
	}
	return awaited, hopeless, nil
}

func (t *txn) resolveDependents(seq uint64, state api.Job_State) {
	awaited := t.jobs.get(seq)
	for _, edge := range slices.Collect(t.dependents.keys(numberedJob{number: seq}, func(k numberedJob) bool { return k.number == seq })) {
		t.dependents.delete(edge)
		t.changeJob(edge.job, func(job *statepb.Job) {
			var hopeless string
			job.Status.Awaited = slices.DeleteFunc(job.Status.Awaited, func(d *statepb.Dependency) bool {
				if d.Job == seq && hopeless == "" {
					hopeless = unmet(d.Condition, awaited, state)
				}
				return d.Job == seq
			})
			if hopeless != "" {
				t.decide(job, api.Job_KILLED, hopeless)
			}
		})
	}
}
