package scheduler

import (
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// A task whose turn it is, and that fits no node, reserves one: the room that it needs there is kept as it
// comes free. While tasks older than the reservation stand in its way, the gap is lent all the same. So it
// starts within twice the length of the longest task there, and a long task does not idle a node.
const (
	// lendAfter is how long a task must have run before it is expected to run on.
	lendAfter = 2_000
	// widenEvery adds a node to a reservation whose task still has no room.
	widenEvery = 60_000
	// reservationMemory keeps a reservation through passes that do not get to its job.
	reservationMemory = 30_000
)

type reservation struct {
	nodes  []reservedNode
	usedAt int64
}

type reservedNode struct {
	nodeID string
	since  int64
	// lent says that its free room still goes to other tasks, since older ones stood in the way when it was last looked at.
	lent bool
}

// maxReserved leaves most of a cluster to the tasks that fit.
func (p *pass) maxReserved() int { return max(1, len(p.nodes)/4) }

// mayReserve also bounds the reserved nodes whose room is lent, since each costs a walk over its attempts.
func (p *pass) mayReserve() bool {
	return p.keptNodes < p.maxReserved() && p.lentNodes < len(p.nodes)+maxSkips
}

// reserve renews a task's reservation, and takes the room that is kept for it out of this pass.
func (p *pass) reserve(c *candidate) {
	if c.reserved || !p.mayReserve() {
		return
	}
	r := p.reservations[c.Job]
	if r == nil {
		r = &reservation{}
		p.reservations[c.Job] = r
	}
	r.nodes = slices.DeleteFunc(r.nodes, func(reserved reservedNode) bool {
		node := p.node(reserved.nodeID)
		return node == nil || !c.suits(node.Node)
	})
	p.widen(c, r)
	c.reserved, r.usedAt = true, p.Now
	for i := range r.nodes {
		reserved := &r.nodes[i]
		node := p.node(reserved.nodeID)
		if node.reserved || !p.mayReserve() {
			continue
		}
		reserved.lent = p.blockedByOlder(c, node, min(reserved.since, p.Now-lendAfter))
		if reserved.lent {
			p.lentNodes++
		} else {
			node.reserved, node.free = true, node.free.Plus(c.onNode, -1)
			p.keptNodes++
		}
	}
}

// widen reserves a first node, and one more each minute. The tasks on all of those may run for ever. So at the
// limit, the last one is swapped for the next node each minute, until it finds one with no older task in the way.
func (p *pass) widen(c *candidate, r *reservation) {
	n := len(r.nodes)
	if n > 0 && p.Now-r.nodes[n-1].since <= widenEvery {
		return
	}
	if n <= p.maxReserved() {
		if node := p.nearestToFitting(c, r); node != nil {
			r.nodes = append(r.nodes, reservedNode{nodeID: node.Info.Id, since: p.Now})
		}
		return
	}
	last := &r.nodes[n-1]
	if !last.lent {
		return
	}
	at := slices.IndexFunc(p.nodes, func(node openNode) bool { return node.Info.Id == last.nodeID })
	for step := range p.nodes {
		if node := &p.nodes[(at+step)%len(p.nodes)]; r.mayAdd(c, node) {
			*last = reservedNode{nodeID: node.Info.Id, since: p.Now}
			return
		}
	}
}

func (r *reservation) mayAdd(c *candidate, node *openNode) bool {
	has := slices.ContainsFunc(r.nodes, func(reserved reservedNode) bool { return reserved.nodeID == node.Info.Id })
	return !has && !node.reserved && c.suits(node.Node)
}

func (p *pass) node(nodeID string) *openNode {
	i, found := slices.BinarySearchFunc(p.nodes, nodeID, func(node openNode, id string) int { return strings.Compare(node.Info.Id, id) })
	if !found {
		return nil
	}
	return &p.nodes[i]
}

func (p *pass) nearestToFitting(c *candidate, r *reservation) (nearest *openNode) {
	least := math.Inf(1)
	for i := range p.nodes {
		node := &p.nodes[i]
		if !r.mayAdd(c, node) {
			continue
		}
		if missing := c.onNode.Plus(node.free, -1).Share(c.onNode); missing < least {
			nearest, least = node, missing
		}
	}
	return nearest
}

// blockedByOlder reports whether the attempts placed before a time leave too little for a task, by themselves.
func (p *pass) blockedByOlder(c *candidate, node *openNode, before int64) bool {
	var taken resource.Amount
	for key := range p.View.LiveOnNode(node.Info.Id) {
		if attempt := p.View.Attempt(key); attempt.Stop == nil && (attempt.PlacedAt <= before || p.waitsForRoom(key)) {
			taken = taken.Plus(p.View.Takes(key.TaskKey), 1)
		}
	}
	return !c.onNode.Fits(node.Capacity.Plus(taken, -1))
}

// waitsForRoom reports whether an attempt is a master with an open ask. It counts as older than any task that waits,
// since it would never end if the room that it asks for were kept until it did.
func (p *pass) waitsForRoom(key fsm.AttemptKey) bool {
	return key.Stage == fsm.MasterStage && len(p.View.Job(key.Job).Status.Master.GetAsks()) > 0
}
