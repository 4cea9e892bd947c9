package scheduler

import (
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// openNode is a node that takes tasks.
type openNode struct {
	*fsm.Node
	free     resource.Amount
	reserved bool
}

// nodeCache remembers the nodes that took tasks in the last pass, so that the next need not read those that have not changed.
// In a large cluster, reading them all is most of a pass.
type nodeCache struct {
	// known has an entry for each of the view's nodes in turn, which is empty if it took no tasks.
	known          []openNode
	disconnections uint64
	// nodes is the last pass's own copy, kept for its room.
	nodes []openNode
}

// gather returns the nodes that take tasks, by ID, and the most that any has free of each resource.
func (c *nodeCache) gather(in Input) (nodes []openNode, mostFree resource.Amount) {
	if count := in.View.NodeCount(); in.Disconnections != c.disconnections || count != len(c.known) {
		c.known, c.disconnections = make([]openNode, count), in.Disconnections
	}
	c.nodes = c.nodes[:0]
	position := 0
	for node := range in.View.Nodes() {
		known := &c.known[position]
		position++
		// A view never changes a node, so the same pointer means the same node.
		if known.Node != node {
			if !node.Open() || !in.Connected(node.Info.Id) {
				*known = openNode{}
				continue
			}
			*known = openNode{Node: node, free: node.Free()}
		}
		c.nodes = append(c.nodes, *known)
		mostFree = mostFree.Max(known.free)
	}
	return c.nodes, mostFree
}
