package present

import (
	"cmp"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// maxWaitingCounted is how many of a user's waiting jobs count towards a queue's waiting share.
const maxWaitingCounted = 1000

// JobsOn returns the jobs that have live attempts on a node, those with most first.
func (p *Presenter) JobsOn(nodeID string) (jobs []*api.NodeJob) {
	bySeq := map[uint64]*api.NodeJob{}
	for key := range p.View.LiveOnNode(nodeID) {
		if bySeq[key.Job] == nil {
			job := p.View.Job(key.Job)
			bySeq[key.Job] = &api.NodeJob{JobId: fsm.JobID(job).String(), Name: fsm.Name(job), User: job.Profile.User}
			jobs = append(jobs, bySeq[key.Job])
		}
		bySeq[key.Job].Attempts++
	}
	slices.SortStableFunc(jobs, func(a, b *api.NodeJob) int { return cmp.Compare(b.Attempts, a.Attempts) })
	return jobs
}

// AddWaitingShares fills in what each queue's ready tasks would take of the cluster.
func (p *Presenter) AddWaitingShares(queues []*api.QueueStatus) {
	capacity, demand := p.View.Capacity(), map[string]resource.Amount{}
	for w := range p.View.WaitingUsers() {
		var sum resource.Amount
		queue := p.View.Queues().Get(w.Queue)
		for counted, more := 0, true; more && counted < maxWaitingCounted && sum.Share(capacity) < 1; counted++ {
			job := p.View.Job(w.Job)
			stage, tasks := fsm.Runnable(job)
			need := fsm.Need(job, stage)
			// Tasks past those that would fill the cluster add nothing to the share.
			if each := need.Share(capacity); each > 0 {
				sum = sum.Plus(need, min(tasks, int64(1/each)+1))
			}
			w, more = p.View.NextInLine(w)
		}
		for ; queue != nil; queue = queue.Parent {
			demand[queue.Name] = demand[queue.Name].Plus(sum, 1)
		}
	}
	for _, status := range queues {
		status.WaitingShare = min(demand[status.Name].Share(capacity), 1)
	}
}
