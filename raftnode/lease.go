package raftnode

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// graceTimeouts election timeouts bound how long a congested leader goes on with no answer from a follower.
	graceTimeouts = 8
	// looksPerTimeout is how often a leader looks for the reason why an answer is late.
	looksPerTimeout = 8
)

// congestion notices when goroutines wait long for their turn, as when thousands of nodes call at once.
// One that a timer wakes goes to the front of the queue, and one that the network wakes to the back.
type congestion struct {
	// queued is when the probe that now waits was queued, and noticed when one last waited too long.
	queued, noticed atomic.Pointer[time.Time]
}

// within probes the queue, and reports whether any probe has lately waited for longer than limit.
func (c *congestion) within(lately, limit time.Duration) bool {
	now := time.Now()
	if c.queued.CompareAndSwap(nil, &now) {
		go func() {
			runtime.Gosched()
			c.queued.Store(nil)
		}()
	} else if queued := c.queued.Load(); queued != nil && now.Sub(*queued) >= limit {
		c.noticed.Store(&now)
	}
	noticed := c.noticed.Load()
	return noticed != nil && now.Sub(*noticed) < lately
}

// renewLease sends one of raft's heartbeats. A congested leader tells raft at once that the answer has come,
// which also gets the next one sent (docs/workarounds.md, "A busy leader deposes itself").
//
// No guarantee rests on the lease: commits need real appends, and Barrier counts only real answers.
func (n *network) renewLease(id raft.ServerID, at raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	var answer raft.AppendEntriesResponse
	answered := make(chan error, 1)
	n.heartbeats.Go(func() { answered <- n.heartbeat(id, at, request, &answer) })
	timeout := n.cfg.ElectionTimeout
	for {
		if n.congestion.within(graceTimeouts*timeout, timeout/4) && n.peers.heardWithin(id, request.Term, graceTimeouts*timeout) {
			*response = raft.AppendEntriesResponse{Term: request.Term, Success: true}
			return nil
		}
		select {
		case err := <-answered:
			*response = answer
			return err
		case <-time.After(timeout / looksPerTimeout):
		}
	}
}
