package present

import (
	"cmp"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/resource"
)

// Node returns a node, less what only gossip knows.
func (p *Presenter) Node(node *fsm.Node) *api.Node {
	info := node.Info
	state, reason := scheduler.NodeState(node, p.Soft.Connected(info.Id))
	return &api.Node{
		Name: info.Name, Id: info.Id, Address: info.Address, State: state, Reason: p.nodeReason(reason), Capacity: node.Capacity.API(), Used: node.Used.API(),
		Labels: info.Labels, Running: node.Running, Enforcement: info.Enforcement, Version: info.Version, Abilities: info.Abilities, OnlyUsers: info.OnlyUsers,
	}
}

// Nodes returns all nodes, by name.
func (p *Presenter) Nodes() (nodes []*api.Node) {
	for node := range p.View.Nodes() {
		nodes = append(nodes, p.Node(node))
	}
	slices.SortFunc(nodes, func(a, b *api.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

// Queues returns all queues with their use.
func (p *Presenter) Queues() *api.ListQueuesResponse {
	queues, capacity := p.View.Queues(), p.View.Capacity()
	out := &api.ListQueuesResponse{Counts: queues.Config.Counts, CountsUsed: map[string]int64{}}
	for name := range out.Counts {
		out.CountsUsed[name] = p.View.QueueUse("", "").Used.Get(name)
	}
	for _, q := range queues.Ordered {
		use := p.View.QueueUse(q.Name, "")
		status := &api.QueueStatus{
			Name: q.Name, State: "open", Config: q.Config, Used: use.Used.API(), DominantShare: use.Used.Share(capacity),
			RunningJobs: use.RunningJobs, WaitingJobs: use.WaitingJobs,
			GuaranteedShare: q.Guarantee.Of(capacity).Share(capacity), MaxShare: q.Max.Of(capacity).Share(capacity),
		}
		for _, other := range queues.Ordered {
			if other.Under(q) {
				status.Submissions += p.View.Meta().SubmissionsByQueue[other.Name]
			}
			if q.Under(other) && other.Config.Stopped {
				status.State = "stopped"
			}
		}
		for user, own := range p.View.QueueUseByUser(q.Name) {
			status.Users = append(status.Users, &api.UserUsage{
				User: user, Used: own.Used.API(), DominantShare: own.Used.Share(capacity), RunningJobs: own.RunningJobs, WaitingJobs: own.WaitingJobs,
			})
		}
		out.Queues = append(out.Queues, status)
	}
	return out
}

// JobCounts counts the jobs that are kept, by the name of their state.
func (p *Presenter) JobCounts() map[string]int64 {
	counts := map[string]int64{}
	for state := api.Job_RUNNING; state <= api.Job_KILLED; state++ {
		counts[state.String()] = p.View.JobsInState(state)
	}
	return counts
}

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
