// Package scheduler decides where tasks run, and says why a job waits.
//
// It is pure: a pass reads one view of the state and returns a proposal, which
// the state machine checks again. What a Scheduler remembers between passes may be
// lost at any time, at the price of reservations starting over.
//
// [Scheduler.Pass] shows the order: overdue large tasks (starvation.go), then all others by fair share
// (fairness.go, line.go), then preemption (preempt.go), then second attempts for stragglers.
package scheduler

import (
	"fmt"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// maxPlacements keeps a proposal well within one log entry.
	maxPlacements = 4096
	// maxShapes and maxSkips bound what a pass looks at behind one user's blocked job.
	maxShapes = 128
	maxSkips  = 64
)

// Input is all that a pass reads.
type Input struct {
	View *fsm.View
	// Now is on the replicated clock.
	Now int64
	// Connected reports whether the leader has a stream from a node.
	Connected func(nodeID string) bool
	// Disconnections must grow whenever a node loses its stream.
	Disconnections uint64
	// Overgrown says, by user, why their records may grow no further. They start only the tasks that end a job.
	Overgrown map[string]string
	// Host, if set, returns what gossip knows of a node's host. It only chooses among the nodes that have room.
	Host func(nodeID string) (Host, bool)
	// Stragglers get a second attempt if there is room left.
	Stragglers []fsm.TaskKey
}

func (in *Input) mayGrow(job *statepb.Job) bool {
	return in.Overgrown[job.Profile.User] == "" || fsm.Ending(job)
}

// Scheduler makes passes, one at a time.
type Scheduler struct {
	// nextNode carries the rotation over nodes from one pass to the next.
	nextNode     int
	nodeCache    nodeCache
	reservations map[uint64]*reservation
	starvation   starvation
	preemptedAt  int64
	// clearing holds, until a time, the nodes on which tasks were preempted.
	clearing map[string]int64
	// resumeAt says where to go on among the shapes of a user who has more than a pass looks at.
	resumeAt map[owner]fsm.Shape
	// unaccounted is by node ID.
	unaccounted map[string]unaccounted
}

// New returns a scheduler with no memory of earlier passes.
func New() *Scheduler {
	return &Scheduler{reservations: map[uint64]*reservation{}, clearing: map[string]int64{}, resumeAt: map[owner]fsm.Shape{}}
}

// Pass makes one pass. It returns nil if there is nothing to do.
func (s *Scheduler) Pass(in Input) *statepb.Schedule {
	p := newPass(s, in)
	root := p.gatherContenders()
	if len(root.children) == 0 && len(in.Stragglers) == 0 {
		s.starvation = starvation{}
		clear(s.resumeAt)
		return nil
	}
	p.nodes, p.mostFree = s.nodeCache.gather(in)
	p.serveOverdue()
	p.scoreAll(root)
	for len(root.children) > 0 && len(p.proposal.Placements) < maxPlacements {
		user := root.next()
		if !p.recovering(user.line.head.Job, func() { p.serve(user.line) }) {
			user.line.advance()
		}
		p.rescore(user)
	}
	p.preempt()
	p.speculate()
	s.forget(in.Now)
	if len(p.proposal.Placements)+len(p.proposal.Preemptions)+len(p.proposal.SetAside) == 0 {
		return nil
	}
	return p.proposal
}

// serve gives the head of a user's line one task, or moves the line on.
func (p *pass) serve(l *line) {
	c := p.candidate(l.head)
	switch outcome := p.placeOne(c); outcome {
	case exhausted:
		l.advance()
	case skipped:
		l.skips++
		if l.skips > maxSkips {
			l.advance()
		}
	case noRoom, limited:
		if outcome == noRoom && !l.reserved {
			l.reserved = true
			p.reserve(c)
		}
		p.noteUnserved(c)
		l.dropShape(p.resumeAt, p.mayStart)
	}
}

// recovering keeps a panic over one job from stopping all others. It has that job set aside, and returns false.
func (p *pass) recovering(job uint64, work func()) (ok bool) {
	defer func() {
		if cause := recover(); cause != nil {
			p.proposal.SetAside = append(p.proposal.SetAside, &statepb.SetAside{Job: job, Reason: fmt.Sprintf("%.200q", fmt.Sprint(cause))})
		}
	}()
	work()
	return true
}

func (s *Scheduler) forget(now int64) {
	for job, r := range s.reservations {
		if now-r.usedAt > reservationMemory {
			delete(s.reservations, job)
		}
	}
	for node, until := range s.clearing {
		if now > until {
			delete(s.clearing, node)
		}
	}
}
