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
	slot     *slot
	need     resource.Amount
	placedAt int64
	taken    bool
}

// worth puts masters last, since all of an application's work goes with its master.
func (v *victim) worth() int {
	if fsm.IsApplication(v.job) && v.key.Stage == fsm.MasterStage {
		return 1
	}
	return 0
}

// owedBy returns the lowest queue, from a task's own up, whose guarantee has room for it.
func (p *pass) owedBy(queue *fsm.Queue, need resource.Amount) *fsm.Queue {
	for q := queue; q != nil; q = q.Parent {
		if p.guaranteeMet(q, p.account(q.Name, "").Used.Plus(need, 1)) <= 1 {
			return q
		}
	}
	return nil
}

func (p *pass) noteUnserved(c *candidate) {
	if !c.owed && p.owedBy(c.queue, c.need) != nil && p.couldEverStart(c.Waiting) {
		c.owed, p.owed = true, append(p.owed, c)
	}
}

// beingCleared keeps the room that preemption has freed so far from going back to those it was taken from.
func (p *pass) beingCleared(s *slot, c *candidate) bool {
	return len(p.owed) > 0 && p.clearing[s.Info.Id] != 0 && !c.need.IsZero() && p.owedBy(c.queue, c.need) == nil
}

// preempt stops the youngest attempts of queues that are over their guarantee, for queues that are under theirs.
// It comes after the placements, and treats as free whatever is being stopped already.
func (p *pass) preempt() {
	lends := func(q *fsm.Queue) bool { return q.Preemptible && p.View.QueueUse(q.Name, "").RunningJobs > 0 }
	if len(p.owed) == 0 || p.Now-p.preemptedAt < preemptEvery || !slices.ContainsFunc(p.View.Queues().Ordered, lends) {
		return
	}
	p.preemptedAt, p.holding = p.Now, nil
	victims := p.gatherVictims()
	for _, first := range p.owed {
		p.guard(first.Job, func() {
			tasks := 0
			for w, more := first.Waiting, true; more; w, more = p.View.NextOfShape(w.Shape, w) {
				for c := p.candidate(w); c.left > 0; c.left-- {
					if tasks++; tasks > maxPreemptions || len(p.proposal.Preemptions) >= maxPreemptions || !p.makeRoom(c, victims) {
						return
					}
				}
			}
		}, func() {})
	}
}

func (p *pass) gatherVictims() (victims []*victim) {
	for i := range p.slots {
		p.slots[i].free = p.slots[i].Free()
	}
	for _, placement := range p.proposal.Placements {
		s := p.slot(placement.NodeId)
		s.free = s.free.Plus(p.candidates[placement.Job].onNode, -1)
	}
	for key := range p.View.Live() {
		job, attempt := p.View.Job(key.Job), p.View.Attempt(key)
		v := &victim{key: key, job: job, queue: p.View.Queues().Get(job.Status.Queue), slot: p.slot(attempt.NodeId), need: p.View.Takes(key.TaskKey), placedAt: attempt.PlacedAt}
		if v.slot != nil && attempt.Stop != nil {
			p.take(v, +1)
		} else if v.slot != nil && p.View.MayPreempt(key) {
			victims = append(victims, v)
		}
	}
	slices.Reverse(victims)
	slices.SortStableFunc(victims, func(a, b *victim) int {
		return cmp.Or(cmp.Compare(a.worth(), b.worth()), cmp.Compare(b.placedAt, a.placedAt))
	})
	return victims
}

// take counts a victim's resources as free or, with a negative sign, undoes that.
func (p *pass) take(v *victim, sign int64) {
	v.taken = sign > 0
	v.slot.free = v.slot.free.Plus(p.View.Queues().OnNode(v.need), sign)
	p.charge(v.queue, v.job.Profile.User, fsm.QueueUse{Used: v.need}, -sign)
}

// spare reports whether a victim can go for a queue, with no queue of its own falling below its guarantee.
func (p *pass) spare(v *victim, owed *fsm.Queue) bool {
	if v.taken || v.queue.Under(owed) {
		return false
	}
	for q := v.queue; !owed.Under(q); q = q.Parent {
		if p.guaranteeMet(q, p.account(q.Name, "").Used.Plus(v.need, -1)) < 1 {
			return false
		}
	}
	return true
}

// makeRoom plans one task, preempting as few attempts as it can, or nothing if that would not be enough.
func (p *pass) makeRoom(c *candidate, victims []*victim) bool {
	owed := p.owedBy(c.queue, c.need)
	if owed == nil {
		return false
	}
	var chosen []*victim
	takeOne := func(helps func(*victim) bool) bool {
		i := slices.IndexFunc(victims, func(v *victim) bool { return helps(v) && p.spare(v, owed) })
		if i >= 0 {
			p.take(victims[i], +1)
			chosen = append(chosen, victims[i])
		}
		return i >= 0
	}
	undoTo := func(n int) {
		for _, v := range chosen[n:] {
			p.take(v, -1)
		}
		chosen = chosen[:n]
	}

	// First a maximum or a count that others have used up.
	for {
		block := p.blocks(c)
		if block.Kind == "" {
			break
		}
		if block.Resource == "" || block.User != "" || block.Kind == fsm.LimitMasters || !takeOne(func(v *victim) bool { return v.queue.Under(block.Queue) && v.need.Get(block.Resource) > 0 }) {
			undoTo(0)
			return false
		}
	}
	target := p.roomSoon(c)
	tried := map[*slot]bool{}
	for i, before := 0, len(chosen); target == nil && i < len(victims); i++ {
		s := victims[i].slot
		if victims[i].taken || tried[s] || !c.suits(s.Node) {
			continue
		}
		tried[s] = true
		for !c.onNode.Fits(s.free) && takeOne(func(v *victim) bool { return v.slot == s && v.need.Get(c.onNode.Short(s.free)) > 0 }) {
		}
		if c.onNode.Fits(s.free) {
			target = s
		} else {
			undoTo(before)
		}
	}
	if target == nil {
		undoTo(0)
		return false
	}
	for _, v := range chosen {
		p.proposal.Preemptions = append(p.proposal.Preemptions, &statepb.Preemption{AttemptId: fsm.AttemptID(v.job, v.key), ForQueue: owed.Name})
		p.clearing[v.slot.Info.Id] = p.Now + clearingTime
	}
	p.occupy(c, target)
	return true
}

func (p *pass) roomSoon(c *candidate) *slot {
	for i := range p.slots {
		if s := &p.slots[i]; c.onNode.Fits(s.free) && c.suits(s.Node) {
			return s
		}
	}
	return nil
}
