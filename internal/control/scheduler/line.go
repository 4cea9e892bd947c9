package scheduler

import (
	"cmp"
	"slices"

	"example.com/jobtracker/fsm"
)

// line walks one user's waiting jobs in a queue, by priority and age. Once a job is blocked, it
// goes on by shape, so that a blocked shape costs one step however many jobs have it.
type line struct {
	view *fsm.View
	head fsm.Waiting
	done bool

	byShape bool
	// others holds the next job of each other shape that may yet be placed.
	others []fsm.Waiting
	steps  int
	skips  int
	// reserved is set once a job in this line has had its chance of a reservation.
	reserved bool
}

func (l *line) close() { l.done = true }

// advance moves past the head job.
func (l *line) advance() {
	if !l.byShape {
		next, ok := l.view.NextInLine(l.head)
		l.head, l.done = next, !ok
	} else {
		if next, ok := l.view.NextOfShape(l.head.Shape, l.head); ok {
			l.others = append(l.others, next)
		}
		l.takeFirst()
	}
	// Jobs that all wait for another node place nothing, and would be walked to the last in every pass.
	l.steps++
	if l.steps > maxPlacements+maxSkips {
		l.close()
	}
}

// dropShape moves past every job of the head's shape. Behind it, a pass looks at the user's first shapes
// and at as many more from where the last pass stopped, so that its cost is bounded and every shape has its turn.
func (l *line) dropShape(resumeAt map[owner]fsm.Shape, mayStart func(fsm.Waiting) bool) {
	if !l.byShape {
		l.byShape = true
		who := owner{l.head.Queue, l.head.User}
		next, more := l.gather(fsm.LeastShape(who.queue, who.user), mayStart)
		if more {
			next, more = l.gather(cmp.Or(resumeAt[who], next), mayStart)
		}
		delete(resumeAt, who)
		if more {
			resumeAt[who] = next
		}
	}
	l.takeFirst()
}

// gather adds up to maxShapes shapes to others, and returns the one that follows them.
func (l *line) gather(from fsm.Shape, mayStart func(fsm.Waiting) bool) (next fsm.Shape, more bool) {
	seen := 0
	l.view.Shapes(from, func(w fsm.Waiting) (bool, bool) {
		seen++
		if seen > maxShapes {
			next, more = w.Shape, true
			return false, false
		}
		larger := mayStart(w)
		if larger && w.Shape != l.head.Shape {
			if behind, ok := l.view.NextOfShape(w.Shape, l.head); ok {
				l.others = append(l.others, behind)
			}
		}
		return larger, true
	})
	return next, more
}

func (l *line) takeFirst() {
	if len(l.others) == 0 {
		l.close()
		return
	}
	first := 0
	for i, w := range l.others {
		if w.Before(l.others[first]) {
			first = i
		}
	}
	l.head = l.others[first]
	l.others = slices.Delete(l.others, first, first+1)
}
