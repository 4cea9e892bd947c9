package fsm_test

import (
	"fmt"
	"math"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// violation recounts the state from its tasks, and names the first thing that does not add up.
func violation(v *fsm.View) error {
	onNode, inQueue := map[string]resource.Amount{}, map[*fsm.Queue]resource.Amount{}
	var masters resource.Amount
	var kept, steps int64
	gpus, references := map[string]bool{}, map[[2]string]int64{}
	for job := range v.JobsBefore(math.MaxUint64, "") {
		status, id := job.Status, fsm.JobID(job)
		if kept++; job.Profile.Step != nil {
			steps++
		}
		if err := checkWorkflow(v, job); err != nil {
			return err
		} else if fsm.IsWorkflow(job) {
			continue
		}
		counted := make([]statepb.StageStatus, len(status.Stages))
		for task := range v.Tasks(fsm.TaskKey{Job: job.Profile.Seq}) {
			stage, live, wins := &counted[task.Stage], int64(0), 0
			for _, a := range task.Attempts {
				if a.End.GetOutcome() == api.Attempt_SUCCEEDED {
					wins++
				}
				if a.End != nil {
					continue
				}
				live++
				need := v.Takes(fsm.KeyOf(task))
				onNode[a.NodeId] = onNode[a.NodeId].Plus(need, 1)
				for q := v.Queues().Get(status.Queue); q != nil; q = q.Parent {
					inQueue[q] = inQueue[q].Plus(need, 1)
				}
				if fsm.Properties(job, task.Stage).Master {
					masters = masters.Plus(need, 1)
				} else if master := status.Master; task.Ask != nil && a.Stop == nil && (master == nil || master.Attempt != a.Number || status.Stages[fsm.MasterStage].Live == 0) {
					return fmt.Errorf("%s: a container has outlived its master: %v", id, task)
				}
				for _, gpu := range a.Gpus {
					if name := fmt.Sprint(a.NodeId, gpu); gpus[name] {
						return fmt.Errorf("two attempts have GPU %s", name)
					} else {
						gpus[name] = true
					}
				}
				if !v.Node(a.NodeId).Present() || int64(len(a.Gpus)) != need.GPUs || task.State != api.Task_RUNNING && a.Stop == nil {
					return fmt.Errorf("%s: an attempt is live that should not be: %v", id, task)
				}
			}
			if wins > 1 || (wins == 1) != (task.State == api.Task_SUCCEEDED) || task.State == api.Task_RUNNING && live == 0 || live > 2 {
				return fmt.Errorf("%s: a task has %d wins and %d live attempts: %v", id, wins, live, task)
			}
			stage.Started++
			stage.Live += live
			*map[api.Task_State]*int64{
				api.Task_WAITING: &stage.Ready, api.Task_RUNNING: &stage.Running, api.Task_SUCCEEDED: &stage.Succeeded, api.Task_FAILED: &stage.Failed, api.Task_KILLED: &stage.Killed,
			}[task.State]++
		}
		for i, s := range status.Stages {
			c := &counted[i]
			if err := checkWinners(v, job, int32(i)); err != nil {
				return err
			}
			if c.Started != s.Started || c.Live != s.Live || c.Ready != s.Ready+s.Delayed || c.Running != s.Running || c.Succeeded != s.Succeeded || c.Failed != s.Failed || c.Killed != s.Killed {
				return fmt.Errorf("%s: stage %d says %v, and its tasks %v", id, i, s, c)
			}
			if status.State.Ended() && s.Live > 0 || status.State == api.Job_SUCCEEDED && s.Succeeded != s.Tasks && !status.Master.GetFinished() || status.State == api.Job_PREP && s.Live > 0 {
				return fmt.Errorf("%s is %s with stage %v", id, status.State, s)
			}
			if limit := job.Profile.Spec.Array.GetMaxParallel(); limit > 0 && s.Running > limit {
				return fmt.Errorf("%s runs %d tasks, past its limit", id, s.Running)
			}
		}
		if err := checkResults(v, job); err != nil {
			return err
		}
		if status.State != api.Job_SUCCEEDED {
			for _, file := range job.Profile.Spec.Files {
				references[[2]string{file.Sha256, job.Profile.User}]++
			}
		}
	}
	for s := range v.SchedulesFrom("", "") {
		for job := range plan.Jobs(s.Definition.Job) {
			for _, file := range job.Spec.Files {
				references[[2]string{file.Sha256, s.User}]++
			}
		}
	}
	for node := range v.Nodes() {
		if used := onNode[node.Info.Id]; !used.Equal(node.Used) || !v.Queues().OnNode(used).Fits(node.Capacity) {
			return fmt.Errorf("node %s has %v, says that %v is used, and runs %v", node.Info.Name, node.Capacity, node.Used, used)
		}
	}
	for _, q := range append([]*fsm.Queue{v.Queues().Root}, v.Queues().Ordered...) {
		if used := v.QueueUse(q.Name, "").Used; !used.Equal(inQueue[q]) {
			return fmt.Errorf("queue %q says that %v is used, and runs %v", q.Name, used, inQueue[q])
		}
	}
	if counted := v.QueueUse("", "").Masters; !counted.Equal(masters) {
		return fmt.Errorf("masters take %v, and the cluster says %v", masters, counted)
	}
	for key, n := range references {
		if hold := fsm.RefOf(v.File(key[0]), key[1]); hold.GetJobs() != n {
			return fmt.Errorf("%d jobs need file %v, whose hold is %v", n, key, hold)
		}
	}
	var accepted int64
	for _, n := range v.Meta().SubmissionsByQueue {
		accepted += n
	}
	// A workflow is one submission of several jobs, and those that have expired may have been steps.
	meta := v.Meta()
	expiredSteps := meta.Submissions - meta.SubmissionsByOutcome["accepted"] - steps
	if accepted != meta.Submissions || expiredSteps < 0 || expiredSteps > meta.Submissions-kept || expiredSteps > 0 && v.Version() == 1 {
		return fmt.Errorf("the counters disagree: %v", meta)
	}
	return nil
}

// checkWinners reads a stage's winners two at a time.
func checkWinners(v *fsm.View, job *statepb.Job, stage int32) error {
	if len(job.Profile.Plan) < 3 || job.Status.State.Ended() {
		return nil
	}
	var listed int64
	for from := uint64(0); ; {
		won := v.Winners(job, stage, from, 2)
		if len(won) == 0 {
			break
		}
		for _, task := range won {
			if len(won) > 2 || task.Win < from || task.Stage != stage || task.State != api.Task_SUCCEEDED {
				return fmt.Errorf("the winners of stage %d from %d on are %v", stage, from, won)
			}
			from, listed = task.Win+1, listed+1
		}
	}
	if succeeded := job.Status.Stages[stage].Succeeded; listed != succeeded {
		return fmt.Errorf("%s lists %d winners of stage %d, where %d tasks have succeeded", fsm.JobID(job), listed, stage, succeeded)
	}
	return nil
}
