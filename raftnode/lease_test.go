package raftnode

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"
)

// congest makes a server take itself for congested, which a test cannot bring about for one server of a process.
func (s *server) congest() {
	s.network.congestion.noticed.Store(new(time.Now().Add(time.Hour)))
	s.network.congestion.queued.Store(new(time.Now().Add(time.Hour)))
}

// stallAnswers holds up all that a server hears from the others.
func (s *server) stallAnswers() (resume func()) {
	for _, exit := range s.exits {
		exit.replies.Lock()
	}
	return sync.OnceFunc(func() {
		for _, exit := range s.exits {
			exit.replies.Unlock()
		}
	})
}

func TestACongestedLeaderWaitsForLateAnswersButNotForEver(t *testing.T) {
	const timeout = 500 * time.Millisecond
	// Of two servers, the follower cannot depose the leader, so only the lease can.
	c := start(t, 2, func(cfg *Config) { cfg.ElectionTimeout = timeout })
	leader := c.leader()
	term := leader.Status().Term
	leader.congest()
	resume := leader.stallAnswers()
	defer resume()

	ctx, cancel := context.WithTimeout(t.Context(), 3*timeout)
	defer cancel()
	if err := leader.Barrier(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a read with no answer from a follower ended with %v; want it to wait", err)
	}
	if !leader.leads(term) {
		t.Fatal("the leader stepped down after a few timeouts")
	}
	eventually(t, "the leader steps down", func() bool { return !leader.leads(term) })
	resume()
	c.write(1)
	c.converge()
}

func TestCongestionIsAProbeThatWaits(t *testing.T) {
	var c congestion
	eventually(t, "a probe is queued", func() bool { return !c.within(time.Hour, time.Hour) && c.queued.Load() != nil })
	eventually(t, "the probe is over", func() bool { return c.queued.Load() == nil })
	c.queued.Store(new(time.Now().Add(-time.Minute)))
	if c.within(time.Hour, time.Hour) || !c.within(time.Hour, time.Second) {
		t.Error("a probe that has waited a minute is past a limit of a second, and within one of an hour")
	}
	if c.queued.Store(nil); !c.within(time.Hour, time.Second) || c.within(0, time.Hour) {
		t.Error("congestion should be remembered for as long as is asked")
	}
}
