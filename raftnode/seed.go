package raftnode

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

// A seed is the log and snapshot with which a restored or recovered cluster begins. It is written under
// a temporary name, and takes effect when it is renamed to seedDir.
// What follows that is repeated after a crash, so a folder never has one history's log and the other's ID.
const (
	seedDir         = "raft.next"
	seedClusterFile = "cluster"
	// replacedDir keeps the log that a seed replaced.
	replacedDir = "raft.replaced"
)

// History describes the log of a stopped server.
type History struct {
	LastIndex, LastTerm uint64
	Servers             []Server
}

// Replay applies all that a stopped server holds to state. Whether its last entries were committed
// cannot be known, and they count as if they were.
func Replay(dir *datadir.Dir, state StateMachine, progress func(done, total uint64)) (History, error) {
	if err := adoptSeed(dir); err != nil {
		return History{}, err
	}
	cfg := &Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)}
	cfg.setDefaults()
	closed, cancel := context.WithCancel(context.Background())
	cancel() // so that a failed write is not repeated
	health := newHealth(closed, cfg, new(loop.Signal))
	disk, err := openBoltStore(dir, health)
	if err != nil {
		return History{}, err
	}
	defer disk.Close()
	snapshots, err := openSnapshotStore(cfg, health, newLogStore(disk, newPeers(cfg).keepFrom))
	if err != nil {
		return History{}, err
	}
	latest, err := snapshots.restoreLatest(state)
	if err != nil {
		return History{}, err
	}
	history, configuration := History{LastIndex: latest.Index, LastTerm: latest.Term}, latest.Configuration
	_, last := disk.bounds()
	err = disk.eachEntryAfter(latest.Index, func(entry *raft.Log) (err error) {
		switch entry.Type {
		case raft.LogCommand:
			_, err = state.Apply(entry.Index, entry.Data)
		case raft.LogConfiguration:
			configuration = raft.DecodeConfiguration(entry.Data)
		}
		history.LastIndex, history.LastTerm = entry.Index, entry.Term
		progress(entry.Index-latest.Index, last-latest.Index)
		return err
	})
	for _, s := range configuration.Servers {
		history.Servers = append(history.Servers, serverAt(s.Address, s.Suffrage == raft.Voter))
	}
	return history, err
}

func (s *snapshotStore) restoreLatest(state StateMachine) (*raft.SnapshotMeta, error) {
	all, err := s.List()
	if err != nil || len(all) == 0 {
		return &raft.SnapshotMeta{}, err
	}
	meta, content, err := s.Open(all[0].ID)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return meta, state.Restore(content)
}

// Seed makes a stopped server the only one of a new cluster, whose log begins after index with
// the given state. Empty servers can then join it. The server learns its own address when it starts.
func Seed(dir *datadir.Dir, clusterID string, index uint64, state io.WriterTo) error {
	temp := dir.Path(seedDir + ".tmp")
	err := os.RemoveAll(temp)
	if err == nil {
		err = writeSeed(temp, dir.ID(), clusterID, index, state)
	}
	if err == nil {
		err = os.Rename(temp, dir.Path(seedDir))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot write the new log in %s, and nothing has changed: %w", dir.Path(), err), os.RemoveAll(temp))
	}
	return adoptSeed(dir)
}

func writeSeed(folder, id, clusterID string, index uint64, state io.WriterTo) error {
	const term = 1
	path := filepath.Join(folder, storeFile)
	if err := createBoltStore(path, id); err != nil {
		return err
	}
	store, err := openBolt(path)
	if err != nil {
		return err
	}
	if err := errors.Join(store.Set(keyTerm, addChecksum(keyTerm, binary.BigEndian.AppendUint64(nil, term))), store.Close()); err != nil {
		return err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(folder, 1, newLibraryLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	configuration := founders{target(id, "")}.configuration()
	_, encoder := raft.NewInmemTransport("") // only its encoding of addresses is used
	sink, err := snapshots.Create(raft.SnapshotVersionMax, index, term, configuration, index, encoder)
	if err != nil {
		return err
	}
	if _, err = sink.Write(snapshotHeader(index, term, configuration, index)); err == nil {
		err = stateView{state}.Persist(sink)
	}
	if err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return datadir.WriteFile(filepath.Join(folder, seedClusterFile), []byte(clusterID), 0o600)
}

// adoptSeed puts a finished seed, if there is one, in the place of the log.
func adoptSeed(dir *datadir.Dir) error {
	clusterID, err := os.ReadFile(dir.Path(seedDir, seedClusterFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = dir.Succeed(string(clusterID))
	}
	if _, absent := os.Stat(dir.Path(raftDir)); err == nil && absent == nil {
		err = errors.Join(os.RemoveAll(dir.Path(replacedDir)), os.Rename(dir.Path(raftDir), dir.Path(replacedDir)))
	}
	if err == nil {
		err = errors.Join(os.Rename(dir.Path(seedDir), dir.Path(raftDir)), datadir.SyncDir(dir.Path()))
	}
	if err != nil {
		return fmt.Errorf("cannot finish the restore or recovery in %s; mend the cause and start the server: %w", dir.Path(), err)
	}
	return nil
}
