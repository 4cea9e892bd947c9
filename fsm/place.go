package fsm

import (
	"cmp"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// applyPass takes each decision of a scheduler's pass that is still sound, and counts those.
func (t *txn) applyPass(pass *statepb.Schedule) *statepb.Result {
	result := &statepb.Result{}
	for _, aside := range pass.SetAside {
		if t.setAside(aside) {
			result.Accepted++
		}
	}
	for _, placement := range pass.Placements {
		if t.mayPlace(placement) {
			t.place(placement)
			result.Accepted++
		}
	}
	for _, preemption := range pass.Preemptions {
		if t.preempt(preemption) {
			result.Accepted++
		}
	}
	return result
}

// mayPlace reports whether all that the scheduler assumed still holds.
func (v *View) mayPlace(p *statepb.Placement) bool {
	job, node, key := v.jobs.get(p.Job), v.nodes.get(p.NodeId), TaskKey{p.Job, p.Index, p.Stage}
	if job == nil || node == nil || p.Stage < 0 || int(p.Stage) >= len(job.Status.Stages) {
		return false
	}
	if p.Speculative && !v.MaySpeculate(key, p.NodeId) || !p.Speculative && !v.awaitsPlacement(job, key) {
		return false
	}
	need := Need(job, p.Stage)
	if !node.Open() || !node.Matches(Constraints(job, p.Stage)) || !v.queues.OnNode(need).Fits(node.Free()) {
		return false
	}
	if !v.atVersion1() && !node.Accepts(job, p.Stage) {
		return false
	}
	return v.BlocksJob(v.QueueUse, job, p.Stage, need, job.Status.State == api.Job_PREP).Kind == ""
}

// place starts an attempt.
func (t *txn) place(p *statepb.Placement) {
	node := t.nodes.get(p.NodeId)
	t.changeJob(p.Job, func(job *statepb.Job) {
		status, stage := job.Status, job.Status.Stages[p.Stage]
		status.State = api.Job_RUNNING
		status.StartMicros = cmp.Or(status.StartMicros, t.meta.WallMicros, 1) // 0 means that it never started
		gpus := node.freeGPUs(Need(job, p.Stage).GPUs)
		t.changeTask(job, TaskKey{p.Job, p.Index, p.Stage}, func(task *statepb.Task) {
			if task.State == api.Task_STATE_UNSPECIFIED {
				stage.Started++
			}
			if Properties(job, p.Stage).OnRequest {
				grant(job, task)
			}
			attempt := &statepb.Attempt{
				Number: task.NextAttempt, NodeId: node.Info.Id, NodeName: node.Info.Name, Incarnation: node.Info.Incarnation,
				Gpus: gpus, Speculative: p.Speculative, PlacedAt: t.meta.Clock, StartMicros: t.meta.WallMicros,
			}
			task.State, task.NextAttempt = api.Task_RUNNING, task.NextAttempt+1
			task.Attempts = append(trimAttempts(task.Attempts), attempt)
			status.HighestAttempt = max(status.HighestAttempt, attempt.Number)
			stage.Live++
			stage.Attempts++
			t.indexLive(job, task, attempt, +1)
		})
	})
	t.meta.AttemptsStarted++
	t.touchNode(p.NodeId)
}

// trimAttempts makes room for one more by dropping the oldest that has ended.
func trimAttempts(attempts []*statepb.Attempt) []*statepb.Attempt {
	if oldest := slices.IndexFunc(attempts, func(a *statepb.Attempt) bool { return a.End != nil }); oldest >= 0 && len(attempts) >= keptAttempts {
		return slices.Delete(attempts, oldest, oldest+1)
	}
	return attempts
}

func (v *View) awaitsPlacement(job *statepb.Job, key TaskKey) bool {
	if stage, tasks := Runnable(job); tasks <= 0 || stage != key.Stage {
		return false
	}
	if task := v.tasks.get(key); task != nil {
		return task.State == api.Task_WAITING && task.ReadyAt == 0
	}
	stage := job.Status.Stages[key.Stage]
	return stage.Started < stage.Tasks && key.Index == IndexAt(job, stage.Started)
}

// MaySpeculate reports whether a running task may get a second attempt on a node.
func (v *View) MaySpeculate(key TaskKey, nodeID string) bool {
	job, task := v.jobs.get(key.Job), v.tasks.get(key)
	if task.GetState() != api.Task_RUNNING || !job.Profile.Plan[key.Stage].Speculative || job.Profile.Spec.NoRerun ||
		job.Status.Held || Ending(job) {
		return false
	}
	// One extra attempt for a task, ever, so that a task that is slow by nature is not run over and over.
	live := 0
	for _, attempt := range task.Attempts {
		if attempt.Speculative || attempt.End == nil && (attempt.NodeId == nodeID || attempt.Stop != nil) {
			return false
		}
		if attempt.End == nil {
			live++
		}
	}
	return live == 1
}

// MayPreempt reports whether an attempt may be stopped for another queue.
func (v *View) MayPreempt(key AttemptKey) bool {
	job, attempt := v.jobs.get(key.Job), v.Attempt(key)
	return attempt != nil && attempt.End == nil && attempt.Stop == nil && !job.Profile.Spec.NoRerun &&
		!Properties(job, key.Stage).Final && v.queues.Get(job.Status.Queue).Preemptible
}

func (t *txn) preempt(p *statepb.Preemption) bool {
	key, ok := t.FindAttempt(p.AttemptId)
	if !ok || !t.MayPreempt(key) {
		return false
	}
	t.changeJob(key.Job, func(job *statepb.Job) {
		// The owner's own grace could keep a guarantee from its queue for as long as they liked.
		grace := min(Grace(job), preemptionGrace)
		t.stop(job, key, &statepb.Stop{Outcome: api.Attempt_PREEMPTED, Reason: sentence.PreemptedPrefix + p.ForQueue, GraceMillis: grace})
	})
	return true
}

// stop marks a live attempt to be ended. Its resources stay taken until its node reports.
func (t *txn) stop(job *statepb.Job, key AttemptKey, stop *statepb.Stop) {
	t.changeTask(job, key.TaskKey, func(task *statepb.Task) { t.markStop(attemptOf(task, key.Number), stop) })
}

func (t *txn) markStop(attempt *statepb.Attempt, stop *statepb.Stop) {
	if attempt.Stop == nil {
		attempt.Stop = stop
	}
	attempt.Stop.GraceMillis = min(attempt.Stop.GraceMillis, stop.GraceMillis)
	t.touchNode(attempt.NodeId)
}

// touchNode lists a node in the entry's Changes, which makes the leader send it orders (see leader.Term.wakeWaiters).
func (t *txn) touchNode(id string) {
	if n := len(t.changes.Nodes); n == 0 || t.changes.Nodes[n-1] != id {
		t.changes.Nodes = append(t.changes.Nodes, id)
	}
}
