package server

import (
	"context"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/diskspace"
)

// roomInterval is how soon limits follow a disk. Between two looks, the store guards the reserve by itself.
const roomInterval = time.Second

// room is this server's own. A disk that cannot be measured counts as full.
func (s *server) room() quota.Room {
	free, size, _ := datadir.Space(s.dir.Path())
	return s.withStore(quota.Room{Disk: free/s.serversOnDisk() + s.raft.DiskUsed() + s.store.DiskUsed(), DiskSize: size, Memory: s.memory})
}

// withStore adds this server's settings for the store. Nothing leaves the disks at cluster version 1.
func (s *server) withStore(room quota.Room) quota.Room {
	room.StoreSize, room.External = s.StoreBytes, s.Store != "" && s.machine.View().Version() > 1
	return room
}

// serversOnDisk counts those that use this one's disk, itself too. Each needs a reserve of its own.
func (s *server) serversOnDisk() int64 {
	count := int64(1)
	for _, server := range s.raft.Servers() {
		if member := s.member(server.ID); server.ID != s.dir.ID() && member.Disk != "" && member.Disk == s.disk {
			count++
		}
	}
	return count
}

// keptFree returns the part of Raft's reserves on this disk that is not used yet.
func (s *server) keptFree() int64 {
	<-s.wired
	return s.serversOnDisk() * max(s.room().Reserve()-s.raft.DiskUsed(), 0)
}

// fitLog keeps Raft's log within this server's room.
func (s *server) fitLog(ctx context.Context) {
	logged := false
	for ctx.Err() == nil {
		err := s.raft.FitDisk(s.room().Log())
		if err != nil && !logged && diskspace.IsFull(err) {
			s.Log.Warn("the disk is full, and the log is using its spare blocks; free some space", "dir", s.dir.Path())
		} else if err != nil && !logged {
			s.Log.Warn("cannot set blocks aside for the log", "error", err)
		}
		logged = err != nil
		loop.Sleep(ctx, roomInterval)
	}
}
