package raftnode

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
)

// leadRetryInterval is the pause before Lead is called again after it failed.
const leadRetryInterval = time.Second

// reign is one unbroken stretch of serving as leader.
type reign struct {
	term uint64
	ctx  context.Context
	// readers wakes confirmLoop.
	readers chan struct{}
}

func (n *Node) leads(term uint64) bool {
	return n.raft.State() == raft.Leader && n.raft.CurrentTerm() == term && n.health.problem() == nil
}

func (n *Node) leadLoop(ctx context.Context) {
	for ctx.Err() == nil {
		changed := n.changed.Next()
		if term := n.raft.CurrentTerm(); n.leads(term) {
			n.serveTerm(ctx, term)
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (n *Node) serveTerm(parent context.Context, term uint64) {
	if err := n.raft.Barrier(0).Error(); err != nil || !n.leads(term) {
		loop.Sleep(parent, n.cfg.ElectionTimeout/20)
		return
	}
	ctx, cancel := context.WithCancel(parent)
	r := &reign{term: term, ctx: ctx, readers: make(chan struct{}, 1)}
	n.reign.Store(r)
	n.changed.Notify()

	var duties sync.WaitGroup
	duties.Go(func() { n.configurationLoop(r) })
	duties.Go(func() { n.confirmLoop(r) })
	duties.Go(func() {
		if err := n.cfg.Lead(ctx, term); err != nil && ctx.Err() == nil {
			n.log.Error("cannot do a leader's duties, so handing over", "error", err)
			if err := n.TransferLeadership(ctx, ""); err != nil {
				loop.Sleep(ctx, leadRetryInterval)
			}
			cancel()
		}
	})
	// Comparing terms catches a loss and a regain between two looks.
	for changed := n.changed.Next(); n.leads(term) && ctx.Err() == nil; changed = n.changed.Next() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	n.reign.Store(nil)
	cancel()
	n.changed.Notify()
	duties.Wait()
}

// Barrier returns nil once a read of the state machine is linearizable: it
// reflects every command that was acknowledged before the call. On any server
// but the leader it returns ErrNotLeader.
//
// It writes nothing. A reign starts with all earlier entries applied, and
// acknowledges a command only after applying it, so it is enough that a majority
// accepts heartbeats sent after the call began. Waiting readers share those.
func (n *Node) Barrier(ctx context.Context) error {
	began := time.Now()
	r := n.reign.Load()
	if r == nil {
		return ErrNotLeader
	}
	for {
		acked := n.peers.acks.Next()
		confirmed := n.hasQuorum(n.configuration(), func(id raft.ServerID) bool { return n.peers.get(id, r.term).acked.After(began) })
		if !n.leads(r.term) {
			return ErrNotLeader
		}
		if confirmed {
			return nil
		}
		select {
		case r.readers <- struct{}{}:
		default:
		}
		select {
		case <-acked:
		case <-r.ctx.Done():
			return ErrNotLeader
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// hasQuorum reports whether this server and those that agree are a majority of the voters.
func (n *Node) hasQuorum(servers []raft.Server, agrees func(raft.ServerID) bool) bool {
	voters, agreed := 0, 0
	for _, s := range servers {
		if s.Suffrage == raft.Voter {
			voters++
			if s.ID == n.id || agrees(s.ID) {
				agreed++
			}
		}
	}
	return agreed > voters/2
}

// confirmLoop sends extra heartbeats while readers wait, one at a time to each
// voter. raft's VerifyLeader would not do: it counts non-voters, and answers to
// heartbeats that were sent before the read began.
func (n *Node) confirmLoop(r *reign) {
	self := []byte(n.network.LocalAddr())
	request := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(n.id), Addr: self},
		Term:      r.term,
	}
	for {
		select {
		case <-r.readers:
		case <-r.ctx.Done():
			return
		}
		for _, s := range n.configuration() {
			start := false
			if s.ID != n.id && s.Suffrage == raft.Voter {
				// One that is failing is left to raft's own heartbeats.
				n.peers.update(s.ID, r.term, func(f *follower) {
					start = !f.probing && f.problem == nil
					f.probing = f.probing || start
				})
			}
			if start {
				// The node waits for these, so that a silent peer cannot delay the next reign.
				n.probes.Go(func() {
					_ = n.network.heartbeat(s.ID, s.Address, request, new(raft.AppendEntriesResponse))
					n.peers.update(s.ID, r.term, func(f *follower) { f.probing = false })
					n.peers.acks.Notify()
				})
			}
		}
	}
}

// TransferLeadership hands leadership to the server with that name or ID, or to
// the most up-to-date one if it is empty, and waits until another server leads.
func (n *Node) TransferLeadership(ctx context.Context, name string) error {
	r := n.reign.Load()
	if r == nil {
		return ErrNotLeader
	}
	const tries = 3
	for try := 1; ; try++ {
		// Just after an election, no heartbeat has been answered yet.
		if err := n.Barrier(ctx); err != nil {
			return err
		}
		successor, err := n.successor(ctx, r.term, name)
		if err != nil || successor.ID == n.id {
			return err
		}
		// The future adds nothing: it reports success for any step-down.
		n.raft.LeadershipTransferToServer(successor.ID, successor.Address)
		if !within(2*n.cfg.ElectionTimeout, r.ctx.Done()) && ctx.Err() == nil {
			if try < tries {
				continue
			}
			return fmt.Errorf("%s did not take over; it may be too far behind", serverAt(successor.Address, true).Name)
		}
		waiting, cancel := context.WithTimeout(ctx, rpcTimeouts*n.cfg.ElectionTimeout)
		leader, err := n.WaitForLeader(waiting)
		cancel()
		if err != nil {
			return fmt.Errorf("no new leader is known yet: %w", err)
		}
		if leader.ID == string(n.id) || name != "" && leader.ID != string(successor.ID) {
			return fmt.Errorf("%s won the election instead", leader.Name)
		}
		return nil
	}
}

func (n *Node) successor(ctx context.Context, term uint64, name string) (raft.Server, error) {
	if name != "" {
		s, err := n.serverNamed(name)
		if err != nil || s.ID == n.id {
			return s, err
		}
		if s.Suffrage != raft.Voter {
			return s, fmt.Errorf("%w: %s has no vote yet", ErrRefused, name)
		}
		if !n.answering(ctx, term)[s.ID] {
			return s, fmt.Errorf("%w: %s does not answer", ErrRefused, name)
		}
		return s, nil
	}
	var best raft.Server
	var most follower
	for _, s := range n.configuration() {
		f := n.peers.get(s.ID, term)
		better := f.match > most.match || f.match == most.match && f.acked.After(most.acked)
		if s.Suffrage == raft.Voter && n.peers.answers(s.ID, term) && better {
			best, most = s, f
		}
	}
	if best.ID == "" {
		return best, fmt.Errorf("%w: no other voter answers", ErrRefused)
	}
	return best, nil
}

// answering returns the servers that accept a heartbeat sent from now on. It
// waits for each until it does, or fails, or has had time enough.
func (n *Node) answering(ctx context.Context, term uint64) map[raft.ServerID]bool {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, n.peers.silence)
	defer cancel()
	for {
		acked := n.peers.acks.Next()
		answered, pending := map[raft.ServerID]bool{n.id: true}, false
		for _, s := range n.configuration() {
			if f := n.peers.get(s.ID, term); s.ID != n.id {
				answered[s.ID] = f.problem == nil && f.acked.After(began)
				pending = pending || !answered[s.ID] && !f.failed.After(began)
			}
		}
		if !pending {
			return answered
		}
		select {
		case <-acked:
		case <-ctx.Done():
			return answered
		}
	}
}
