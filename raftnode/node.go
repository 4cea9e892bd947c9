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

	// changed fires when raft's state, its leader, this server's health or its reign changes.
	changed loop.Signal
	// reign is set while this server serves as leader.
	reign  atomic.Pointer[reign]
	formed chan struct{}
	// These are this server's standing, which greetLoop keeps.
	promise                  atomic.Pointer[founders]
	ready, wasVoter, removed atomic.Bool
	// applicants passes greetings to the leader's configurationLoop.
	applicants chan greeting

	configurationMu sync.Mutex
	tuningMu        sync.Mutex
	snapshotMu      sync.Mutex
	snapshotErr     atomic.Pointer[error]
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
		queue: newQueue(), formed: make(chan struct{}), applicants: make(chan greeting, maxServers),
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
	logs, err := newLogStore(n.disk, n.peers.keepFrom)
	if err != nil {
		return err
	}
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

	// On a goroutine of its own, which the store may abandon.
	var starting sync.WaitGroup
	starting.Go(func() {
		n.raft, err = raft.NewRaft(n.cfg.raftConfig(), n.machine, logs, n.disk, n.snapshots, n.network)
	})
	starting.Wait()
	if n.raft == nil {
		if fatal := n.health.fatalError(); fatal != nil {
			return fatal
		}
		return fmt.Errorf("cannot start Raft in %s: %w", n.cfg.Dir.Path(raftDir), err)
	}
	n.network.raft.Store(n.raft)
	// A filter runs as the change happens, so unlike a channel it can neither block raft nor miss one.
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
	first, last := n.disk.bounds()
	for index := max(first, n.snapshots.latest.Load()+1); index <= last && n.cfg.Unapplied != nil; index++ {
		var entry raft.Log
		if err := n.disk.read(index, &entry); err != nil {
			return n.cfg.Dir.Damaged(n.disk.path, err)
		} else if entry.Type == raft.LogCommand {
			n.cfg.Unapplied(index, entry.Data)
		}
	}
	return nil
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
	if n.reign.Load() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), max(closeTimeout, 2*n.cfg.ElectionTimeout))
		if err := n.TransferLeadership(ctx, ""); err != nil && !errors.Is(err, ErrRefused) && !errors.Is(err, ErrNotLeader) {
			n.log.Warn("stopping without a successor", "error", err)
		}
		cancel()
	}
	n.stopLoops()
	n.stopDisk()
	loopsDone := inBackground(n.wg.Wait)
	// raft never answers an entry that is committed but not applied when it shuts down, so those go first.
	within(closeTimeout, loopsDone)
	shutdown := n.raft.Shutdown()
	n.network.Close()
	var closeErr error
	stopped := inBackground(func() {
		_ = shutdown.Error() // always nil
		<-loopsDone
		n.probes.Wait()
		n.network.beats.Wait()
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

func within(limit time.Duration, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
