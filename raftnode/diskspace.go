package raftnode

import (
	"os"

	"example.com/jobtracker/internal/daemon/diskspace"
)

// maxSpareBytes holds tens of thousands of kills and reports.
const maxSpareBytes = 16 << 20

// FitDisk adapts the log to the room that it has between snapshots, and should be called now and then.
//
// It also gives the log's file blocks beyond its end. Those are the one part of the disk that no other program
// can take, so the cluster keeps its quorum, and can be told to stop whatever has filled the rest.
func (n *Node) FitDisk(logBytes int64) error {
	n.snapshotBytes.Store(min(n.cfg.SnapshotBytes, uint64(max(logBytes/2, 1<<20))))
	file, err := os.OpenFile(n.disk.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if wanted := info.Size() + min(logBytes, maxSpareBytes); diskspace.Of(info) < wanted {
		return diskspace.Allocate(file, wanted)
	}
	return nil
}

// DiskUsed returns what the log and the snapshots take.
func (n *Node) DiskUsed() int64 { return diskspace.Used(n.cfg.Dir.Path(raftDir)) }

// LastSnapshot returns the index of the newest snapshot.
func (n *Node) LastSnapshot() uint64 { return n.snapshots.latest.Load() }

// SnapshotSoon asks for a snapshot, as soon as the last one has had its rest.
func (n *Node) SnapshotSoon() { n.snapshotWanted.Store(true) }
