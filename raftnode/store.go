package raftnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"example.com/jobtracker/internal/daemon/boltfile"
	"example.com/jobtracker/internal/daemon/datadir"
)

const (
	raftDir       = "raft"
	storeFile     = "raft.db"
	cachedEntries = 128
	// compactionStep keeps one deletion from holding up appends for long.
	compactionStep = 2048
)

var (
	keyTerm = []byte("CurrentTerm") // raft's own
	// keyOwner ties the store to the identity file beside it.
	keyOwner = []byte("Owner")
)

// boltStore is raft-boltdb with a checksum on everything, and writes that go through health.
type boltStore struct {
	*raftboltdb.BoltStore
	path   string
	dir    *datadir.Dir
	health *health
}

func openBoltStore(dir *datadir.Dir, health *health) (*boltStore, error) {
	s := &boltStore{path: dir.Path(raftDir, storeFile), dir: dir, health: health}
	if _, err := os.Stat(s.path); errors.Is(err, fs.ErrNotExist) {
		// A server that forgot its votes and entries must not return under its old ID.
		if dir.ClusterID() != "" {
			return nil, dir.Damaged(s.path, errors.New("it is missing"))
		}
		if err := createBoltStore(s.path, dir.ID()); err != nil {
			return nil, fmt.Errorf("cannot create %s: %w", s.path, err)
		}
	}
	if err := verifyPages(s.path); errors.Is(err, fs.ErrPermission) {
		return nil, err
	} else if err != nil {
		return nil, dir.Damaged(s.path, err)
	}
	var openErr error
	if err := boltfile.Survive(func() error { s.BoltStore, openErr = openBolt(s.path); return nil }); err != nil {
		return nil, dir.Damaged(s.path, err)
	}
	if errors.Is(openErr, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another program has locked %s; stop that first", s.path)
	} else if openErr != nil {
		return nil, fmt.Errorf("cannot open %s: %w", s.path, openErr)
	}
	if err := s.verifyContent(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func openBolt(path string) (*raftboltdb.BoltStore, error) {
	return raftboltdb.New(raftboltdb.Options{Path: path, MsgpackUseNewTimeFormat: true, BoltOptions: &bbolt.Options{
		Timeout: time.Second,
		// See docs/workarounds.md, "The free list is rewritten at each commit".
		NoFreelistSync: true,
		FreelistType:   bbolt.FreelistMapType,
	}})
}

// createBoltStore renames a finished store into place, so that an incomplete one is always damage.
func createBoltStore(path, owner string) error {
	temp, folder := path+".tmp", filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.RemoveAll(temp)); err != nil {
		return err
	}
	store, err := openBolt(temp)
	if err != nil {
		return err
	}
	if err := errors.Join(store.Set(keyOwner, addChecksum(keyOwner, []byte(owner))), store.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(temp, path), datadir.SyncDir(folder), datadir.SyncDir(filepath.Dir(folder)))
}

func (s *boltStore) verifyContent() error {
	if owner, _ := s.Get(keyOwner); string(owner) != s.dir.ID() {
		return s.dir.Damaged(s.path, fmt.Errorf("it was written by %q, and this server is %q", owner, s.dir.ID()))
	}
	return s.eachEntryAfter(0, func(*raft.Log) error { return nil })
}

func (s *boltStore) eachEntryAfter(after uint64, visit func(*raft.Log) error) error {
	first, last := s.bounds()
	for index := max(first, after+1); index <= last; index++ {
		var entry raft.Log
		if err := s.read(index, &entry); err != nil {
			return s.dir.Damaged(s.path, fmt.Errorf("log entry %d: %w", index, err))
		}
		if err := visit(&entry); err != nil {
			return err
		}
	}
	return nil
}

// bounds returns zeros for an empty log. raft-boltdb fails here only once closed or unmapped.
func (s *boltStore) bounds() (first, last uint64) {
	first, _ = s.FirstIndex()
	last, _ = s.LastIndex()
	return first, last
}

func (s *boltStore) read(index uint64, entry *raft.Log) error {
	if err := boltfile.Survive(func() error { return s.BoltStore.GetLog(index, entry) }); err != nil {
		return err
	}
	if entry.Index != index || !bytes.Equal(entry.Extensions, entryChecksum(entry)) {
		return errors.New("its checksum does not match")
	}
	entry.Extensions = nil
	return nil
}

// exitGoroutine ends the calling goroutine of raft's, in place of an error (docs/workarounds.md, "Storage errors panic").
// Its deferred calls answer whoever waits, and Shutdown still works.
func exitGoroutine() { runtime.Goexit() }

func (s *boltStore) GetLog(index uint64, entry *raft.Log) error {
	err := s.read(index, entry)
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) && s.health.closing.Err() == nil {
		_ = s.fail(fmt.Errorf("log entry %d: %w", index, err))
	}
	return err
}

// fail stops the server. A lost map is no damage (docs/workarounds.md, "A refused map is never made again").
func (s *boltStore) fail(cause error) error {
	if errors.Is(cause, bolterrors.ErrInvalidMapping) {
		return s.health.fail(fmt.Errorf("%s no longer fits this process's address space; raise its limit (ulimit -v), and start the server again", s.path))
	}
	return s.health.fail(s.dir.Damaged(s.path, cause))
}

func (s *boltStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *boltStore) StoreLogs(entries []*raft.Log) error {
	stored := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		copied := *entry
		copied.Extensions = entryChecksum(entry)
		stored[i] = &copied
	}
	return s.write(func() error { return s.BoltStore.StoreLogs(stored) })
}

func (s *boltStore) DeleteRange(from, to uint64) error {
	return s.write(func() error { return s.BoltStore.DeleteRange(from, to) })
}

func (s *boltStore) write(transaction func() error) error {
	return s.health.write(func() (err error) {
		if panicked := boltfile.Survive(func() error { err = transaction(); return nil }); panicked != nil {
			return s.fail(panicked)
		}
		if errors.Is(err, bolterrors.ErrInvalidMapping) {
			return s.fail(err)
		}
		return err
	})
}

func (s *boltStore) Set(key, value []byte) error {
	return s.write(func() error { return s.BoltStore.Set(key, addChecksum(key, value)) })
}

// Get returns nil for a key that is absent.
func (s *boltStore) Get(key []byte) ([]byte, error) {
	stored, err := s.BoltStore.Get(key)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	value, err := stripChecksum(key, stored)
	if err != nil {
		return nil, s.fail(err)
	}
	return value, nil
}

func (s *boltStore) SetUint64(key []byte, value uint64) error {
	if old, err := s.GetUint64(key); err == nil && old == value {
		return nil // raft rewrites its term at each start, which a bad disk would then hold up
	}
	err := s.Set(key, binary.BigEndian.AppendUint64(nil, value))
	// Term 1 is written only by the founding, which takes an error well.
	if err != nil && bytes.Equal(key, keyTerm) && value > 1 {
		exitGoroutine()
	}
	return err
}

func (s *boltStore) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if len(value) != 8 {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

// logStore is the log as raft sees it: cached, free of gaps, and never at odds
// with the latest snapshot.
type logStore struct {
	*raft.LogCache
	disk *boltStore
	// keepFrom returns the first entry that a follower which is catching up still needs.
	keepFrom func() uint64

	mu        sync.Mutex // orders writes, so that last is right
	last      uint64
	discarded atomic.Pointer[discardedLog]
}

// discardedLog stands in for entries that an installed snapshot showed to be
// wrong. raft still counts them as its log, and would refuse every append if it could not read them.
type discardedLog struct{ snapshotIndex, snapshotTerm, last uint64 }

func newLogStore(disk *boltStore, keepFrom func() uint64) *logStore {
	cache, _ := raft.NewLogCache(cachedEntries, disk) // it refuses only a size of 0
	_, last := disk.bounds()
	return &logStore{LogCache: cache, disk: disk, keepFrom: keepFrom, last: last}
}

func (s *logStore) GetLog(index uint64, entry *raft.Log) error {
	if d := s.discarded.Load(); d != nil && d.snapshotIndex <= index && index <= d.last {
		*entry = raft.Log{Index: index, Type: raft.LogNoop} // term 0 matches nothing, so it gets replaced
		if index == d.snapshotIndex {
			entry.Term = d.snapshotTerm
		}
		return nil
	}
	err := s.LogCache.GetLog(index, entry)
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		exitGoroutine()
	}
	return err
}

func (s *logStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *logStore) StoreLogs(entries []*raft.Log) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A gap means that a snapshot covers everything here.
	if s.last != 0 && entries[0].Index > s.last+1 {
		if err := s.deleteLocked(0, math.MaxUint64); err != nil {
			return err
		}
	}
	if err := s.LogCache.StoreLogs(entries); err != nil {
		return err
	}
	s.last = entries[len(entries)-1].Index
	s.discarded.Store(nil)
	return nil
}

func (s *logStore) DeleteRange(from, to uint64) error {
	if _, last := s.disk.bounds(); to >= last {
		return s.delete(from, to) // a conflicting tail goes in one transaction
	}
	for end := min(to+1, s.keepFrom()); from < end; from += compactionStep {
		if err := s.delete(from, min(from+compactionStep, end)-1); err != nil {
			return err
		}
	}
	return nil
}

func (s *logStore) delete(from, to uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deleteLocked(from, to)
}

func (s *logStore) deleteLocked(from, to uint64) error {
	err := s.LogCache.DeleteRange(from, to)
	_, s.last = s.disk.bounds()
	return err
}

// alignWith discards the log unless it agrees with a snapshot (docs/workarounds.md, "An install keeps a conflicting log").
func (s *logStore) alignWith(index, term uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, last := s.disk.bounds()
	if d := s.discarded.Load(); d != nil && index > d.snapshotIndex {
		last = d.last
	} else if last == 0 || index < first {
		return nil
	}
	var entry raft.Log
	if err := s.disk.GetLog(index, &entry); err == nil && entry.Term == term {
		return nil
	} else if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	s.discarded.Store(&discardedLog{snapshotIndex: index, snapshotTerm: term, last: last})
	return s.deleteLocked(0, math.MaxUint64)
}
