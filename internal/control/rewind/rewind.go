// Package rewind starts a new cluster from an old one's state: that of a backup, or that of a server
// which has outlived its quorum. It works on the data folder of a stopped server.
//
// Both drop some history, so both begin a new epoch under a new cluster ID. A crash on the way
// leaves the folder in either the old cluster or the new one.
package rewind

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"syscall"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/backup"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/raftnode"
)

// NewEpoch is one that has been worked out, and is written only by Commit. It holds the folder's lock until Close.
type NewEpoch struct {
	// Server is the name of the new cluster's first server.
	Server                  string
	OldClusterID, ClusterID string
	// Before is the state that was found, and After the one that the new cluster starts from.
	Before, After *fsm.View
	// KnownUntil is when the history that survives ends.
	KnownUntil time.Time
	// Log is set by Recover.
	Log raftnode.History
	fsm.Rewound
	// Store says what the new cluster has of the store. What is left out is lost.
	Store backup.Inventory
	// LackingOutput are the jobs that had logs, results or input in a sealed segment that is lost.
	LackingOutput []string

	dir *datadir.Dir
}

// Restore reads a backup, and puts what it holds of the store into a data folder that belongs to no cluster.
func Restore(archive io.Reader, path, name string, now time.Time) (*NewEpoch, error) {
	if err := checkOwner(path); err != nil {
		return nil, err
	}
	dir, err := datadir.Open(path, name, datadir.Server)
	if err != nil {
		return nil, err
	}
	return prepare(dir, func(e *NewEpoch, files folder) error {
		if id := dir.ClusterID(); id != "" {
			return fmt.Errorf("%s holds the state of cluster %s; move it aside, and restore into an empty folder", dir.Path(), id)
		}
		contents, err := backup.Read(archive, files)
		if err != nil {
			return err
		}
		e.OldClusterID, e.KnownUntil = contents.Manifest.ClusterID, contents.Manifest.Taken
		return e.beginEpoch(contents.State, "restored from a backup", contents.Copies, now)
	})
}

// Recover reads all that a stopped server holds. progress is told how far each step of that has come.
func Recover(path string, now time.Time, progress func(step string, done, total int64)) (*NewEpoch, error) {
	if err := checkOwner(path); err != nil {
		return nil, err
	}
	dir, err := datadir.OpenExisting(path, datadir.Server)
	if err != nil {
		return nil, err
	}
	return prepare(dir, func(e *NewEpoch, files folder) (err error) {
		state := fsm.New(slog.New(slog.DiscardHandler))
		if dir.ClusterID() != "" {
			e.Log, err = raftnode.Replay(dir, state, func(done, total uint64) { progress("reading the log", int64(done), int64(total)) })
			if err != nil {
				return fmt.Errorf("this server cannot be recovered from; use another, or a backup: %w", err)
			}
		}
		meta := state.View().Meta()
		if meta.Index == 0 {
			return fmt.Errorf("%s holds no state; recover from another server, or restore a backup", dir.Path())
		}
		copies, err := files.soundCopies(state.View(), func(done, total int64) { progress("checking the store", done, total) })
		if err != nil {
			return err
		}
		e.OldClusterID, e.KnownUntil = dir.ClusterID(), time.UnixMicro(meta.WallMicros)
		return e.beginEpoch(state, "recovered from a lost quorum", copies, now)
	})
}

func prepare(dir *datadir.Dir, fill func(*NewEpoch, folder) error) (*NewEpoch, error) {
	e := &NewEpoch{Server: dir.Name(), dir: dir}
	files, err := store.Open(store.Config{DataDir: dir.Path()})
	if err == nil {
		defer files.Close()
		err = fill(e, folder{files})
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *NewEpoch) beginEpoch(state *fsm.Machine, cause string, copies backup.Copies, now time.Time) error {
	e.Before = state.View()
	lost, onDisk := sortFiles(e.Before, copies)
	e.Store, e.LackingOutput = copies.Inventory(e.Before), jobsWithPiecesIn(e.Before, lost)
	meta := e.Before.Meta()
	// To the second, so that two clusters made from one backup do not share their job IDs.
	clock, err := strconv.ParseUint(now.UTC().Format("20060102150405"), 10, 64)
	if err != nil {
		return fmt.Errorf("this machine's clock says %s; set it right", now)
	}
	epoch := max(clock, meta.Stamp+1, meta.Epoch+1)
	// The log goes on from the old index, since indexes are the generations of the store's files.
	e.Rewound, err = state.BeginEpoch(fsm.Rewind{Epoch: epoch, Index: meta.Index + 1, WallMicros: now.UnixMicro(), Cause: cause, LostFiles: lost, FilesOnDisk: onDisk})
	e.After, e.ClusterID = state.View(), datadir.SuccessorID(e.OldClusterID, epoch)
	return err
}

// LastJob returns the ID of the newest job that survives, or "".
func (e *NewEpoch) LastJob() string {
	if job, _ := e.Before.FindJob("last", ""); job != nil {
		return fsm.JobID(job).String()
	}
	return ""
}

// Commit makes the folder that of the new cluster's first server.
func (e *NewEpoch) Commit() error {
	return raftnode.Seed(e.dir, e.ClusterID, e.After.Meta().Index, e.After)
}

// Close releases the folder.
func (e *NewEpoch) Close() { _ = e.dir.Close() } // it only drops a lock

// checkOwner keeps root from leaving files that the server's own account cannot read.
func checkOwner(path string) error {
	if info, err := os.Stat(path); err == nil {
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() && os.Geteuid() == 0 {
			return fmt.Errorf("%s belongs to user %d, who could not read files written by root; run this as that user, with sudo -u '#%d'", path, owner, owner)
		}
	}
	return nil
}
