package attempts

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node"
)

const (
	maxEndsPerMessage = 256
	maxStatusBytes    = 256
)

// Stream is what the node has to say on one session with the leader. The Table's lock guards it.
type Stream struct {
	// Wake says that NextMessage has something.
	Wake chan struct{}
	// listed are the attempts in its Hello, until that is answered.
	listed              []string
	answered            bool
	reports             []*statepb.AttemptEnd
	progressed, leaving bool
}

// OpenStream replaces any earlier stream, and returns the new one's first message.
func (t *Table) OpenStream() (*Stream, *wirepb.Hello) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stream = &Stream{Wake: make(chan struct{}, 1)}
	keptJobs := slices.AppendSeq(t.Preparer.YARN.Jobs(), maps.Keys(t.kept))
	for id, a := range t.attempts {
		if !a.writtenOff {
			t.stream.listed = append(t.stream.listed, id)
			if a.record.KeepsOutput {
				keptJobs = append(keptJobs, a.jobID)
			}
		}
	}
	slices.Sort(keptJobs)
	hello := &wirepb.Hello{Node: proto.CloneOf(t.Node), AttemptIds: t.stream.listed, KeptJobIds: slices.Compact(keptJobs), PipedJobIds: t.pipedJobs()}
	hello.Node.Enforcement = t.enforcement
	return t.stream, hello
}

// CloseStream leaves the reports that were not acknowledged to the next stream.
func (t *Table) CloseStream(s *Stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stream == s {
		t.stream = nil
	}
}

// writeOffAllBut takes the answer to a Hello, and queues the reports that the leader still wants.
func (t *Table) writeOffAllBut(s *Stream, keep []string) {
	unwanted := map[string]bool{}
	for _, id := range s.listed {
		unwanted[id] = true
	}
	for _, id := range keep {
		delete(unwanted, id)
	}
	s.answered, s.listed, s.reports = true, nil, nil
	for id, a := range t.attempts {
		switch {
		case unwanted[id] && a.phase == ended:
			t.retire(a)
		case unwanted[id]:
			t.Log.Info("killing an attempt that the leader has written off", "attempt", id)
			a.writtenOff = true
			t.dying++
			t.stop(id, 0)
		case a.phase == ended:
			s.report(a.end, 0)
		}
	}
}

// report queues an end, which may wait so long for the next message. With no stream, or before
// its answer, the end is left for writeOffAllBut to find.
func (s *Stream) report(end *statepb.AttemptEnd, wait time.Duration) {
	if s == nil || !s.answered {
		return
	}
	s.reports = append(s.reports, end)
	if wait == 0 {
		loop.Wake(s.Wake)
	} else if len(s.reports) == 1 {
		time.AfterFunc(wait, func() { loop.Wake(s.Wake) })
	}
}

// SetProgress takes a running attempt's word for the next heartbeat.
func (t *Table) SetProgress(progress *wirepb.Progress) {
	progress.Fraction, progress.Status = min(max(progress.Fraction, 0), 1), node.Cut(progress.Status, maxStatusBytes)
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[progress.AttemptId]; a != nil && a.phase == running {
		a.progress = progress
		if t.stream != nil {
			t.stream.progressed = true
		}
	}
}

// NextMessage gives what there is to send, or nil. It has a heartbeat if one is due, or if progress is and there has been some.
func (t *Table) NextMessage(s *Stream, heartbeatDue, progressDue bool) *wirepb.NodeMessage {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := min(len(s.reports), maxEndsPerMessage)
	message := &wirepb.NodeMessage{Ended: s.reports[:n:n]}
	s.reports = s.reports[n:]
	if len(s.reports) > 0 {
		loop.Wake(s.Wake)
	} else {
		message.Leaving, s.leaving = s.leaving, false
	}
	if heartbeatDue || progressDue && s.progressed {
		s.progressed = false
		message.Heartbeat = &wirepb.Heartbeat{}
		for _, a := range t.attempts {
			if a.progress != nil && !a.writtenOff {
				message.Heartbeat.Progress = append(message.Heartbeat.Progress, a.progress)
			}
		}
	}
	if n == 0 && message.Heartbeat == nil && !message.Leaving {
		return nil
	}
	return message
}

// LeaveIfIdle tells the leader that the node is leaving, unless it has attempts or output that a restart would take up.
// It waits so long for the last reports to be acknowledged.
func (t *Table) LeaveIfIdle(wait time.Duration) bool {
	deadline := time.After(wait)
	for {
		nextOrders := t.obeyed.Next()
		t.mu.Lock()
		busy := t.stream == nil || !t.stream.answered || len(t.kept) > 0 || len(t.Preparer.YARN.Jobs()) > 0
		for _, a := range t.attempts {
			busy = busy || a.phase != ended
		}
		idle := !busy && len(t.attempts) == 0
		if idle {
			t.stopping, t.stream.leaving = true, true
			loop.Wake(t.stream.Wake)
		}
		t.mu.Unlock()
		if idle || busy {
			return idle
		}
		select {
		case <-nextOrders:
		case <-deadline:
			return false
		}
	}
}
