package fsm

import (
	"cmp"
	"fmt"
	"iter"
	"math"

	"github.com/cespare/xxhash/v2"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

// Shape is all that decides whether a task of a queue's user can be placed. If one task
// of a shape cannot, then none can, so a scheduler need not look at the rest.
type Shape struct {
	Queue, User      string
	MilliCPU, Memory int64
	// Other is a hash of the GPUs, counts, constraints and abilities, and of whether it is a master, or 0 for none.
	Other uint64
	// Started jobs are not held back by limits on running jobs.
	Started bool
}

// Waiting is a job that has tasks to place.
type Waiting struct {
	Shape
	Job      uint64
	Priority api.Priority
}

// waitingKey is a Waiting as the indexes hold it, with a shape that many share.
type waitingKey struct {
	shape    *Shape
	job      uint64
	priority api.Priority
}

func (w Waiting) key() waitingKey { return waitingKey{&w.Shape, w.Job, w.Priority} }

func (p waitingKey) waiting(found bool) (Waiting, bool) {
	if !found {
		return Waiting{}, false
	}
	return Waiting{*p.shape, p.job, p.priority}, true
}

// Before orders one user's jobs by priority, then age.
func (w Waiting) Before(other Waiting) bool {
	return compareRank(waitingKey{nil, w.Job, w.Priority}, waitingKey{nil, other.Job, other.Priority}) < 0
}

func compareRank(a, b waitingKey) int {
	if a.priority != b.priority {
		return cmp.Compare(b.priority, a.priority)
	}
	return cmp.Compare(a.job, b.job)
}

func compareOwner(a, b *Shape) int {
	if a == b {
		return 0
	}
	return compareNames(names{a.Queue, a.User}, names{b.Queue, b.User})
}

func compareByRank(a, b waitingKey) int {
	if c := compareOwner(a.shape, b.shape); c != 0 {
		return c
	}
	return compareRank(a, b)
}

func compareByShape(x, y waitingKey) int {
	a, b := x.shape, y.shape
	if a == b {
		return compareRank(x, y)
	}
	if c := compareOwner(a, b); c != 0 {
		return c
	}
	if a.Started != b.Started {
		if a.Started {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Other, b.Other), cmp.Compare(a.MilliCPU, b.MilliCPU), cmp.Compare(a.Memory, b.Memory), compareRank(x, y))
}

func seekWaiting(index set[waitingKey], from Waiting) (Waiting, bool) {
	found, ok := index.seek(from.key())
	return found.waiting(ok)
}

// WaitingOf returns a job's place in line, if it has tasks to place.
func WaitingOf(job *statepb.Job) (Waiting, bool) {
	stage, tasks := Runnable(job)
	if tasks <= 0 {
		return Waiting{}, false
	}
	return Waiting{ShapeOf(job, stage), job.Profile.Seq, job.Status.Priority}, true
}

// ShapeOf returns the shape of a stage's tasks.
func ShapeOf(job *statepb.Job, stage int32) Shape {
	need := Need(job, stage)
	shape := Shape{Queue: job.Status.Queue, User: job.Profile.User, MilliCPU: need.MilliCPU, Memory: need.Memory, Started: job.Status.State != api.Job_PREP}
	if constraints := Constraints(job, stage); need.GPUs > 0 || len(need.Counts) > 0 || len(constraints) > 0 || Properties(job, stage).Master {
		h := xxhash.New()
		fmt.Fprint(h, need.GPUs, need.Counts, Properties(job, stage).Master)
		for _, c := range constraints {
			fmt.Fprintf(h, "%q%d,%d", c.Label, c.Operator, len(c.Values))
			hashTexts(h, c.Values...)
		}
		shape.Other = h.Sum64()
	}
	for _, name := range job.Profile.Plan[stage].Needs {
		shape.Other ^= xxhash.Sum64String(name)
	}
	return shape
}

func frontOfLine(queue, user string) Waiting {
	return Waiting{Shape: LeastShape(queue, user), Priority: math.MaxInt32}
}

// WaitingUsers yields the first job of each user who has tasks to place, by queue and user.
func (v *View) WaitingUsers() iter.Seq[Waiting] {
	return func(yield func(Waiting) bool) {
		w, ok := seekWaiting(v.waitingByRank, frontOfLine("", ""))
		for ok && yield(w) {
			nextUser := w.User + "\x00" // the least name that sorts after this one
			w, ok = seekWaiting(v.waitingByRank, frontOfLine(w.Queue, nextUser))
		}
	}
}

// NextInLine returns the same user's next job in the same queue, by priority and age.
func (v *View) NextInLine(w Waiting) (Waiting, bool) {
	w.Job++
	next, ok := seekWaiting(v.waitingByRank, w)
	return next, ok && compareOwner(&next.Shape, &w.Shape) == 0
}

// NextOfShape is NextInLine among the jobs of one shape. It starts after a place in line, which may be of another shape.
func (v *View) NextOfShape(shape Shape, after Waiting) (Waiting, bool) {
	next, ok := seekWaiting(v.waitingByShape, Waiting{shape, after.Job + 1, after.Priority})
	return next, ok && next.Shape == shape
}

// FirstOfShape returns the first in line of a shape.
func (v *View) FirstOfShape(shape Shape) (Waiting, bool) {
	return v.NextOfShape(shape, Waiting{Priority: math.MaxInt32})
}

// LeastShape sorts before every shape of a user in a queue.
func LeastShape(queue, user string) Shape { return Shape{Queue: queue, User: user, Started: true} }

// Shapes calls visit with the first job of each shape that a user has waiting in a queue, from one shape on, smallest
// first. Visit returns whether to go on to the shapes that differ only by more memory, and whether to go on at all.
func (v *View) Shapes(start Shape, visit func(Waiting) (larger, more bool)) {
	for from := (Waiting{Shape: start, Priority: math.MaxInt32}); ; {
		w, ok := seekWaiting(v.waitingByShape, from)
		if !ok || compareOwner(&w.Shape, &from.Shape) != 0 {
			return
		}
		larger, more := visit(w)
		if !more {
			return
		}
		from = Waiting{Shape: w.Shape, Priority: math.MinInt32}
		if !larger {
			from.Memory = math.MaxInt64
		}
	}
}

// NextReady returns the first index, from a key on, of a stage's tasks that wait to be tried again.
func (v *View) NextReady(from TaskKey) (int64, bool) {
	key, ok := v.ready.seek(from)
	return key.Index, ok && key.Job == from.Job && key.Stage == from.Stage
}
