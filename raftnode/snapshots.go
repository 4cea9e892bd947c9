package raftnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

const (
	snapshotRetryInterval = 2 * time.Second
	// snapshotRest times a snapshot's duration passes before the next, so that a
	// large state is not rewritten without pause.
	snapshotRest = 4
	// replayWorth keeps the snapshots that Config.ReplayTime brings on to a tenth of the work of applying.
	replayWorth = 10
)

// snapshotStore is raft's file store, which checksums the state, with a checksum
// on the description too and with damage reported (docs/workarounds.md, "A snapshot's description is trusted").
type snapshotStore struct {
	*raft.FileSnapshotStore
	path   string
	dir    *datadir.Dir
	health *health
	logs   *logStore
	// latest is the index of the newest snapshot.
	latest atomic.Uint64
}

func openSnapshotStore(cfg *Config, health *health, logs *logStore) (*snapshotStore, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(cfg.Dir.Path(raftDir), 1, newLibraryLogger(cfg.Logger))
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", cfg.Dir.Path(raftDir), err)
	}
	s := &snapshotStore{FileSnapshotStore: files, path: cfg.Dir.Path(raftDir, "snapshots"), dir: cfg.Dir, health: health, logs: logs}
	folders, err := s.removeUnfinished()
	if err != nil {
		return nil, err
	}
	usable, err := s.List()
	if err != nil {
		return nil, err
	}
	var latest raft.SnapshotMeta
	if len(usable) > 0 {
		latest = *usable[0]
		_, state, err := s.Open(latest.ID)
		if err != nil {
			return nil, s.damaged(latest.ID, err)
		}
		state.Close()
	} else if len(folders) > 0 {
		return nil, s.damaged(folders[0], errors.New("its description cannot be read"))
	}
	first, last := logs.disk.bounds()
	if first > latest.Index+1 {
		return nil, s.damaged("", fmt.Errorf("no snapshot holds entries %d to %d", latest.Index+1, first-1))
	}
	// A crash may have come between installing a snapshot and discarding the log.
	if last != 0 {
		if err := logs.alignWith(latest.Index, latest.Term); err != nil {
			return nil, err
		}
		logs.discarded.Store(nil)
	}
	s.latest.Store(latest.Index)
	return s, nil
}

// removeUnfinished clears what a crash left, and returns the other folders.
func (s *snapshotStore) removeUnfinished() (finished []string, err error) {
	entries, err := os.ReadDir(s.path)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".tmp") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.path, entry.Name())))
		} else if entry.IsDir() {
			finished = append(finished, entry.Name())
		}
	}
	return finished, err
}

func (s *snapshotStore) damaged(id string, cause error) error {
	return s.health.fail(s.dir.Damaged(filepath.Join(s.path, id), cause))
}

func snapshotHeader(index, term uint64, configuration raft.Configuration, configurationIndex uint64) []byte {
	return checksum(fmt.Appendf(nil, "%d %d %d", index, term, configurationIndex), raft.EncodeConfiguration(configuration))
}

func (s *snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := s.FileSnapshotStore.Open(id)
	if _, unopened := errors.AsType[*fs.PathError](err); unopened {
		return nil, nil, err // a newer snapshot may just have replaced it
	}
	if err != nil {
		return nil, nil, s.damaged(id, err)
	}
	header := make([]byte, checksumBytes)
	_, err = io.ReadFull(state, header)
	file, statErr := os.Stat(filepath.Join(s.path, id, "state.bin"))
	if err != nil || statErr == nil && file.Size() != meta.Size ||
		!bytes.Equal(header, snapshotHeader(meta.Index, meta.Term, meta.Configuration, meta.ConfigurationIndex)) {
		state.Close()
		return nil, nil, s.damaged(id, errors.New("its description does not match its content"))
	}
	meta.Size -= checksumBytes
	return meta, state, nil
}

func (s *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, trans raft.Transport,
) (raft.SnapshotSink, error) {
	files, err := s.FileSnapshotStore.Create(version, index, term, configuration, configurationIndex, trans)
	if err != nil {
		s.probeDisk()
		return nil, err
	}
	sink := &snapshotSink{SnapshotSink: files, store: s, index: index, term: term}
	if _, err := sink.Write(snapshotHeader(index, term, configuration, configurationIndex)); err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return sink, nil
}

// probeDisk follows a failed write of a snapshot, which is given up so that its
// space is freed. If even a small write fails, the server stands aside.
func (s *snapshotStore) probeDisk() { _ = s.logs.disk.Set([]byte("Probe"), nil) }

type snapshotSink struct {
	raft.SnapshotSink
	store       *snapshotStore
	index, term uint64
	writeFailed bool
}

func (s *snapshotSink) Write(p []byte) (n int, err error) {
	if err = s.store.health.hook(StepSnapshotWrite); err == nil {
		n, err = s.SnapshotSink.Write(p)
	}
	s.writeFailed = s.writeFailed || err != nil
	return n, err
}

func (s *snapshotSink) Cancel() error {
	_ = s.SnapshotSink.Cancel() // after a failed write, this fails too and leaves the files
	err := os.RemoveAll(filepath.Join(s.store.path, s.ID()+".tmp"))
	if s.writeFailed {
		s.store.probeDisk()
	}
	return err
}

func (s *snapshotSink) Close() error {
	err := s.store.health.hook(StepSnapshotClose)
	if err == nil {
		err = s.SnapshotSink.Close()
	}
	if err != nil {
		s.writeFailed = true
		return errors.Join(err, s.Cancel())
	}
	s.store.latest.Store(max(s.index, s.store.latest.Load()))
	return s.store.logs.alignWith(s.index, s.term)
}

// Snapshot takes a snapshot now, and compacts the log behind it.
func (n *Node) Snapshot() error {
	n.snapshotMu.Lock()
	defer n.snapshotMu.Unlock()
	if err := n.health.problem(); err != nil {
		return err
	}
	entries, size := n.machine.newEntries.Load(), n.machine.newBytes.Load()
	nanos, started := n.machine.newNanos.Load(), time.Now()
	trailing := n.cfg.TrailingEntries
	if size > 0 {
		trailing = max(1, min(trailing, entries*(n.snapshotBytes.Load()/2)/size))
	}
	n.reloadConfig(func(conf *raft.ReloadableConfig) { conf.TrailingLogs = trailing })
	if err := n.raft.Snapshot().Error(); err != nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		err = fmt.Errorf("cannot write a snapshot to %s: %w", n.snapshots.path, err)
		n.snapshotErr.Store(&err)
		return err
	}
	n.snapshotErr.Store(nil)
	n.snapshotWanted.Store(false)
	// Entries that were applied meanwhile count towards the next.
	n.machine.newEntries.Add(-entries)
	n.machine.newBytes.Add(-size)
	n.machine.newNanos.Add(-nanos)
	if entries > 0 {
		n.machine.snapshotNanos.Store(int64(time.Since(started)))
	}
	return nil
}

func (n *Node) snapshotIsDue() bool {
	m := n.machine
	logIsLong := m.newEntries.Load() >= n.cfg.SnapshotEntries || m.newBytes.Load() >= n.snapshotBytes.Load()
	replayIsSlow := m.newNanos.Load() >= max(int64(n.cfg.ReplayTime), replayWorth*m.snapshotNanos.Load())
	return logIsLong || replayIsSlow || n.snapshotWanted.Load() || n.snapshotErr.Load() != nil
}

func (n *Node) snapshotLoop(ctx context.Context) {
	var rest time.Duration
	for loop.Sleep(ctx, max(rest, n.cfg.ElectionTimeout/2)) {
		rest = 0
		if !n.snapshotIsDue() || n.health.problem() != nil {
			continue
		}
		started := time.Now()
		err := n.Snapshot()
		rest = min(snapshotRest*time.Since(started), time.Minute)
		if err != nil && ctx.Err() == nil {
			n.log.Error("the log cannot be compacted", "error", err)
			rest = snapshotRetryInterval
		}
	}
}
