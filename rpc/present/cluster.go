package present

import (
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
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
