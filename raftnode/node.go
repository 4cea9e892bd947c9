package raftnode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/transport"
)

// closeTimeout bounds each stage of Close, which a hung disk would hold up for ever.
const closeTimeout = 2 * time.Second

// Node is one server's part in Raft.
type Node struct {
	cfg  Config
	log  *slog.Logger
	id   raft.ServerID
	raft *raft.Raft

	health    *health
	disk      *boltStore
	snapshots *snapshotStore
	machine   *machine
	network   *network
	peers     *peers
	queue     *queue

	// changed fires when raft's state, its leader, this server's health or serving changes.
	changed loop.Signal
	// serving is set while this server serves as leader.
	serving atomic.Pointer[leaderTerm]
	formed  chan struct{}
	// These say how far this server has come in forming or joining a cluster. greetLoop keeps them.
	promise                  atomic.Pointer[founders]
	ready, wasVoter, removed atomic.Bool
	// joiners passes greetings to the leader's configurationLoop.
	joiners chan greeting

	// Each of these keeps a read and the change that is based on it together: of the list of servers, of raft's
	// settings, and of the counts since the last snapshot. Snapshot takes reloadMu within snapshotMu.
	configurationMu, reloadMu, snapshotMu sync.Mutex

	snapshotErr atomic.Pointer[error]
	// snapshotBytes is Config.SnapshotBytes, or less on a small disk.
	snapshotBytes  atomic.Uint64
	snapshotWanted atomic.Bool

	stopLoops, stopDisk context.CancelFunc
	wg, probes          sync.WaitGroup
	closeOnce           func() error
}

// Open checks the data folder, restores the latest snapshot and starts the
// server. It does not wait for a cluster to form or for a leader.
func Open(cfg Config) (*Node, error) {
	cfg.setDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if err := adoptSeed(cfg.Dir); err != nil {
		return nil, err
	}
	n := &Node{
		cfg: cfg, log: cfg.Logger, id: raft.ServerID(cfg.Dir.ID()),
		queue: newQueue(), formed: make(chan struct{}), joiners: make(chan greeting, maxServers),
	}
	n.peers = newPeers(&n.cfg)
	diskCtx, stopDisk := context.WithCancel(context.Background())
	n.health, n.stopDisk = newHealth(diskCtx, &n.cfg, &n.changed), stopDisk
	if err := n.startRaft(); err != nil {
		stopDisk()
		if n.network != nil {
			n.network.Close()
		}
		if n.disk != nil {
			n.disk.Close()
		}
		return nil, err
	}
	n.snapshotBytes.Store(cfg.SnapshotBytes)
	ctx, stop := context.WithCancel(context.Background())
	n.stopLoops, n.closeOnce = stop, sync.OnceValue(n.close)
	if id := cfg.Dir.ClusterID(); id != "" {
		cfg.Transport.SetClusterID(id)
		close(n.formed)
	}
	for _, duty := range []func(context.Context){n.greetLoop, n.leadLoop, n.proposeLoop, n.snapshotLoop, n.backoffLoop, n.reportLoop} {
		n.wg.Go(func() { duty(ctx) })
	}
	return n, nil
}

func (n *Node) startRaft() (err error) {
	if n.disk, err = openBoltStore(n.cfg.Dir, n.health); err != nil {
		return err
	}
	logs := newLogStore(n.disk, n.peers.keepFrom)
	if n.snapshots, err = openSnapshotStore(&n.cfg, n.health, logs); err != nil {
		return err
	}
	if err := n.resumeForming(); err != nil {
		return err
	}
	if err := n.showUnapplied(); err != nil {
		return err
	}
	n.machine = &machine{state: n.cfg.StateMachine, health: n.health, snapshots: n.snapshots}
	port := n.cfg.Transport
	n.network = newNetwork(&n.cfg, streams{
		ctx: context.Background(), port: port, self: target(string(n.id), port.Addr()), incoming: port.Listener(transport.Raft),
	}, n.health, n.peers)

	// On a goroutine of its own, since the store may call exitGoroutine.
	<-inBackground(func() {
		n.raft, err = raft.NewRaft(n.cfg.raftConfig(), n.machine, logs, n.disk, n.snapshots, n.network)
	})
	if n.raft == nil {
		if fatal := n.health.fatalError(); fatal != nil {
			return fatal
		}
		return fmt.Errorf("cannot start Raft in %s: %w", n.cfg.Dir.Path(raftDir), err)
	}
	n.network.raft.Store(n.raft)
	// A filter, and no channel (docs/workarounds.md, "Notifications block or get lost").
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.RaftState, raft.LeaderObservation:
			n.changed.Notify()
		}
		return false
	}))
	return nil
}

func (n *Node) showUnapplied() error {
	if n.cfg.Unapplied == nil {
		return nil
	}
	return n.disk.eachEntryAfter(n.snapshots.latest.Load(), func(entry *raft.Log) error {
		if entry.Type == raft.LogCommand {
			n.cfg.Unapplied(entry.Index, entry.Data)
		}
		return nil
	})
}

// Formed returns a channel that is closed once the cluster's ID is known, and
// both the data folder and the transport have it. Gossip can start then.
func (n *Node) Formed() <-chan struct{} { return n.formed }

// Failed returns a channel that is closed when this server has stopped for good:
// it applies nothing further and takes no part in Raft. Report Err, and Close.
func (n *Node) Failed() <-chan struct{} { return n.health.failed }

// Err returns why the server failed, or nil.
func (n *Node) Err() error { return n.health.fatalError() }

// Close hands leadership over if it can, waits for Lead to return, and stops.
func (n *Node) Close() error { return n.closeOnce() }

func (n *Node) close() error {
	if n.serving.Load() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), max(closeTimeout, 2*n.cfg.ElectionTimeout))
		if err := n.TransferLeadership(ctx, ""); err != nil && !errors.Is(err, ErrRefused) && !errors.Is(err, ErrNotLeader) {
			n.log.Warn("stopping without a successor", "error", err)
		}
		cancel()
	}
	n.stopLoops()
	n.stopDisk()
	loopsDone := inBackground(n.wg.Wait)
	// Entries in flight go first (docs/workarounds.md, "Shutdown leaves callers waiting").
	within(closeTimeout, loopsDone)
	shutdown := n.raft.Shutdown()
	n.network.Close()
	var closeErr error
	stopped := inBackground(func() {
		_ = shutdown.Error() // always nil
		<-loopsDone
		n.probes.Wait()
		n.network.heartbeats.Wait()
		closeErr = n.disk.Close()
	})
	if !within(closeTimeout+n.cfg.DiskTimeout, stopped) {
		return fmt.Errorf("gave up waiting for the server to stop; the disk of %s may be hung, or a leader's duty stuck", n.cfg.Dir.Path())
	}
	return closeErr
}

func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

// await waits for a signal, and reports false if ctx ends first.
func await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-ctx.Done():
		return false
	}
}

func within(limit time.Duration, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
