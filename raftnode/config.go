package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

// StateMachine is the replicated state. Its methods are called from one goroutine.
type StateMachine interface {
	// Apply applies one entry made by Config.Pack, and returns one result for
	// each of its commands, in order. An error stops this server.
	Apply(index uint64, entry []byte) (results []any, err error)
	// Snapshot cheaply returns a view that later calls do not change.
	Snapshot() io.WriterTo
	// Restore replaces all state with a snapshot's. An error stops this server.
	Restore(io.Reader) error
}

// Config describes a server. Dir, Transport, StateMachine and Pack are required.
type Config struct {
	Dir          *datadir.Dir
	Transport    *transport.Transport
	StateMachine StateMachine
	// Pack joins commands into a log entry. It is called once for each entry, in
	// log order, from one goroutine. An entry that was packed may fail to commit.
	Pack func(commands [][]byte) []byte
	// Unapplied, if set, is shown during Open each entry of commands that the log holds past the snapshot.
	// They are applied only once a leader is heard, and some may never be.
	Unapplied func(index uint64, entry []byte)

	// Lead runs while this server leads, starting once every earlier entry is
	// applied. ctx ends at step-down, and the next call waits for this one to
	// return. An error hands leadership over; if no other server takes it, Lead
	// is called again, possibly with the same term.
	Lead func(ctx context.Context, term uint64) error
	// Ready is asked before this server gets a vote, once it has caught up with
	// the log. It may block to do work, and is asked again until it returns nil.
	Ready func(ctx context.Context) error

	// Join lists addresses of servers. It may include this server's own.
	Join []string
	// Expect is how many empty servers form a new cluster. With 0, this server
	// only ever joins an existing one.
	Expect int

	// ElectionTimeout is how long a leader may be silent: 250 ms by default. It grows while elections fail.
	ElectionTimeout time.Duration
	// DiskTimeout is how long a write may take before this server stands aside: 3 s by default.
	DiskTimeout time.Duration
	// A snapshot is taken after SnapshotEntries entries (16,384 by default) or
	// SnapshotBytes of them (64 MiB), whichever comes first.
	SnapshotEntries, SnapshotBytes uint64
	// ReplayTime (5 s by default) brings a snapshot on sooner, once entries have taken that long
	// to apply, as they would again at a restart, and ten times as long as the last snapshot did.
	ReplayTime time.Duration
	// TrailingEntries (4,096 by default) are kept behind a snapshot for followers
	// that lag, or fewer if they would pass half of SnapshotBytes.
	TrailingEntries uint64

	// DiskHook, if set, is called before each Step. It injects faults by
	// blocking or by returning an error.
	DiskHook func(step string) error
	Logger   *slog.Logger
}

// The steps that Config.DiskHook is told of.
const (
	StepLog           = "log"            // a write of entries, a term or a vote, or a compaction
	StepSnapshotWrite = "snapshot-write" // a part of a snapshot, taken here or received
	StepSnapshotClose = "snapshot-close" // making a whole snapshot durable
	StepRestore       = "restore"        // loading a snapshot, at a start or after an install
)

const (
	// maxServers bounds the configuration, non-voters included.
	maxServers = 15
	// maxAppendEntries is low because an entry is itself a batch, and raft
	// reads this many into memory whatever their size.
	maxAppendEntries = 64
)

func (c *Config) setDefaults() {
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, 250*time.Millisecond) // many round trips and syncs, yet a failover within a second
	c.DiskTimeout = cmp.Or(c.DiskTimeout, 3*time.Second)                // a busy disk's stall should cause no election
	c.SnapshotEntries = cmp.Or(c.SnapshotEntries, 16384)
	c.SnapshotBytes = cmp.Or(c.SnapshotBytes, 64<<20)
	c.ReplayTime = cmp.Or(c.ReplayTime, 5*time.Second)
	c.TrailingEntries = cmp.Or(c.TrailingEntries, 4096)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Lead == nil {
		c.Lead = func(context.Context, uint64) error { return nil }
	}
	if c.Ready == nil {
		c.Ready = func(context.Context) error { return nil }
	}
	if c.DiskHook == nil {
		c.DiskHook = func(string) error { return nil }
	}
}

func (c *Config) validate() error {
	if c.Dir == nil || c.Transport == nil || c.StateMachine == nil || c.Pack == nil {
		return errors.New("a server needs a data folder, a transport, a state machine and a way to pack commands")
	}
	var errs []error
	if c.Expect < 0 || c.Expect > maxServers {
		errs = append(errs, fmt.Errorf("--expect is %d, and must be from 1 to %d", c.Expect, maxServers))
	}
	if c.Expect == 0 && len(c.Join) == 0 && c.Dir.ClusterID() == "" {
		errs = append(errs, errors.New("this server belongs to no cluster yet; give --expect to form one, or --join to enter one"))
	}
	if c.ElectionTimeout < 20*time.Millisecond {
		errs = append(errs, fmt.Errorf("the election timeout is %v, and must be at least 20ms", c.ElectionTimeout))
	}
	for _, address := range c.Join {
		if err := transport.CheckAddress(address); err != nil {
			errs = append(errs, fmt.Errorf("--join: %w", err))
		}
	}
	return errors.Join(errs...)
}

func (c *Config) raftConfig() *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID = raft.ServerID(c.Dir.ID())
	conf.HeartbeatTimeout, conf.ElectionTimeout, conf.LeaderLeaseTimeout = c.ElectionTimeout, c.ElectionTimeout, c.ElectionTimeout
	conf.MaxAppendEntries = maxAppendEntries
	conf.BatchApplyCh = false // docs/workarounds.md, "Shutdown leaves callers waiting"
	conf.ShutdownOnRemove = false
	conf.NoLegacyTelemetry = true
	conf.TrailingLogs = c.TrailingEntries
	conf.SnapshotThreshold = 1 << 62 // snapshotLoop decides, since it also counts bytes
	conf.Logger = newLibraryLogger(c.Logger)
	return conf
}
