package scheduler

import (
	"math"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// contender is a queue, or a user in a leaf queue, with tasks to place.
type contender struct {
	queue    *fsm.Queue
	parent   *contender
	children []*contender
	// Only a user has a line.
	user string
	line *line

	// met is the lowest part of a guarantee that is in use, here or below; 1 if none is unmet.
	met float64
	// share is the dominant share over the weight.
	share float64
	best  *contender
	head  fsm.Waiting
}

// before is the order of service: unmet guarantees, then dominant-resource fairness, then priority and age.
func (c *contender) before(other *contender) bool {
	if c.met != other.met {
		return c.met < other.met
	}
	if c.share != other.share {
		return c.share < other.share
	}
	return c.head.Before(other.head)
}

// next returns the user whose turn it is.
func (c *contender) next() *contender {
	for c.line == nil {
		c = c.best
	}
	return c
}

func (p *pass) gatherContenders() *contender {
	root := &contender{queue: p.View.Queues().Root}
	contenders := map[*fsm.Queue]*contender{root.queue: root}
	var contenderFor func(*fsm.Queue) *contender
	contenderFor = func(q *fsm.Queue) *contender {
		if contenders[q] == nil {
			parent := contenderFor(q.Parent)
			contenders[q] = &contender{queue: q, parent: parent}
			parent.children = append(parent.children, contenders[q])
		}
		return contenders[q]
	}
	for w := range p.View.WaitingUsers() {
		leaf := contenderFor(p.View.Queues().Get(w.Queue))
		leaf.children = append(leaf.children, &contender{queue: leaf.queue, parent: leaf, user: w.User, line: &line{view: p.View, head: w}})
	}
	return root
}

func (p *pass) scoreAll(c *contender) {
	for _, child := range c.children {
		p.scoreAll(child)
	}
	p.score(c)
}

// rescore brings a user and the queues above up to date, and drops those with nothing more to place.
func (p *pass) rescore(c *contender) {
	for ; c.parent != nil; c = c.parent {
		if c.line != nil && c.line.done || c.line == nil && len(c.children) == 0 {
			c.parent.children = slices.DeleteFunc(c.parent.children, func(sibling *contender) bool { return sibling == c })
		} else {
			p.score(c)
		}
	}
	p.score(c)
}

func (p *pass) score(c *contender) {
	used := p.queueUse(c.queue.Name, c.user).Used
	if c.line != nil {
		c.met, c.share, c.head = 1, used.Share(p.capacity), c.line.head
		return
	}
	c.best = nil
	for _, child := range c.children {
		if c.best == nil || child.before(c.best) {
			c.best = child
		}
	}
	if c.best != nil {
		c.met, c.share, c.head = min(p.guaranteeMet(c.queue, used), c.best.met, 1), used.Share(p.capacity)/c.queue.Weight, c.best.head
	}
}

// guaranteeMet returns the part of a queue's guarantee that some use comes to, or +Inf if it has none.
func (p *pass) guaranteeMet(q *fsm.Queue, used resource.Amount) float64 {
	guarantee := q.Guarantee.Of(p.capacity)
	if guarantee.IsZero() {
		return math.Inf(1)
	}
	return used.Share(guarantee)
}
