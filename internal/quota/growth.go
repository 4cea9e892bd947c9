package quota

import (
	"fmt"

	"example.com/jobtracker/internal/fsm"
	"example.com/jobtracker/internal/statepb"
	"example.com/jobtracker/internal/units"
)

// Overgrown returns the running jobs to hold, because the records of their tasks have taken their user well past
// their share. Admission cannot see that coming: ten million tasks that fail begin as a spec of a few bytes.
func (k *Keeper) Overgrown() (jobs []*statepb.SetAside) {
	_, room := k.Limits()
	view, pool := k.machine.View(), PoolsOf(room.AtBest(), k.settings)[fsm.Jobs]
	reasons := map[string]string{}
	for user := range view.Holders() {
		own, total := view.Held(user, fsm.Jobs)
		// With a margin, since a user whose waiting jobs fill their share must still be able to run them.
		if most := max(pool.Of(own, total).Bytes, pool.Limit.Bytes/8); own.Bytes > most+most/6 {
			reasons[user] = fmt.Sprintf("the records of the jobs and tasks of user %s take %s, and their share is %s; delete or kill some jobs, then release this one",
				user, units.Bytes(own.Bytes), units.Bytes(most))
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	var last uint64
	for key := range view.Live() {
		job := view.Job(key.Job)
		if _, tasks := fsm.Runnable(job); key.Job != last && tasks > 0 && !job.Status.Held && reasons[job.Profile.User] != "" {
			jobs = append(jobs, &statepb.SetAside{Job: key.Job, HoldReason: reasons[job.Profile.User]})
		}
		last = key.Job
	}
	return jobs
}
