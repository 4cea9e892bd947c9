package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
)

// A large task's turn may never come: small ones that are older, or whose queue stays below its share, take
// each gap as it opens. So a task that smaller ones have overtaken for a while goes first, unless its queue
// already runs one as large. That bends fairness by at most one task for each queue and size.
const (
	// overdueAfter is long enough that fair share alone serves most large tasks.
	overdueAfter = 10_000
	// surveyEvery spaces the walks over every user's shapes.
	surveyEvery = 1_000
	// maxOverdue bounds a queue's overdue tasks. All but the last wait for older tasks to end.
	maxOverdue = 4
)

type starvation struct {
	surveyedAt int64
	// placed holds some of the sizes placed since the last survey.
	placed []resource.Amount
	// overtakenSince holds the shapes that smaller tasks have overtaken, and when that began.
	overtakenSince map[fsm.Shape]int64
	overdue        []overdue
}

type overdue struct {
	fsm.Shape
	// waitsForOlder says that tasks from before it was first overtaken are in its way, so that keeping room under its limits would gain it nothing.
	waitsForOlder bool
}

func (s *starvation) notePlaced(c *candidate) {
	delete(s.overtakenSince, c.Shape)
	if len(s.placed) < 16 && !c.need.IsZero() && !slices.ContainsFunc(s.placed, c.need.Equal) {
		s.placed = append(s.placed, c.need)
	}
}

// serveOverdue places the overdue tasks ahead of fair share, or keeps room for them.
func (p *pass) serveOverdue() {
	s := &p.starvation
	if p.Now-s.surveyedAt >= surveyEvery {
		p.survey()
	}
	for _, due := range s.overdue {
		w, waiting := p.View.FirstOfShape(due.Shape)
		if _, overtaken := s.overtakenSince[due.Shape]; !waiting || !overtaken {
			continue
		}
		if !p.recovering(w.Job, func() { p.placeOverdue(p.candidate(w), due) }) {
			delete(s.overtakenSince, due.Shape)
		}
	}
}

func (p *pass) placeOverdue(c *candidate, due overdue) {
	outcome := p.placeOne(c)
	if outcome == noRoom {
		p.reserve(c)
	}
	if (outcome == noRoom || outcome == limited) && !due.waitsForOlder {
		p.keepUnderLimits(c)
	}
}

// keepUnderLimits keeps smaller tasks from using up the maximums and counts that an overdue task needs.
func (p *pass) keepUnderLimits(c *candidate) {
	if kind := p.blocks(c).Kind; kind != fsm.LimitQueueRunningJobs && kind != fsm.LimitUserRunningJobs && kind != fsm.LimitMasters {
		p.keptUnderLimits = append(p.keptUnderLimits, c)
	}
}

func (p *pass) survey() {
	s := &p.starvation
	overtaken := map[fsm.Shape]int64{}
	for head := range p.View.WaitingUsers() {
		for _, w := range p.firstOfEachShape(head) {
			if since, known := s.overtakenSince[w.Shape]; known {
				overtaken[w.Shape] = since
			} else if p.overtakenBySmaller(w) {
				overtaken[w.Shape] = p.Now
			}
		}
	}
	*s = starvation{surveyedAt: p.Now, overtakenSince: overtaken}

	var running map[fsm.Shape]resource.Amount
	taken := map[string]int{}
	for _, shape := range slices.SortedFunc(maps.Keys(overtaken), p.compareOverdue) {
		if p.Now-overtaken[shape] < overdueAfter {
			break
		}
		if running == nil {
			running = p.largestRunning()
		}
		// One at a time for a queue, since the first may well make the next one's size served.
		if w, _ := p.View.FirstOfShape(shape); taken[shape.Queue] < maxOverdue && !p.needOf(w).Fits(running[sizeClass(shape)]) && p.couldEverStart(w) {
			due := overdue{shape, p.waitsForOlder(p.candidate(w), overtaken[shape])}
			s.overdue = append(s.overdue, due)
			taken[shape.Queue]++
			if !due.waitsForOlder {
				taken[shape.Queue] = maxOverdue
			}
		}
	}
}

// firstOfEachShape returns the first job of each of a user's shapes, less those that the same user's higher priorities
// are meant to overtake. A job that could never start overtakes nothing.
func (p *pass) firstOfEachShape(head fsm.Waiting) []fsm.Waiting {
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
	older := func(queue, user string) (use fsm.QueueUse) {
		top := cmp.Or(p.View.Queues().Get(queue), p.View.Queues().Root)
		for key := range p.View.Live() {
			job := p.View.Job(key.Job)
			if (user == "" || user == job.Profile.User) && p.View.Queues().Get(job.Status.Queue).Under(top) && (p.View.Attempt(key).PlacedAt <= before || p.waitsForRoom(key)) {
				use.Used = use.Used.Plus(p.View.Takes(key.TaskKey), 1)
			}
		}
		return use
	}
	return p.View.Blocks(older, c.queue, c.User, c.need, false).Kind != "" ||
		!slices.ContainsFunc(p.nodes, func(node openNode) bool { return c.suits(node.Node) && !p.blockedByOlder(c, &node, before) })
}

func (p *pass) compareOverdue(a, b fsm.Shape) int {
	first, _ := p.View.FirstOfShape(a)
	second, _ := p.View.FirstOfShape(b)
	return cmp.Or(cmp.Compare(p.starvation.overtakenSince[a], p.starvation.overtakenSince[b]), cmp.Compare(first.Job, second.Job))
}

func (p *pass) needOf(w fsm.Waiting) resource.Amount {
	job := p.View.Job(w.Job)
	stage, _ := fsm.Runnable(job)
	return fsm.Need(job, stage)
}

func (p *pass) overtakenBySmaller(w fsm.Waiting) bool {
	if len(p.starvation.placed) == 0 {
		return false
	}
	need := p.needOf(w)
	return slices.ContainsFunc(p.starvation.placed, func(other resource.Amount) bool { return !need.Fits(other) })
}

// couldEverStart reports whether a job would start if nothing else ran. Nothing is kept free for one that would not.
func (p *pass) couldEverStart(w fsm.Waiting) (could bool) {
	p.recovering(w.Job, func() {
		c := p.candidate(w)
		idle := func(string, string) fsm.QueueUse { return fsm.QueueUse{} }
		could = p.mayGrow(c.job) && p.View.Blocks(idle, c.queue, c.User, c.need, true).Kind == "" && slices.ContainsFunc(p.nodes, func(node openNode) bool { return c.suits(node.Node) })
	})
	return could
}

// sizeClass is a shape without its user and size.
func sizeClass(shape fsm.Shape) fsm.Shape { return fsm.Shape{Queue: shape.Queue, Other: shape.Other} }

func (p *pass) largestRunning() map[fsm.Shape]resource.Amount {
	largest := map[fsm.Shape]resource.Amount{}
	var last fsm.TaskKey
	for key := range p.View.Live() {
		if stage := (fsm.TaskKey{Job: key.Job, Stage: key.Stage}); stage != last || fsm.Properties(p.View.Job(key.Job), key.Stage).OnRequest {
			last = stage
			job := p.View.Job(key.Job)
			kind := sizeClass(fsm.ShapeOf(job, key.Stage))
			largest[kind] = largest[kind].Max(p.View.Takes(key.TaskKey))
		}
	}
	return largest
}
