package scheduler

import (
	"cmp"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// preemptEvery spaces the walks over all running attempts.
	preemptEvery = 200
	// clearingTime covers a preempted task's grace and its report.
	clearingTime   = 8_000
	maxPreemptions = 1024
)

// victim is a running attempt that may be stopped.
type victim struct {
	key      fsm.AttemptKey
	job      *statepb.Job
	queue    *fsm.Queue
	node     *openNode
	need     resource.Amount
	placedAt int64
	taken    bool
}

// preemptionOrder puts masters last, since all of an application's work goes with its master.
func (v *victim) preemptionOrder() int {
	if fsm.Properties(v.job, v.key.Stage).Master {
		return 1
	}
	return 0
}

// guaranteeCovering returns the lowest queue, from a task's own up, whose guarantee has room for it.
func (p *pass) guaranteeCovering(queue *fsm.Queue, need resource.Amount) *fsm.Queue {
	for q := queue; q != nil; q = q.Parent {
		if p.guaranteeMet(q, p.queueUse(q.Name, "").Used.Plus(need, 1)) <= 1 {
			return q
		}
	}
	return nil
}

func (p *pass) noteUnserved(c *candidate) {
	if !c.owed && p.guaranteeCovering(c.queue, c.need) != nil && p.couldEverStart(c.Waiting) {
		c.owed, p.owed = true, append(p.owed, c)
	}
}

// beingCleared keeps the room that preemption has freed so far from going back to those it was taken from.
func (p *pass) beingCleared(node *openNode, c *candidate) bool {
	return len(p.owed) > 0 && p.clearing[node.Info.Id] != 0 && !c.need.IsZero() && p.guaranteeCovering(c.queue, c.need) == nil
}

// preempt stops the youngest attempts of queues that are over their guarantee, for queues that are under theirs.
// It comes after the placements, and treats as free whatever is being stopped already.
func (p *pass) preempt() {
	preemptible := func(q *fsm.Queue) bool { return q.Preemptible && p.View.QueueUse(q.Name, "").RunningJobs > 0 }
	if len(p.owed) == 0 || p.Now-p.preemptedAt < preemptEvery || !slices.ContainsFunc(p.View.Queues().Ordered, preemptible) {
		return
	}
	p.preemptedAt, p.keptUnderLimits = p.Now, nil
	victims := p.gatherVictims()
	for _, first := range p.owed {
		p.recovering(first.Job, func() { p.makeRoomForShape(first.Waiting, victims) })
	}
}

// makeRoomForShape goes through the tasks of one shape in their order, until one cannot be given room.
func (p *pass) makeRoomForShape(w fsm.Waiting, victims []*victim) {
	c := p.candidate(w)
	for range maxPreemptions {
		for c.left == 0 {
			next, more := p.View.NextOfShape(w.Shape, c.Waiting)
			if !more {
				return
			}
			c = p.candidate(next)
		}
		if len(p.proposal.Preemptions) >= maxPreemptions || !p.makeRoom(c, victims) {
			return
		}
		c.left--
	}
}

func (p *pass) gatherVictims() (victims []*victim) {
	for i := range p.nodes {
		p.nodes[i].free = p.nodes[i].Free()
	}
	for _, placement := range p.proposal.Placements {
		node := p.node(placement.NodeId)
		node.free = node.free.Plus(p.candidates[placement.Job].onNode, -1)
	}
	for key := range p.View.Live() {
		job, attempt := p.View.Job(key.Job), p.View.Attempt(key)
		v := &victim{key: key, job: job, queue: p.View.Queues().Get(job.Status.Queue), node: p.node(attempt.NodeId), need: p.View.Takes(key.TaskKey), placedAt: attempt.PlacedAt}
		if v.node != nil && attempt.Stop != nil {
			p.take(v, +1)
		} else if v.node != nil && p.View.MayPreempt(key) {
			victims = append(victims, v)
		}
	}
	slices.Reverse(victims)
	slices.SortStableFunc(victims, func(a, b *victim) int {
		return cmp.Or(cmp.Compare(a.preemptionOrder(), b.preemptionOrder()), cmp.Compare(b.placedAt, a.placedAt))
	})
	return victims
}

// take counts a victim's resources as free or, with a negative sign, undoes that.
func (p *pass) take(v *victim, sign int64) {
	v.taken = sign > 0
	v.node.free = v.node.free.Plus(p.View.Queues().OnNode(v.need), sign)
	p.charge(v.queue, v.job.Profile.User, fsm.QueueUse{Used: v.need}, -sign)
}

// mayTake reports whether a victim can go for a queue, with no queue of its own falling below its guarantee.
func (p *pass) mayTake(v *victim, owed *fsm.Queue) bool {
	if v.taken || v.queue.Under(owed) {
		return false
	}
	for q := v.queue; !owed.Under(q); q = q.Parent {
		if p.guaranteeMet(q, p.queueUse(q.Name, "").Used.Plus(v.need, -1)) < 1 {
			return false
		}
	}
	return true
}

// selection is the victims that are chosen for one task. Each counts as stopped from the moment that it is chosen.
type selection struct {
	*pass
	// owed is the queue whose guarantee covers the task.
	owed            *fsm.Queue
	victims, chosen []*victim
}

// makeRoom preempts as few attempts as it can for one task, or none if that would not be enough.
func (p *pass) makeRoom(c *candidate, victims []*victim) bool {
	s := &selection{pass: p, owed: p.guaranteeCovering(c.queue, c.need), victims: victims}
	if s.owed == nil {
		return false
	}
	var target *openNode
	if s.freeLimits(c) {
		target = s.freeNode(c)
	}
	if target == nil {
		s.undoTo(0)
		return false
	}
	for _, v := range s.chosen {
		p.proposal.Preemptions = append(p.proposal.Preemptions, &statepb.Preemption{AttemptId: fsm.AttemptID(v.job, v.key), ForQueue: s.owed.Name})
		p.clearing[v.node.Info.Id] = p.Now + clearingTime
	}
	p.occupy(c, target)
	return true
}

// freeLimits chooses victims until no queue's maximum and no count is in the task's way. Other limits are its user's own.
func (s *selection) freeLimits(c *candidate) bool {
	for block := s.blocks(c); block.Kind != ""; block = s.blocks(c) {
		if block.Kind != fsm.LimitQueueMax && block.Kind != fsm.LimitCount {
			return false
		}
		if !s.choose(func(v *victim) bool { return v.queue.Under(block.Queue) && v.need.Get(block.Resource) > 0 }) {
			return false
		}
	}
	return true
}

// freeNode returns a node that has room for the task, or will have once the chosen victims are gone, or nil.
func (s *selection) freeNode(c *candidate) *openNode {
	for i := range s.nodes {
		if node := &s.nodes[i]; c.onNode.Fits(node.free) && c.suits(node.Node) {
			return node
		}
	}
	tried := map[*openNode]bool{}
	for _, v := range s.victims {
		if v.taken || tried[v.node] || !c.suits(v.node.Node) {
			continue
		}
		tried[v.node] = true
		if s.clear(v.node, c) {
			return v.node
		}
	}
	return nil
}

// clear chooses enough victims on a node for the task, or none.
func (s *selection) clear(node *openNode, c *candidate) bool {
	before := len(s.chosen)
	for !c.onNode.Fits(node.free) {
		short := c.onNode.Short(node.free)
		if !s.choose(func(v *victim) bool { return v.node == node && v.need.Get(short) > 0 }) {
			s.undoTo(before)
			return false
		}
	}
	return true
}

// choose takes the first victim that helps, if there is one.
func (s *selection) choose(helps func(*victim) bool) bool {
	for _, v := range s.victims {
		if helps(v) && s.mayTake(v, s.owed) {
			s.take(v, +1)
			s.chosen = append(s.chosen, v)
			return true
		}
	}
	return false
}

func (s *selection) undoTo(n int) {
	for _, v := range s.chosen[n:] {
		s.take(v, -1)
	}
	s.chosen = s.chosen[:n]
}
