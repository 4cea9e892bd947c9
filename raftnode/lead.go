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

// leaderTerm is a term that this server serves as leader. ctx ends when it stops doing so.
type leaderTerm struct {
	number uint64
	ctx    context.Context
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
		} else {
			await(ctx, changed)
		}
	}
}

func (n *Node) serveTerm(parent context.Context, number uint64) {
	// A new leader's state machine may lag behind its log.
	if err := n.raft.Barrier(0).Error(); err != nil || !n.leads(number) {
		loop.Sleep(parent, n.cfg.ElectionTimeout/20)
		return
	}
	ctx, cancel := context.WithCancel(parent)
	term := &leaderTerm{number: number, ctx: ctx, readers: make(chan struct{}, 1)}
	n.serving.Store(term)
	n.changed.Notify()

	var duties sync.WaitGroup
	duties.Go(func() { n.configurationLoop(term) })
	duties.Go(func() { n.confirmLoop(term) })
	duties.Go(func() {
		if err := n.cfg.Lead(ctx, number); err != nil && ctx.Err() == nil {
			n.log.Error("cannot do a leader's duties, so handing over", "error", err)
			if err := n.TransferLeadership(ctx, ""); err != nil {
				loop.Sleep(ctx, leadRetryInterval)
			}
			cancel()
		}
	})
	for {
		changed := n.changed.Next()
		// Comparing terms catches a loss and a regain between two looks.
		if !n.leads(number) || !await(ctx, changed) {
			break
		}
	}
	n.serving.Store(nil)
	cancel()
	n.changed.Notify()
	duties.Wait()
}

// Barrier returns nil once a read of the state machine is linearizable: it
// reflects every command that was acknowledged before the call. On any server
// but the leader it returns ErrNotLeader.
//
// It writes nothing. A leader starts with all earlier entries applied, and
// acknowledges a command only after applying it, so it is enough that a majority
// accepts heartbeats sent after the call began. Waiting readers share those.
func (n *Node) Barrier(ctx context.Context) error {
	began := time.Now()
	term := n.serving.Load()
	if term == nil {
		return ErrNotLeader
	}
	for {
		acked := n.peers.acks.Next()
		confirmed := n.hasQuorum(n.configuration(), func(id raft.ServerID) bool { return n.peers.get(id, term.number).acked.After(began) })
		if !n.leads(term.number) {
			return ErrNotLeader
		}
		if confirmed {
			return nil
		}
		loop.Wake(term.readers)
		select {
		case <-acked:
		case <-term.ctx.Done():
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
// voter (docs/workarounds.md, "VerifyLeader is too weak").
func (n *Node) confirmLoop(term *leaderTerm) {
	self := []byte(n.network.LocalAddr())
	request := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(n.id), Addr: self},
		Term:      term.number,
	}
	for {
		select {
		case <-term.readers:
		case <-term.ctx.Done():
			return
		}
		for _, s := range n.configuration() {
			if s.ID != n.id && s.Suffrage == raft.Voter && n.peers.beginProbe(s.ID, term.number) {
				// Close waits for these, and not the term, so that a silent peer cannot delay the next one.
				n.probes.Go(func() {
					_ = n.network.heartbeat(s.ID, s.Address, request, new(raft.AppendEntriesResponse))
					n.peers.update(s.ID, term.number, func(f *follower) { f.probing = false })
					n.peers.acks.Notify()
				})
			}
		}
	}
}

// TransferLeadership hands leadership to the server with that name or ID, or to
// the most up-to-date one if it is empty, and waits until another server leads.
func (n *Node) TransferLeadership(ctx context.Context, name string) error {
	term := n.serving.Load()
	if term == nil {
		return ErrNotLeader
	}
	const tries = 3
	for try := 1; ; try++ {
		// Just after an election, no heartbeat has been answered yet.
		if err := n.Barrier(ctx); err != nil {
			return err
		}
		next, err := n.transferTarget(ctx, term.number, name)
		if err != nil || next.ID == n.id {
			return err
		}
		if !n.tryTransfer(term, next) && ctx.Err() == nil {
			if try < tries {
				continue
			}
			return fmt.Errorf("%s did not take over; it may be too far behind", serverAt(next.Address, true).Name)
		}
		waiting, cancel := context.WithTimeout(ctx, rpcTimeouts*n.cfg.ElectionTimeout)
		leader, err := n.waitForLeader(waiting)
		cancel()
		if err != nil {
			return fmt.Errorf("no new leader is known yet: %w", err)
		}
		if leader.ID == string(n.id) || name != "" && leader.ID != string(next.ID) {
			return fmt.Errorf("%s won the election instead", leader.Name)
		}
		return nil
	}
}

// tryTransfer reports whether this server has stepped down. It asks raft only if the follower has the entries
// that the last try waited for (docs/workarounds.md, "A second transfer can block all writes").
func (n *Node) tryTransfer(term *leaderTerm, to raft.Server) bool {
	if f := n.peers.get(to.ID, term.number); f.match >= f.transferIndex {
		// The future is of no use (docs/workarounds.md, "A transfer succeeds on any step-down").
		n.raft.LeadershipTransferToServer(to.ID, to.Address)
		// raft takes no entries during its try, which lasts a timeout, so halfway the log's end stands still.
		within(n.cfg.ElectionTimeout/2, term.ctx.Done())
		last := n.raft.LastIndex()
		n.peers.update(to.ID, term.number, func(f *follower) { f.transferIndex = last })
	}
	return within(3*n.cfg.ElectionTimeout/2, term.ctx.Done())
}

func (n *Node) transferTarget(ctx context.Context, term uint64, name string) (raft.Server, error) {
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
		if !pending || !await(ctx, acked) {
			return answered
		}
	}
}
