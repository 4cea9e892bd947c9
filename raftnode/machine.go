package raftnode

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

const snapshotBufferBytes = 256 << 10

// machine fits a StateMachine to raft, and keeps everything from it after a fatal error.
type machine struct {
	state     StateMachine
	health    *health
	snapshots *snapshotStore

	// applied is exact (docs/workarounds.md, "AppliedIndex counts what is queued").
	applied atomic.Uint64
	// newEntries and newBytes count what was applied since the last snapshot.
	newEntries, newBytes atomic.Uint64
	// newNanos is how long that took, and snapshotNanos how long the last snapshot took to write or restore.
	newNanos, snapshotNanos atomic.Int64
}

var _ raft.ConfigurationStore = (*machine)(nil)

// Apply returns the commands' results as a []any, or an error.
func (m *machine) Apply(entry *raft.Log) any {
	if err := m.health.fatalError(); err != nil {
		return err
	}
	var results []any
	started := time.Now()
	err := m.catchPanic(func() (err error) {
		results, err = m.state.Apply(entry.Index, entry.Data)
		return err
	})
	if err != nil {
		return m.health.fail(fmt.Errorf("cannot apply log entry %d: %w", entry.Index, err))
	}
	m.applied.Store(entry.Index)
	m.newNanos.Add(int64(time.Since(started)))
	m.newEntries.Add(1)
	m.newBytes.Add(uint64(len(entry.Data)))
	return results
}

// StoreConfiguration must exist (docs/workarounds.md, "No snapshot after a change of servers").
func (m *machine) StoreConfiguration(index uint64, _ raft.Configuration) {
	if m.health.fatalError() == nil {
		m.applied.Store(index)
	}
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	if err := m.health.fatalError(); err != nil {
		return nil, err // it would claim entries that were never applied
	}
	return stateView{m.state.Snapshot()}, nil
}

// Restore is only ever given the newest snapshot. A failure is fatal, since the
// log that led to the old state may be gone.
func (m *machine) Restore(source io.ReadCloser) error {
	if err := m.health.fatalError(); err != nil {
		return err
	}
	index, started := m.snapshots.latest.Load(), time.Now()
	err := m.health.hook(StepRestore)
	if err == nil {
		err = m.catchPanic(func() error { return m.state.Restore(bufio.NewReaderSize(source, snapshotBufferBytes)) })
	}
	if errors.Is(err, errors.ErrUnsupported) { // too new, which rebuilding would not mend
		return m.health.fail(fmt.Errorf("cannot restore the snapshot of entry %d in %s: %w", index, m.snapshots.path, err))
	} else if err != nil {
		return m.health.fail(fmt.Errorf("cannot restore the snapshot of entry %d in %s: %w; to rebuild this server from its peers, move %s aside and start it again",
			index, m.snapshots.path, err, m.health.dir))
	}
	m.snapshotNanos.Store(int64(time.Since(started)))
	m.applied.Store(index)
	return nil
}

func (m *machine) catchPanic(call func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			m.health.log.Error("the state machine panicked", "panic", r, "stack", string(debug.Stack()))
			err = fmt.Errorf("the state machine panicked: %v", r)
		}
	}()
	return call()
}

type stateView struct{ io.WriterTo }

// Persist leaves closing or cancelling the sink to raft.
func (v stateView) Persist(sink raft.SnapshotSink) error {
	buffered := bufio.NewWriterSize(sink, snapshotBufferBytes)
	if _, err := v.WriteTo(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

func (stateView) Release() {}
