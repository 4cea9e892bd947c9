package raftnode

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// maxBackoff times the election timeout is the longest that a server waits.
	maxBackoff = 16
	// A leader that lasts calmTimeouts of the present timeout halves it again.
	calmTimeouts = 2
)

// backoff decides how long a server waits for a leader or for votes (docs/workarounds.md, "Timeouts never grow").
// A server that merely has no quorum does not back off, since its pre-votes fail at once and raise no term.
type backoff struct {
	base, timeout time.Duration
	term          uint64
	// ledSince is when this term's leader became known, or the timeout last fell. It is zero with no leader.
	ledSince time.Time
	// settled says that this term has had a leader for a whole timeout.
	settled bool
}

func newBackoff(base time.Duration, term uint64) *backoff {
	return &backoff{base: base, timeout: base, term: term, settled: true}
}

// observe takes in what a server knows now. lateVote says that an answer has come after the timeout.
func (b *backoff) observe(now time.Time, term uint64, led, lateVote bool) {
	failed := lateVote && !led
	if term != b.term {
		// The founding's term never has a leader.
		failed = failed || !b.settled && b.term > 1
		b.term, b.settled, b.ledSince = term, false, time.Time{}
	}
	if failed {
		b.timeout = min(2*b.timeout, maxBackoff*b.base)
	}
	switch {
	case !led:
		b.ledSince = time.Time{}
	case b.ledSince.IsZero():
		b.ledSince = now
	case now.Sub(b.ledSince) >= calmTimeouts*b.timeout:
		b.timeout, b.ledSince, b.settled = max(b.timeout/2, b.base), now, true
	case now.Sub(b.ledSince) >= b.timeout:
		b.settled = true
	}
}

func (n *Node) backoffLoop(ctx context.Context) {
	b := newBackoff(n.cfg.ElectionTimeout, n.raft.CurrentTerm())
	for {
		changed, before := n.changed.Next(), b.timeout
		_, leader := n.raft.LeaderWithID()
		b.observe(time.Now(), n.raft.CurrentTerm(), leader != "", n.network.lateVote.Swap(false))
		if b.timeout > before {
			n.log.Warn("elections fail, so waiting longer for each; a host may be short of CPU or have a slow disk", "timeout", b.timeout)
		} else if b.timeout < before && b.timeout == b.base {
			n.log.Info("the election timeout is back to normal", "timeout", b.timeout)
		}
		n.reloadConfig(func(conf *raft.ReloadableConfig) {
			conf.ElectionTimeout, conf.HeartbeatTimeout = b.timeout, b.timeout
			// A leader paces its heartbeats by this, and they must renew a lease that raft cannot lengthen.
			if n.raft.State() == raft.Leader {
				conf.HeartbeatTimeout = b.base
			}
		})
		select {
		case <-changed:
		case <-time.After(b.base / 2):
		case <-ctx.Done():
			return
		}
	}
}

// reloadConfig changes some of raft's settings, which it takes only all together.
func (n *Node) reloadConfig(change func(*raft.ReloadableConfig)) {
	n.reloadMu.Lock()
	defer n.reloadMu.Unlock()
	conf := n.raft.ReloadableConfig()
	change(&conf)
	_ = n.raft.ReloadConfig(conf) // it refuses only timeouts below the lease, and those are never set
}
