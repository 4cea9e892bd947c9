package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// Nodes keep to these limits themselves. They are applied again here, because what passes goes into the log.
const (
	maxNodeInfoBytes    = 16 << 10
	maxDiagnosticsBytes = 1 << 10
	maxTailBytes        = 2 << 10
	maxResultBytes      = 1 << 10
	maxCounters         = 500
	maxCounterNameBytes = 256
	maxReportBytes      = 1 << 20
	maxUncommitted      = 1 << 16
)

var errLeft = errors.New("the node has left")

func cutTail(tail []byte, offset int64) ([]byte, int64) {
	extra := max(len(tail)-maxTailBytes, 0)
	return tail[extra:], offset + int64(extra)
}

// cutToLimits bounds what of an attempt's end goes into the log.
func cutToLimits(end *statepb.AttemptEnd) {
	end.Diagnostics = units.Cut(end.Diagnostics, maxDiagnosticsBytes)
	end.StdoutTail, end.StdoutTailOffset = cutTail(end.StdoutTail, end.StdoutTailOffset)
	end.StderrTail, end.StderrTailOffset = cutTail(end.StderrTail, end.StderrTailOffset)
	end.Account = units.Cut(end.Account, maxCounterNameBytes)
	// A success that is not reported whole is no success.
	if excess := excessOf(end); excess != "" {
		end.Result, end.Counters = nil, nil
		if end.Outcome == api.Attempt_SUCCEEDED {
			end.Outcome, end.ExitCode, end.Diagnostics = api.Attempt_EXIT_CODE, 1, excess
		}
	}
}

// seal encrypts what may quote a task's data, once every server can open it.
func (t *Term) seal(end *statepb.AttemptEnd) {
	view := t.Machine.View()
	if view.Version() == 1 || len(end.Diagnostics)+len(end.StdoutTail)+len(end.StderrTail) == 0 {
		return
	}
	// The state machine ignores the end of a job that it does not know, but the log holds it all the same.
	key, _ := view.FindAttempt(end.AttemptId)
	user := view.Job(key.Job).GetProfile().GetUser()
	end.Diagnostics = t.Sealer.SealText(user, end.Diagnostics)
	end.StdoutTail, end.StderrTail = t.Sealer.SealTail(user, end.StdoutTail), t.Sealer.SealTail(user, end.StderrTail)
}

// excessOf names the limit that an attempt's result or counters pass, or is empty.
func excessOf(end *statepb.AttemptEnd) string {
	tooLong := func(c *api.Counter) bool { return max(len(c.Group), len(c.Name)) > maxCounterNameBytes }
	switch {
	case len(end.Result) > maxResultBytes:
		return fmt.Sprintf("its result has %d bytes, and the limit is %d", len(end.Result), maxResultBytes)
	case len(end.Counters) > maxCounters:
		return fmt.Sprintf("it reported %d counters, and the limit for an attempt is %d", len(end.Counters), maxCounters)
	case slices.ContainsFunc(end.Counters, tooLong):
		return fmt.Sprintf("it reported a counter whose group or name is over the limit of %d bytes", maxCounterNameBytes)
	}
	return ""
}

// receive reads the stream. It never waits for the log, so a slow commit does not look like silence.
func (s *session) receive(heard func()) error {
	for {
		message, err := s.stream.Receive()
		if err != nil {
			return err
		}
		heard()
		s.mu.Lock()
		mustCommit := len(message.Ended) > 0 || message.Leaving
		s.ended, s.leaving = append(s.ended, message.Ended...), s.leaving || message.Leaving
		if beat := message.Heartbeat; beat != nil && units.Cut(beat.Problem, maxDiagnosticsBytes) != s.problem {
			s.problem, mustCommit = units.Cut(beat.Problem, maxDiagnosticsBytes), true
		}
		backlog := len(s.ended)
		s.mu.Unlock()
		if backlog > maxUncommitted {
			return errors.New("the node reports faster than the log takes it")
		}
		if mustCommit {
			loop.Wake(s.uncommitted)
		}
		if message.Heartbeat != nil {
			s.noteProgress(message.Heartbeat.Progress)
		}
	}
}

// commitReports commits what the node has said, as much to a command as has gathered. If that fails,
// the stream ends, and the node says it all again on the next.
func (s *session) commitReports(ctx context.Context) error {
	t, id := s.term, s.info.Id
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.uncommitted:
		}
		s.mu.Lock()
		ended, problem, leaving := s.ended, s.problem, s.leaving
		s.ended = nil
		s.mu.Unlock()
		// First, so that the tasks that a sick node gives back are not placed on it again.
		if node := t.Machine.View().Node(id); node != nil && node.Problem != problem {
			t.Log.Warn("a node's health has changed", "node", s.info.Name, "problem", problem)
			if _, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_NodeHealth{NodeHealth: &statepb.NodeHealth{NodeId: id, Problem: problem}}}); err != nil {
				return err
			}
		}
		if err := s.commitEnds(ctx, ended); err != nil {
			return err
		}
		if leaving {
			gone := &statepb.NodeGone{NodeId: id, Incarnation: s.info.Incarnation, Left: true, Reason: "its node manager was stopped"}
			if _, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_NodeGone{NodeGone: gone}}); err != nil {
				return err
			}
			return errLeft
		}
	}
}

func (s *session) commitEnds(ctx context.Context, ended []*statepb.AttemptEnd) error {
	for len(ended) > 0 {
		count := 0
		for size := 0; count < len(ended) && size < maxReportBytes; count++ {
			cutToLimits(ended[count])
			s.term.seal(ended[count])
			size += proto.Size(ended[count])
		}
		if err := s.commitReport(ctx, ended[:count]); err != nil {
			return err
		}
		ended = ended[count:]
	}
	return nil
}

// commitReport acknowledges only what the state took. A report that is refused goes again in halves, so that
// one end which panics holds up no other. The node keeps that one, and reports it on its next stream.
func (s *session) commitReport(ctx context.Context, ended []*statepb.AttemptEnd) error {
	result, err := s.term.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Report{Report: &statepb.Report{NodeId: s.info.Id, Ended: ended}}})
	switch {
	case err != nil:
		return err
	case result.Error != nil && len(ended) == 1:
		s.term.Log.Error("an attempt has ended and stays live, because its report could not be applied", "attempt", ended[0].AttemptId, "node", s.info.Name)
		return nil
	case result.Error != nil:
		if err := s.commitReport(ctx, ended[:len(ended)/2]); err != nil {
			return err
		}
		return s.commitReport(ctx, ended[len(ended)/2:])
	}
	s.mu.Lock()
	for _, end := range ended {
		s.acknowledged = append(s.acknowledged, end.AttemptId)
	}
	s.mu.Unlock()
	loop.Wake(s.changed)
	return nil
}
