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
	// widenEvery adds a node to a reservation that is not coming good.
	widenEvery = 60_000
	// reservationMemory keeps a reservation through passes that do not get to its job.
	reservationMemory = 30_000
)

type reservation struct {
	holds  []hold
	usedAt int64
}

type hold struct {
	nodeID string
	since  int64
	// lent says that older tasks stood in its way when it was last looked at.
	lent bool
}

// maxReserved leaves most of a cluster to the tasks that fit.
func (p *pass) maxReserved() int { return max(1, len(p.slots)/4) }

// mayHold also bounds the holds that keep nothing yet, since each costs a walk over its node's attempts.
func (p *pass) mayHold() bool {
	return p.keptNodes < p.maxReserved() && p.lentNodes < len(p.slots)+maxSkips
}

func (p *pass) reserve(c *candidate) {
	if c.reserved || !p.mayHold() {
		return
	}
	r := p.reservations[c.Job]
	if r == nil {
		r = &reservation{}
	}
	r.holds = slices.DeleteFunc(r.holds, func(h hold) bool {
		s := p.slot(h.nodeID)
		return s == nil || !c.suits(s.Node)
	})
	p.widen(c, r)
	c.reserved, r.usedAt, p.reservations[c.Job] = true, p.Now, r
	for i := range r.holds {
		h := &r.holds[i]
		s := p.slot(h.nodeID)
		if s.reserved || !p.mayHold() {
			continue
		}
		if h.lent = p.blockedByOlder(c, s, min(h.since, p.Now-lendAfter)); h.lent {
			p.lentNodes++
		} else {
			s.reserved, s.free = true, s.free.Plus(c.onNode, -1)
			p.keptNodes++
		}
	}
}

// widen gives a reservation its first node, and one more each minute. The tasks on those may never end,
// so a last hold goes round the other nodes, for as long as it finds older tasks in its way.
func (p *pass) widen(c *candidate, r *reservation) {
	n := len(r.holds)
	if n > 0 && p.Now-r.holds[n-1].since <= widenEvery {
		return
	}
	if n <= p.maxReserved() {
		if s := p.nearestToFitting(c, r); s != nil {
			r.holds = append(r.holds, hold{nodeID: s.Info.Id, since: p.Now})
		}
	} else if last := &r.holds[n-1]; last.lent {
		at := slices.IndexFunc(p.slots, func(s slot) bool { return s.Info.Id == last.nodeID })
		for step := range p.slots {
			if s := &p.slots[(at+step)%len(p.slots)]; r.mayTake(c, s) {
				*last = hold{nodeID: s.Info.Id, since: p.Now}
				return
			}
		}
	}
}

func (r *reservation) mayTake(c *candidate, s *slot) bool {
	return !s.reserved && c.suits(s.Node) && !slices.ContainsFunc(r.holds, func(h hold) bool { return h.nodeID == s.Info.Id })
}

func (p *pass) slot(nodeID string) *slot {
	i, found := slices.BinarySearchFunc(p.slots, nodeID, func(s slot, id string) int { return strings.Compare(s.Info.Id, id) })
	if !found {
		return nil
	}
	return &p.slots[i]
}

func (p *pass) nearestToFitting(c *candidate, r *reservation) (nearest *slot) {
	least := math.Inf(1)
	for i := range p.slots {
		s := &p.slots[i]
		if !r.mayTake(c, s) {
			continue
		}
		if missing := c.onNode.Plus(s.free, -1).Share(c.onNode); missing < least {
			nearest, least = s, missing
		}
	}
	return nearest
}

// blockedByOlder reports whether the attempts placed before a time leave too little for a task, by themselves.
func (p *pass) blockedByOlder(c *candidate, s *slot, before int64) bool {
	var taken resource.Amount
	for key := range p.View.LiveOnNode(s.Info.Id) {
		if attempt := p.View.Attempt(key); attempt.Stop == nil && (attempt.PlacedAt <= before || p.waitsForRoom(key)) {
			taken = taken.Plus(p.View.Takes(key.TaskKey), 1)
		}
	}
	return !c.onNode.Fits(s.Capacity.Plus(taken, -1))
}

// waitsForRoom reports whether an attempt is a master with an open ask. It counts as older than any task that waits,
// since it would never end if the room that it asks for were kept until it did.
func (p *pass) waitsForRoom(key fsm.AttemptKey) bool {
	return key.Stage == fsm.MasterStage && len(p.View.Job(key.Job).Status.Master.GetAsks()) > 0
}
