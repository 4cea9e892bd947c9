package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// A large task's turn may never come: small ones that are older, or whose queue stays below its share, take
// each gap as it opens. So a task that smaller ones have passed for a while goes first, unless its queue
// already runs one as large. That bends fairness by at most one task for each queue and size.
const (
	overdueAfter = 10_000
	surveyEvery  = 1_000
	// maxOverdue bounds a queue's overdue tasks. All but the last wait for older tasks to end.
	maxOverdue = 4
)

type starvation struct {
	surveyedAt int64
	// placed holds some of the sizes placed since the last survey.
	placed []resource.Amount
	// passedSince holds the shapes that smaller tasks have passed, and when that began.
	passedSince map[fsm.Shape]int64
	overdue     []overdue
}

type overdue struct {
	fsm.Shape
	// lends says that tasks from before it was first passed are in its way, so that keeping room under its limits would gain it nothing.
	lends bool
}

func (s *starvation) notePlaced(c *candidate) {
	delete(s.passedSince, c.Shape)
	if len(s.placed) < 16 && !c.need.IsZero() && !slices.ContainsFunc(s.placed, c.need.Equal) {
		s.placed = append(s.placed, c.need)
	}
}

// serveOverdue begins a pass.
func (p *pass) serveOverdue(root *claim) {
	s := &p.starvation
	if p.Now-s.surveyedAt >= surveyEvery {
		p.survey()
	}
	for _, due := range s.overdue {
		shape := due.Shape
		w, ok := p.View.FirstOfShape(shape)
		if _, passed := s.passedSince[shape]; !ok || !passed {
			continue
		}
		p.guard(w.Job, func() {
			c := p.candidate(w)
			switch p.placeOne(c) {
			case noRoom:
				p.reserve(c)
				fallthrough
			case limited:
				if !due.lends {
					p.holdUnderLimits(c)
				}
			}
		}, func() { delete(s.passedSince, shape) })
	}
	p.scoreAll(root)
}

// holdUnderLimits keeps smaller tasks from using up the maximums and counts that an overdue task needs.
func (p *pass) holdUnderLimits(c *candidate) {
	if kind := p.blocks(c).Kind; kind != fsm.LimitQueueRunningJobs && kind != fsm.LimitUserRunningJobs && kind != fsm.LimitMasters {
		p.holding = append(p.holding, c)
	}
}

func (p *pass) survey() {
	s := &p.starvation
	passed := map[fsm.Shape]int64{}
	for head := range p.View.WaitingUsers() {
		for _, w := range p.frontRank(head) {
			if since, known := s.passedSince[w.Shape]; known {
				passed[w.Shape] = since
			} else if p.passedBySmaller(w) {
				passed[w.Shape] = p.Now
			}
		}
	}
	*s = starvation{surveyedAt: p.Now, passedSince: passed}

	var running map[fsm.Shape]resource.Amount
	taken := map[string]int{}
	for _, shape := range slices.SortedFunc(maps.Keys(passed), p.compareOverdue) {
		if p.Now-passed[shape] < overdueAfter {
			break
		}
		if running == nil {
			running = p.largestRunning()
		}
		// One at a time for a queue, since the first may well make the next one's size served.
		if w, _ := p.View.FirstOfShape(shape); taken[shape.Queue] < maxOverdue && !p.needOf(w).Fits(running[kindOf(shape)]) && p.couldEverStart(w) {
			due := overdue{shape, p.waitsForOlder(p.candidate(w), passed[shape])}
			s.overdue = append(s.overdue, due)
			if taken[shape.Queue]++; !due.lends {
				taken[shape.Queue] = maxOverdue
			}
		}
	}
}

// frontRank returns the first job of each of a user's shapes, less those that the same user's higher priorities
// are meant to pass. A job that could never start passes nothing.
func (p *pass) frontRank(head fsm.Waiting) []fsm.Waiting {
	firsts := []fsm.Waiting{head}
	p.View.Shapes(fsm.LeastShape(head.Queue, head.User), func(w fsm.Waiting) (larger, more bool) {
		if w != head {
			firsts = append(firsts, w)
		}
		return true, len(firsts) < maxShapes
	})
	slices.SortStableFunc(firsts, func(a, b fsm.Waiting) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, w := range firsts {
		if w.Priority == firsts[len(firsts)-1].Priority || p.couldEverStart(w) {
			return slices.DeleteFunc(firsts, func(other fsm.Waiting) bool { return other.Priority < w.Priority })
		}
	}
	return nil
}

// waitsForOlder reports whether the attempts placed up to a time keep a task from starting, by themselves.
func (p *pass) waitsForOlder(c *candidate, before int64) bool {
	older := func(queue, user string) (account fsm.QueueUse) {
		top := cmp.Or(p.View.Queues().Get(queue), p.View.Queues().Root)
		for key := range p.View.Live() {
			job := p.View.Job(key.Job)
			if (user == "" || user == job.Profile.User) && p.View.Queues().Get(job.Status.Queue).Under(top) && (p.View.Attempt(key).PlacedAt <= before || p.waitsForRoom(key)) {
				account.Used = account.Used.Plus(p.View.Takes(key.TaskKey), 1)
			}
		}
		return account
	}
	return p.View.Blocks(older, c.queue, c.User, c.need, false).Kind != "" ||
		!slices.ContainsFunc(p.slots, func(s slot) bool { return c.suits(s.Node) && !p.blockedByOlder(c, &s, before) })
}

func (p *pass) compareOverdue(a, b fsm.Shape) int {
	first, _ := p.View.FirstOfShape(a)
	second, _ := p.View.FirstOfShape(b)
	return cmp.Or(cmp.Compare(p.starvation.passedSince[a], p.starvation.passedSince[b]), cmp.Compare(first.Job, second.Job))
}

func (p *pass) needOf(w fsm.Waiting) resource.Amount {
	job := p.View.Job(w.Job)
	stage, _ := fsm.Runnable(job)
	return fsm.Need(job, stage)
}

func (p *pass) passedBySmaller(w fsm.Waiting) bool {
	if len(p.starvation.placed) == 0 {
		return false
	}
	need := p.needOf(w)
	return slices.ContainsFunc(p.starvation.placed, func(other resource.Amount) bool { return !need.Fits(other) })
}

// couldEverStart reports whether a job would start if nothing else ran. Nothing is kept free for one that would not.
func (p *pass) couldEverStart(w fsm.Waiting) (could bool) {
	p.guard(w.Job, func() {
		c := p.candidate(w)
		idle := func(string, string) fsm.QueueUse { return fsm.QueueUse{} }
		could = p.mayGrow(c.job) && p.View.Blocks(idle, c.queue, c.User, c.need, true).Kind == "" && slices.ContainsFunc(p.slots, func(s slot) bool { return c.suits(s.Node) })
	}, func() {})
	return could
}

// kindOf is a shape without its user and size.
func kindOf(shape fsm.Shape) fsm.Shape { return fsm.Shape{Queue: shape.Queue, Other: shape.Other} }

func (p *pass) largestRunning() map[fsm.Shape]resource.Amount {
	largest := map[fsm.Shape]resource.Amount{}
	var last fsm.TaskKey
	for key := range p.View.Live() {
		if stage := (fsm.TaskKey{Job: key.Job, Stage: key.Stage}); stage != last || fsm.IsApplication(p.View.Job(key.Job)) {
			last = stage
			job := p.View.Job(key.Job)
			kind := kindOf(fsm.ShapeOf(job, key.Stage))
			largest[kind] = largest[kind].Max(p.View.Takes(key.TaskKey))
		}
	}
	return largest
}
