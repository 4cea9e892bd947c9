package scheduler

import (
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// slot is a node that takes tasks.
type slot struct {
	*fsm.Node
	free     resource.Amount
	reserved bool
}

// roster remembers the nodes that took tasks in the last pass, so that the next need not read those that have not changed.
// In a large cluster, reading them all is most of a pass.
type roster struct {
	// known has an entry for each of the view's nodes in turn, which is empty if it took no tasks.
	known          []slot
	disconnections uint64
	// slots is the last pass's own copy, kept for its room.
	slots []slot
}

// gather returns the nodes that take tasks, by ID, and the most that any has free of each resource.
func (r *roster) gather(in Input) (slots []slot, mostFree resource.Amount) {
	if count := in.View.NodeCount(); in.Disconnections != r.disconnections || count != len(r.known) {
		r.known, r.disconnections = slices.Grow(r.known[:0], count)[:count], in.Disconnections
		clear(r.known)
	}
	r.slots = r.slots[:0]
	i := -1
	for node := range in.View.Nodes() {
		i++
		// A view never changes a node, so the same pointer means the same node.
		if r.known[i].Node != node {
			if r.known[i] = (slot{}); !node.Open() || !in.Connected(node.Info.Id) {
				continue
			}
			r.known[i] = slot{Node: node, free: node.Free()}
		}
		r.slots, mostFree = append(r.slots, r.known[i]), mostFree.Max(r.known[i].free)
	}
	return r.slots, mostFree
}
