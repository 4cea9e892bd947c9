package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

const (
	// rpcTimeouts election timeouts, and at least minRPCTimeout, bound one message and its answer.
	rpcTimeouts   = 10
	minRPCTimeout = 2 * time.Second
	// installTimeout is long since it includes the restore. An install is cut
	// short as soon as the follower stops answering heartbeats.
	installTimeout = time.Hour
	// maxAppendBytes bounds a message (docs/workarounds.md, "Messages have no bound in bytes").
	maxAppendBytes = 4 << 20
	// rejectionPause replaces raft's back-off after a rejected append.
	rejectionPause = 5 * time.Millisecond
	// pooledStreams has room for the heartbeats that a congested leader has under way.
	pooledStreams = 8
)

var errNewerTerm = errors.New("it has seen a newer term")

// network is raft's TCP transport, with what the library leaves out: silence
// while this server stands aside, addresses that change, bounded messages, and
// no back-off from a follower that has returned.
type network struct {
	*raft.NetworkTransport
	cfg     *Config
	streams streams
	health  *health
	peers   *peers
	// raft is nil until it has started.
	raft     atomic.Pointer[raft.Raft]
	incoming chan raft.RPC
	// heard is the latest heartbeat's sender, known even while standing aside.
	heard atomic.Pointer[heartbeat]
	// lateVote is set when a candidate gets an answer that it may have stopped waiting for.
	lateVote   atomic.Bool
	congestion congestion
	// moving is held by Node.move.
	moving sync.RWMutex
	// heartbeats are those of raft's that are under way. Wait for them only once raft has stopped.
	heartbeats sync.WaitGroup

	cancel context.CancelFunc
	wg     sync.WaitGroup
}

type heartbeat struct {
	from raft.ServerAddress
	at   time.Time
}

var _ raft.WithPreVote = (*network)(nil)

func newNetwork(cfg *Config, dial streams, health *health, peers *peers) *network {
	n := &network{cfg: cfg, streams: dial, health: health, peers: peers, incoming: make(chan raft.RPC)}
	n.streams.ctx, n.cancel = context.WithCancel(dial.ctx)
	n.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:  n.streams,
		Logger:  newLibraryLogger(cfg.Logger),
		MaxPool: pooledStreams,
		// No pipelining: a follower stores one message at a time anyway, and
		// whatever arrives meanwhile shares the next one and its fsync.
		MaxRPCsInFlight:         1,
		Timeout:                 max(rpcTimeouts*cfg.ElectionTimeout, minRPCTimeout),
		MsgpackUseNewTimeFormat: true,
	})
	n.wg.Go(n.relay)
	return n
}

func (n *network) Close() error {
	err := n.NetworkTransport.Close()
	n.cancel()
	n.wg.Wait()
	return err
}

func (n *network) Consumer() <-chan raft.RPC { return n.incoming }

func (n *network) relay() {
	for {
		select {
		case rpc := <-n.NetworkTransport.Consumer():
			if !n.voteEarly(rpc) {
				n.deliver(rpc)
			}
		case <-n.streams.ctx.Done():
			return
		}
	}
}

// voteEarly lets a follower that has itself lost the leader back a
// candidate (docs/workarounds.md, "Failover waits for the slower follower"). It reports whether it answered.
//
// Safety is untouched: a pre-vote binds nobody, and raft still checks the term
// and the log before it votes.
func (n *network) voteEarly(rpc raft.RPC) bool {
	r := n.raft.Load()
	if r == nil || r.State() != raft.Follower || time.Since(r.LastContact()) < r.ReloadableConfig().HeartbeatTimeout*3/4 {
		return false
	}
	switch request := rpc.Command.(type) {
	case *raft.RequestVoteRequest:
		request.LeadershipTransfer = true // its one effect is to overrule a known leader
	case *raft.RequestPreVoteRequest:
		candidate, listed := findServer(r.GetConfiguration().Configuration().Servers, raft.ServerID(request.ID))
		// An entry of the current term cannot be behind one at the same or a lower index.
		upToDate := request.LastLogTerm >= r.CurrentTerm() && request.LastLogIndex >= r.LastIndex()
		if listed && candidate.Suffrage == raft.Voter && request.Term > r.CurrentTerm() && upToDate && n.health.problem() == nil {
			rpc.Respond(&raft.RequestPreVoteResponse{Term: request.Term, Granted: true}, nil)
			return true
		}
	}
	return false
}

// deliver hands a message to raft's main loop, or refuses it while standing aside.
func (n *network) deliver(rpc raft.RPC) {
	problem := n.health.problem()
	for problem == nil {
		select {
		case n.incoming <- rpc:
			return
		case <-n.health.standingAside():
			problem = n.health.problem()
		case <-n.streams.ctx.Done():
			problem = errClosed
		}
	}
	if rpc.Reader != nil {
		_, _ = io.Copy(io.Discard, rpc.Reader) // or the snapshot would be read as further messages
	}
	rpc.Respond(nil, problem)
}

// SetHeartbeatHandler keeps raft's shortcut past its main loop only for
// heartbeats that change nothing (docs/workarounds.md, "Heartbeats race with the main loop").
func (n *network) SetHeartbeatHandler(shortcut func(raft.RPC)) {
	n.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		r := n.raft.Load()
		request, ok := rpc.Command.(*raft.AppendEntriesRequest)
		if r == nil || !ok {
			n.deliver(rpc)
			return
		}
		if request.Term >= r.CurrentTerm() {
			n.heard.Store(&heartbeat{from: raft.ServerAddress(request.Addr), at: time.Now()})
		}
		if request.Term == r.CurrentTerm() && r.State() == raft.Follower && n.health.problem() == nil {
			shortcut(rpc)
		} else {
			n.deliver(rpc)
		}
	})
}

// call sends one message, and repeats a quick failure until the pool of streams is empty
// (docs/workarounds.md, "Pooled streams go stale"). All messages are safe to repeat.
func (n *network) call(id raft.ServerID, configured raft.ServerAddress, send func(to raft.ServerAddress) error) (err error) {
	started := time.Now()
	for range pooledStreams + 1 {
		if err = n.health.problem(); err != nil {
			return err
		}
		err = send(n.peers.locate(id, configured))
		if !isClosedStream(err) || time.Since(started) > n.cfg.ElectionTimeout {
			break
		}
	}
	return err
}

func (n *network) askForVote(id raft.ServerID, at raft.ServerAddress, send func(to raft.ServerAddress) error) error {
	started := time.Now()
	err := n.call(id, at, send)
	if r := n.raft.Load(); err == nil && r != nil && time.Since(started) > r.ReloadableConfig().ElectionTimeout {
		n.lateVote.Store(true)
	}
	return err
}

func (n *network) RequestVote(id raft.ServerID, at raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return n.askForVote(id, at, func(to raft.ServerAddress) error { return n.NetworkTransport.RequestVote(id, to, request, response) })
}

func (n *network) RequestPreVote(id raft.ServerID, at raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return n.askForVote(id, at, func(to raft.ServerAddress) error { return n.NetworkTransport.RequestPreVote(id, to, request, response) })
}

func (n *network) TimeoutNow(id raft.ServerID, at raft.ServerAddress, request *raft.TimeoutNowRequest, response *raft.TimeoutNowResponse) error {
	return n.call(id, at, func(to raft.ServerAddress) error { return n.NetworkTransport.TimeoutNow(id, to, request, response) })
}

func (n *network) sendAppend(id raft.ServerID, at raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	return n.call(id, at, func(to raft.ServerAddress) error { return n.NetworkTransport.AppendEntries(id, to, request, response) })
}

func (n *network) heartbeat(id raft.ServerID, at raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	sent := time.Now()
	err := n.sendAppend(id, at, request, response)
	switch {
	case n.streams.ctx.Err() != nil || err != nil && n.health.problem() != nil: // no fault of the follower's
	case err == nil && !response.Success:
		n.peers.recordHeartbeat(id, request.Term, sent, errNewerTerm)
	default:
		n.peers.recordHeartbeat(id, request.Term, sent, err)
	}
	return err
}

func (n *network) AppendEntries(id raft.ServerID, at raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if isHeartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0 && request.LeaderCommitIndex == 0; isHeartbeat {
		return n.renewLease(id, at, request, response)
	}
	defer func() { // The answer waits for any Node.move.
		n.moving.RLock()
		defer n.moving.RUnlock()
	}()
	part, rest := *request, request.Entries
	for {
		part.Entries, rest = splitBySize(rest)
		end := part.PrevLogEntry + uint64(len(part.Entries))
		// See docs/workarounds.md, "A follower commits a stale tail".
		part.LeaderCommitIndex = min(request.LeaderCommitIndex, end)
		if err := n.appendWithRetries(id, at, &part, response); err != nil {
			return err
		}
		if !response.Success {
			if !response.NoRetryBackoff && response.Term <= request.Term {
				response.NoRetryBackoff = loop.Sleep(n.streams.ctx, rejectionPause)
			}
			return nil
		}
		n.recordMatch(id, request.Term, end)
		if len(rest) == 0 {
			return nil
		}
		part.PrevLogEntry, part.PrevLogTerm = end, part.Entries[len(part.Entries)-1].Term
	}
}

func splitBySize(entries []*raft.Log) (head, rest []*raft.Log) {
	size := 0
	for i, entry := range entries {
		size += len(entry.Data)
		if size > maxAppendBytes && i > 0 {
			return entries[:i], entries[i:]
		}
	}
	return entries, nil
}

func (n *network) recordMatch(id raft.ServerID, term, index uint64) {
	r := n.raft.Load()
	caughtUp := r != nil && index >= r.CommitIndex()
	n.peers.update(id, term, func(f *follower) {
		f.match = index
		if caughtUp {
			f.pinned = time.Time{}
		}
	})
}

// appendWithRetries hides failures from raft, and tries again as soon as a heartbeat gets through
// (docs/workarounds.md, "Replication backs off for ten seconds").
func (n *network) appendWithRetries(id raft.ServerID, at raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		err := n.sendAppend(id, at, request, response)
		if err == nil {
			return nil
		}
		failed := time.Now()
		for {
			if !loop.Sleep(n.streams.ctx, n.cfg.ElectionTimeout/10) || !n.replicatesTo(id, request.Term) {
				return err
			}
			// raft steps down for a newer term only when an append reports it.
			if f := n.peers.get(id, request.Term); f.acked.After(failed) || errors.Is(f.problem, errNewerTerm) {
				break
			}
		}
	}
}

func (n *network) replicatesTo(id raft.ServerID, term uint64) bool {
	r := n.raft.Load()
	if r == nil || r.State() != raft.Leader || r.CurrentTerm() != term {
		return false
	}
	_, configured := findServer(r.GetConfiguration().Configuration().Servers, id)
	return configured
}

// InstallSnapshot uses a transport of its own, for a longer timeout.
func (n *network) InstallSnapshot(id raft.ServerID, at raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, state io.Reader) error {
	if err := n.health.problem(); err != nil {
		return err
	}
	name := datadir.NameOf(string(id))
	n.cfg.Logger.Info("sending a snapshot", "server", name, "index", request.LastLogIndex, "bytes", request.Size)
	started := time.Now()
	n.peers.update(id, request.Term, func(f *follower) { f.pinned, f.pinnedIndex = started, request.LastLogIndex })

	ctx, cancel := context.WithCancel(n.streams.ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		defer cancel()
		for loop.Sleep(ctx, n.cfg.ElectionTimeout) && n.replicatesTo(id, request.Term) {
			if limit := 3 * n.peers.silence; time.Since(started) > limit && time.Since(n.peers.get(id, request.Term).acked) > limit {
				return
			}
		}
	})
	sender := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: streams{ctx: ctx, port: n.streams.port, self: n.streams.self},
		Logger: newLibraryLogger(n.cfg.Logger), Timeout: installTimeout, MsgpackUseNewTimeFormat: true,
	})
	defer sender.Close()
	if err := sender.InstallSnapshot(id, n.peers.locate(id, at), request, response, state); err != nil {
		n.cfg.Logger.Warn("a snapshot was not installed", "server", name, "error", err)
		return fmt.Errorf("installing a snapshot on %s: %w", name, err)
	}
	return nil
}
