package server

import (
	"context"
	"time"
)

// recordHistory notes the cluster's use and its leaders, for the web pages.
func (s *server) recordHistory(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		changed, status := s.raft.LeaderChanged(), s.raft.Status()
		s.history.NoteLeader(time.Now(), status.Leader.Name, status.Term)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-ticker.C:
			view := s.machine.View()
			s.history.NoteUse(time.Now(), view.QueueUse("", "").Used.API(), view.Capacity().API())
		}
	}
}
