package server

import (
	"context"
	"time"

	"example.com/jobtracker/internal/datadir"
	"example.com/jobtracker/internal/diskspace"
	"example.com/jobtracker/internal/leader"
	"example.com/jobtracker/internal/loop"
	"example.com/jobtracker/internal/quota"
	"example.com/jobtracker/internal/statepb"
)

// roomInterval is how soon limits follow a disk. Between two looks, the store guards the reserve by itself.
const roomInterval = time.Second

// measureRoom takes what Raft and the store use, which is nothing before they are open.
func (s *server) measureRoom(used int64) (quota.Room, error) {
	free, size, err := datadir.Space(s.dir.Path())
	return quota.Room{Disk: free + used, DiskSize: size, Memory: s.memory}, err
}

// room is this server's own. A disk that cannot be measured counts as full.
func (s *server) room() quota.Room {
	room, _ := s.measureRoom(s.raft.DiskUsed() + s.files.DiskUsed())
	return room
}

// keptFree returns the part of Raft's reserve that it has not used yet.
func (s *server) keptFree() int64 {
	<-s.wired
	return max(s.room().Reserve()-s.raft.DiskUsed(), 0)
}

// fitLog keeps Raft's log within this server's room.
func (s *server) fitLog(ctx context.Context) {
	for more, logged := true, false; more; more = loop.Sleep(ctx, roomInterval) {
		err := s.raft.FitDisk(s.room().Log())
		if err != nil && !logged && diskspace.IsFull(err) {
			s.Log.Warn("the disk is full, and the log is using its spare blocks; free some space", "dir", s.dir.Path())
		} else if err != nil && !logged {
			s.Log.Warn("cannot set blocks aside for the log", "error", err)
		}
		logged = err != nil
	}
}

// keepShares is a leader's duty: it has the limits follow the servers' disks, and holds jobs that outgrow them.
func (s *server) keepShares(ctx context.Context, term *leader.Term) {
	for more := true; more; more = loop.Sleep(ctx, roomInterval) {
		s.quota.SetRoom(quota.Common(s.service.Rooms(ctx)))
		if s.machine.View().Version() == 1 {
			continue
		}
		if jobs := s.quota.Overgrown(); len(jobs) > 0 {
			_, _ = term.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Schedule{Schedule: &statepb.Schedule{SetAside: jobs}}}) // The next look tries again.
		}
	}
}
