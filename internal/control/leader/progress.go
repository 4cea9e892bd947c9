package leader

import (
	"math"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/wirepb"
)

// masterProgress is what an application's master has said of itself. Other tasks' progress comes through their nodes.
type masterProgress struct {
	key      fsm.AttemptKey
	fraction float64
}

// Progress returns what a live attempt last reported.
func (t *Term) Progress(nodeID string, key fsm.AttemptKey) (fraction float64, status string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if master, known := t.masters[key.Job]; known && master.key == key {
		return master.fraction, ""
	}
	if s := t.sessions[nodeID]; s != nil {
		if all := s.progress.Load(); all != nil {
			return (*all)[key].GetFraction(), (*all)[key].GetStatus()
		}
	}
	return 0, ""
}

// NoteProgress keeps a master's progress until its attempt ends.
func (t *Term) NoteProgress(key fsm.AttemptKey, fraction float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.masters[key.Job] = masterProgress{key, min(max(fraction, 0), 1)}
	t.forgetEndedMaster(key.Job)
}

// forgetEndedMaster needs t.mu held.
func (t *Term) forgetEndedMaster(seq uint64) {
	if master, known := t.masters[seq]; known {
		if attempt := t.Machine.View().Attempt(master.key); attempt == nil || attempt.End != nil {
			delete(t.masters, seq)
		}
	}
}

func (s *session) noteProgress(reports []*wirepb.Progress) {
	view, all := s.term.Machine.View(), map[fsm.AttemptKey]*wirepb.Progress{}
	for _, p := range reports {
		if key, ok := view.FindAttempt(p.AttemptId); ok && !math.IsNaN(p.Fraction) {
			p.Fraction, p.Status = min(max(p.Fraction, 0), 1), units.Cut(p.Status, maxDiagnosticsBytes)
			all[key] = p
		}
	}
	s.progress.Store(&all)
}
