package fsm

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

// Meta returns the index, the clocks and the counters.
func (v *View) Meta() *statepb.Meta { return v.meta }

// Queues returns the queue tree.
func (v *View) Queues() *Queues { return v.queues }

// JobsInState counts the jobs that are kept.
func (v *View) JobsInState(state api.Job_State) int64 { return v.sums.jobsByState[state] }

// Job returns a job by its sequence number, or nil.
func (v *View) Job(seq uint64) *statepb.Job { return v.jobs.get(seq) }

// JobsBefore yields jobs, newest first, from below a sequence number. A user narrows them to that user's.
func (v *View) JobsBefore(seq uint64, user string) iter.Seq[*statepb.Job] {
	return func(yield func(*statepb.Job) bool) {
		if user == "" {
			for _, job := range v.jobs.downFrom(seq - 1) {
				if !yield(job) {
					return
				}
			}
			return
		}
		asked, unasked := newestBefore(v.askedByUser, user, seq), newestBefore(v.unaskedByUser, user, seq)
		for max(asked, unasked) > 0 && yield(v.jobs.get(max(asked, unasked))) {
			if asked > unasked {
				asked = newestBefore(v.askedByUser, user, asked)
			} else {
				unasked = newestBefore(v.unaskedByUser, user, unasked)
			}
		}
	}
}

// newestBefore returns 0 if an index has no earlier job of a user's.
func newestBefore(index set[userJob], user string, seq uint64) uint64 {
	if key, found := index.seekDown(userJob{user, seq - 1}); found && key.user == user {
		return key.job
	}
	return 0
}

// wasAskedFor is false for a step, and for the job of a slot. Neither may take the place of the job that a user has just submitted.
func wasAskedFor(profile *statepb.JobProfile) bool {
	return profile.Step == nil && (profile.Run == nil || profile.Run.By.GetManual())
}

// lastJob returns the newest job that a user has asked for or, with none, that their schedules have made. No user means anyone.
func (v *View) lastJob(user string) *statepb.Job {
	if asked := v.jobs.get(newestBefore(v.askedByUser, user, math.MaxUint64)); asked != nil {
		return asked
	}
	for job := range v.JobsBefore(math.MaxUint64, user) {
		return v.WorkflowOrSelf(job)
	}
	return nil
}

// FindJob returns the job that a user means by an ID, a bare sequence number or "last", or by one of those and /STEP.
func (v *View) FindJob(ref, user string) (*statepb.Job, *api.Error) {
	if workflow, step, isStep := strings.Cut(ref, "/"); isStep && !v.atVersion1() {
		return v.findStep(workflow, step, user)
	}
	if ref == "last" {
		if job := v.lastJob(user); job != nil {
			return job, nil
		}
		return nil, refuse(api.Error_NOT_FOUND, sentence.NoJobYet, user)
	}
	if seq, err := strconv.ParseUint(ref, 10, 63); err == nil {
		if job := v.jobs.get(seq); job != nil {
			return job, nil
		}
		return nil, v.missingJob(ids.Job{Stamp: v.meta.Stamp, Seq: seq})
	}
	id, err := ids.ParseJob(ref)
	if err != nil {
		return nil, refuse(api.Error_INVALID, "%v", err)
	}
	if job := v.jobs.get(id.Seq); job != nil && job.Profile.Stamp == id.Stamp {
		return job, nil
	}
	return nil, v.missingJob(id)
}

// missingJob says why a job has no record.
func (v *View) missingJob(id ids.Job) *api.Error {
	switch {
	case id.Stamp != v.meta.Stamp || id.Seq == 0 || id.Seq > v.meta.LastJob:
		return refuse(api.Error_NOT_FOUND, sentence.NoSuchJob, id)
	case v.reservedIDs.get(id.Seq) != nil:
		return refuse(api.Error_NOT_FOUND, sentence.JobOnlyReserved, id)
	}
	return refuse(api.Error_EXPIRED, sentence.JobExpired, id)
}

// Task returns a task's record, or nil if it has none.
func (v *View) Task(key TaskKey) *statepb.Task { return v.tasks.get(key) }

// Tasks yields the records of one job's tasks, from a key on.
func (v *View) Tasks(from TaskKey) iter.Seq[*statepb.Task] {
	return v.tasks.span(from, func(key TaskKey) bool { return key.Job == from.Job })
}

// Winners returns the first tasks of an unfinished job's stage whose standing wins are numbered from a number on, in that order.
func (v *View) Winners(job *statepb.Job, stage int32, from uint64, limit int) (won []*statepb.Task) {
	seq := job.Profile.Seq
	// Only a stage that keeps its output is asked about while it runs, after every win, so only that has an index.
	if job.Profile.Plan[stage].KeepsOutput {
		for key := range v.keptWins.span(win{seq, from, stage}, func(w win) bool { return w.job == seq && w.stage == stage && len(won) < limit }) {
			won = append(won, v.tasks.get(key))
		}
		return won
	}
	for task := range v.tasks.span(TaskKey{Job: seq, Stage: stage}, func(key TaskKey) bool { return key.Job == seq && key.Stage == stage }) {
		if task.Win >= max(from, 1) {
			won = append(won, task)
		}
	}
	slices.SortFunc(won, func(a, b *statepb.Task) int { return cmp.Compare(a.Win, b.Win) })
	return won[:min(len(won), limit)]
}

// Attempt returns an attempt's record, or nil.
func (v *View) Attempt(key AttemptKey) *statepb.Attempt {
	return attemptOf(v.tasks.get(key.TaskKey), key.Number)
}

// FindAttempt returns the key for an attempt's ID, if its job and stage exist.
func (v *View) FindAttempt(id string) (AttemptKey, bool) {
	parsed, err := ids.ParseAttempt(id)
	if job := v.jobs.get(parsed.Job.Seq); err == nil && job != nil && job.Profile.Stamp == parsed.Job.Stamp {
		for stage, plan := range job.Profile.Plan {
			if plan.Name[0] == parsed.Stage {
				return AttemptKey{TaskKey{parsed.Job.Seq, parsed.Index, int32(stage)}, parsed.Number}, true
			}
		}
	}
	return AttemptKey{}, false
}

// Live yields every attempt that has not ended, by job.
func (v *View) Live() iter.Seq[AttemptKey] { return v.live.keys(AttemptKey{}, always) }

// LiveInJob yields a job's attempts that have not ended.
func (v *View) LiveInJob(seq uint64) iter.Seq[AttemptKey] {
	return v.live.keys(AttemptKey{TaskKey: TaskKey{Job: seq}}, func(key AttemptKey) bool { return key.Job == seq })
}

// LiveOnNode yields a node's attempts that have not ended.
func (v *View) LiveOnNode(id string) iter.Seq[AttemptKey] { return onNode(v.liveOnNode, id) }

func onNode(index set[nodeAttempt], id string) iter.Seq[AttemptKey] {
	return func(yield func(AttemptKey) bool) {
		for key := range index.from(nodeAttempt{node: id}) {
			if key.node != id || !yield(key.AttemptKey) {
				return
			}
		}
	}
}
