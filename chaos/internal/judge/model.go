package judge

import (
	"cmp"

	"github.com/anishathalye/porcupine"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

const notFound = api.Error_NOT_FOUND

// outcomes is a set of the states in which a job can end.
type outcomes uint8

const (
	succeeded outcomes = 1 << api.Job_SUCCEEDED
	failed    outcomes = 1 << api.Job_FAILED
	killed    outcomes = 1 << api.Job_KILLED
)

// jobState is what the calls so far prove about one job. A job also moves on by itself, unseen, so this is
// the least that it has come to, and an answer may show it further on.
type jobState struct {
	exists   bool
	queue    string
	priority api.Priority
	held     bool
	// maybeHeld says that held may be wrong, until the next answer shows it.
	maybeHeld bool
	// free says that the job has been free to start since it was last seen waiting.
	free                    bool
	started, decided, ended bool
	possible                outcomes
}

// jobModel is the sequential specification of one job. A call in doubt is a step that always succeeds and
// takes effect if it can; to have had no effect, it is ordered last.
func jobModel(plan history.Plan) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return jobState{} },
		Step: func(state, call, _ any) (bool, any) {
			s, op := state.(jobState), call.(*history.Op)
			legal := s.step(plan, op)
			if !legal && op.Outcome == history.Unknown {
				return true, state
			}
			return legal, s
		},
	}
}

func (s *jobState) step(plan history.Plan, op *history.Op) bool {
	if op.Kind == history.Submit {
		return s.submit(plan, op)
	}
	if op.Outcome == history.Refused {
		return s.refusal(plan, op)
	}
	if !s.exists {
		return false
	}
	switch op.Kind {
	case history.Read:
		return op.Seen != nil && s.see(plan, op.Seen)
	case history.Update:
		s.queue, s.priority = cmp.Or(op.Change.Queue, s.queue), cmp.Or(op.Change.Priority, s.priority)
		if op.Change.Held != nil {
			s.held, s.maybeHeld, s.free = *op.Change.Held, false, s.free || !*op.Change.Held
		}
		// A job that can be retried can also be moved.
		onlyMoves := op.Change.Queue != "" && op.Change.Priority == 0 && op.Change.Held == nil
		return !s.ended || onlyMoves && s.end(failed|killed)
	case history.Kill:
		return s.kill(op)
	case history.Retry:
		// A job's end lifts its hold, but a workflow need not have ended.
		maybeHeld := len(plan.Steps) > 0 && !s.decided && (s.held || s.maybeHeld)
		legal := s.end(failed | killed)
		s.reopen(plan, false)
		s.maybeHeld = maybeHeld
		return legal
	}
	return false
}

func (s *jobState) submit(plan history.Plan, op *history.Op) bool {
	if op.Outcome == history.Refused {
		// A known key or ID is answered before the queue is looked at, but after the files have been sent.
		return !s.exists || op.Reason == api.Error_FILE_MISSING || plan.Ships && op.Reason == api.Error_LIMIT_REACHED
	}
	if s.exists || op.Duplicate && op.Outcome == history.OK {
		return s.exists && op.Duplicate
	}
	*s = jobState{exists: true, queue: plan.Queue, priority: plan.Priority}
	s.reopen(plan, plan.Held)
	return true
}

func (s *jobState) reopen(plan history.Plan, held bool) {
	s.held, s.free, s.started, s.decided, s.ended, s.possible = held, !held, false, false, false, succeeded|failed
	if plan.After != "" {
		s.possible |= killed // if its dependency can no longer be met
	}
}

func (s *jobState) refusal(plan history.Plan, op *history.Op) bool {
	switch {
	case op.Reason == notFound || op.Reason == api.Error_EXPIRED:
		return !s.exists
	case op.Reason == api.Error_WRONG_STATE && op.Kind == history.Update:
		return s.exists && s.end(succeeded|failed|killed)
	case op.Reason == api.Error_WRONG_STATE && op.Kind == history.Kill:
		return s.exists && s.decide(plan, api.Job_SUCCEEDED)
	case op.Reason == api.Error_WRONG_STATE && op.Kind == history.Retry:
		return s.exists && (!s.ended || s.possible&succeeded != 0)
	}
	return true
}

func (s *jobState) kill(op *history.Op) bool {
	if !s.decided {
		s.decided, s.possible = true, s.possible|killed
	}
	switch {
	case op.Outcome == history.Unknown:
		return true
	case op.Seen.State.Ended():
		return s.end(1 << op.Seen.State)
	}
	// It may have been failing already, but had it been about to succeed, the kill would have been refused.
	s.possible &^= succeeded
	return !s.ended && s.possible != 0
}

// narrow keeps those of some outcomes that the job can have reached.
func (s *jobState) narrow(to outcomes) bool {
	if !s.started && !s.free {
		to &= killed
	}
	s.decided, s.possible = true, s.possible&to
	return s.possible != 0
}

func (s *jobState) end(as outcomes) bool {
	s.ended = true
	return s.narrow(as)
}

func (s *jobState) decide(plan history.Plan, outcome api.Job_State) bool {
	legal := s.narrow(1 << outcome)
	if outcome == api.Job_SUCCEEDED && plan.Answer != "" {
		s.possible |= failed // if its output cannot be committed
	}
	return legal
}

func (s *jobState) see(plan history.Plan, seen *history.JobView) bool {
	if s.maybeHeld {
		s.held, s.maybeHeld = seen.Held, false
	}
	switch {
	case seen.Queue != s.queue || seen.Priority != s.priority:
		return false
	case seen.State.Ended():
		return s.end(1 << seen.State)
	case s.ended || seen.Held != s.held:
		return false
	case seen.State == api.Job_RUNNING && (s.started || s.free):
		s.started = true
	case seen.State == api.Job_PREP && !s.started:
		s.free = !s.held
	default:
		return false
	}
	if !seen.Ending.Ended() {
		return !s.decided
	}
	return s.decide(plan, seen.Ending)
}
