package fsm

import (
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// checkSize refuses a job with a task that could never be placed.
func (v *View) checkSize(job *statepb.Job, queue *Queue) *api.Error {
	for stage := range int32(len(job.Profile.Plan)) {
		if Properties(job, stage).OnRequest {
			continue
		}
		if err := v.checkStageSize(job, stage, queue); err != nil {
			return err
		}
	}
	for _, ask := range job.Status.Master.GetAsks() {
		if err := v.checkAskSize(job, ask, queue); err != nil {
			return err
		}
	}
	return nil
}

func (v *View) checkStageSize(job *statepb.Job, stage int32, queue *Queue) *api.Error {
	// Without a node, or for a job that waits for one, the size of the cluster says nothing yet.
	sized := v.nodes.len() > 0 && !job.Profile.Spec.WaitForNode
	need := Need(job, stage)
	tooLarge := func(name, limit string, args ...any) *api.Error {
		return refuse(api.Error_EXCEEDS_RESOURCES, sentence.TaskTooLarge, job.Profile.Plan[stage].Name, resource.Describe(name, need.Get(name)), fmt.Sprintf(limit, args...))
	}
	for q := queue; q != nil; q = q.Parent {
		for _, limit := range [...]struct {
			share Share
			what  string
		}{{q.maxTask, sentence.ATask}, {q.Max, sentence.TheWholeQueue}, {q.UserMax, sentence.AUser}} {
			if limit.share.percent > 0 && !sized {
				continue
			}
			if name, most := limit.share.Exceeded(resource.Amount{}, need, v.sums.known); name != "" {
				return tooLarge(name, sentence.QueueAllowsLess, q.Name, limit.what, resource.Describe(name, most))
			}
		}
	}
	for _, c := range need.Counts {
		if total, shared := v.queues.Config.Counts[c.Name]; shared && c.N > total {
			return tooLarge(c.Name, sentence.ClusterHasFewer, total)
		}
	}
	if sized {
		if why := v.NoNodeFits(job, stage, func(*Node) bool { return true }); why != "" {
			return refuse(api.Error_EXCEEDS_RESOURCES, sentence.NoNodeFits, why)
		}
	}
	return nil
}

// NoNodeFits says why none of the chosen nodes could run a stage's task even if idle, or is empty if one could.
func (v *View) NoNodeFits(job *statepb.Job, stage int32, chosen func(*Node) bool) string {
	need, constraints := v.queues.OnNode(Need(job, stage)), Constraints(job, stage)
	var largest resource.Amount
	matched := false
	for node := range v.Nodes() {
		if chosen(node) && node.Matches(constraints) {
			if need.Fits(node.Capacity) {
				return ""
			}
			largest, matched = largest.Max(node.Capacity), true
		}
	}
	which, task := "node", job.Profile.Plan[stage].Name
	if len(constraints) > 0 {
		which = sentence.NodeWithPrefix + describe.Constraints(constraints)
	}
	if !matched {
		return sentence.NoSuchKindOfNodePrefix + which
	}
	if name := need.Short(largest); name != "" {
		return fmt.Sprintf(sentence.LargestNodeTooSmall, task, resource.Describe(name, need.Get(name)), which, resource.Describe(name, largest.Get(name)))
	}
	return fmt.Sprintf(sentence.NoNodeHasAll, task, need, which)
}

// LargestTask returns the most of each resource that a task in a queue may ask for; 0 is no known limit.
func (v *View) LargestTask(queue *Queue) resource.Amount {
	var largest resource.Amount
	for node := range v.Nodes() {
		largest = largest.Max(node.Capacity)
	}
	lower := func(current *int64, limit int64) {
		if limit > 0 && (*current == 0 || limit < *current) {
			*current = limit
		}
	}
	for q := queue; q != nil; q = q.Parent {
		for _, share := range []Share{q.maxTask, q.Max, q.UserMax} {
			limit := share.Of(v.sums.known)
			lower(&largest.MilliCPU, limit.MilliCPU)
			lower(&largest.Memory, limit.Memory)
			lower(&largest.GPUs, limit.GPUs)
		}
	}
	return largest
}

// Matches reports whether a node's labels meet all constraints.
func (n *Node) Matches(constraints []*api.Constraint) bool {
	for _, c := range constraints {
		value, present := n.Info.Labels[c.Label]
		if c.Label == "name" {
			value, present = n.Info.Name, true
		} else if c.Label == "host" && !present {
			value, present = strings.Trim(n.Info.Address[:max(strings.LastIndexByte(n.Info.Address, ':'), 0)], "[]"), true
		}
		if in := present && (len(c.Values) == 0 || slices.Contains(c.Values, value)); in != (c.Operator == api.Constraint_IN) {
			return false
		}
	}
	return true
}
