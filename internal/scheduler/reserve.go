package scheduler

import (
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/resource"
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
}

// maxReserved leaves most of a cluster to the tasks that fit.
func (p *pass) maxReserved() int { return max(1, len(p.slots)/4) }

func (p *pass) reserve(c *candidate) {
	r := p.reservations[c.Job]
	if r == nil {
		r = &reservation{}
	}
	if p.reservedNodes >= p.maxReserved() || r.usedAt == p.Now && slices.ContainsFunc(r.holds, p.heldAlready) {
		return
	}
	r.holds = slices.DeleteFunc(r.holds, func(h hold) bool {
		s := p.slot(h.nodeID)
		return s == nil || !c.suits(s.Node)
	})
	if n := len(r.holds); n == 0 || n < p.maxReserved() && p.Now-r.holds[n-1].since > widenEvery {
		if s := p.nearestToFitting(c, r); s != nil {
			r.holds = append(r.holds, hold{s.Info.Id, p.Now})
		}
	}
	r.usedAt, p.reservations[c.Job] = p.Now, r
	for _, h := range r.holds {
		if s := p.slot(h.nodeID); !s.reserved && p.reservedNodes < p.maxReserved() {
			s.reserved = true
			p.reservedNodes++
			if !p.blockedByOlder(c, s, min(h.since, p.Now-lendAfter)) {
				s.free = s.free.Plus(c.onNode, -1)
			}
		}
	}
}

func (p *pass) heldAlready(h hold) bool {
	s := p.slot(h.nodeID)
	return s != nil && s.reserved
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
		if s.reserved || !c.suits(s.Node) || slices.ContainsFunc(r.holds, func(h hold) bool { return h.nodeID == s.Info.Id }) {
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
		if attempt := p.View.Attempt(key); attempt.PlacedAt <= before && attempt.Stop == nil {
			taken = taken.Plus(fsm.Need(p.View.Job(key.Job), key.Stage), 1)
		}
	}
	return !c.onNode.Fits(s.Capacity.Plus(taken, -1))
}
