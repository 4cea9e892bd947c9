package server

import (
	"context"
	"fmt"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/membership"
)

// runGossip waits for the cluster's ID, which keeps the gossip of two clusters apart.
func (s *server) runGossip(ctx context.Context) error {
	select {
	case <-s.raft.Formed():
	case <-ctx.Done():
		return nil
	}
	var keys [][]byte
	if !s.Insecure {
		keys = s.credentials().GossipKeys
	}
	gossip, err := membership.Start(membership.Config{
		Transport: s.port, Keys: keys, Join: s.Join, ProbeInterval: s.ProbeInterval, Logger: s.Log,
		Self: membership.Member{ID: s.dir.ID(), Name: s.Name, Role: datadir.Server, Version: version.Version, YARNAddress: s.yarnAddress(), Disk: s.disk},
	})
	if err != nil {
		return err
	}
	s.gossip.Store(gossip)
	<-ctx.Done()
	_ = gossip.Leave(shutdownTimeout / 2) // Those who miss it find this server dead, which is as good.
	return gossip.Shutdown()
}

// member returns what gossip knows of a member, or zero.
func (s *server) member(id string) (member membership.Member) {
	if gossip := s.gossip.Load(); gossip != nil {
		member, _ = gossip.Member(id)
	}
	return member
}

func (s *server) members() []membership.Member {
	if gossip := s.gossip.Load(); gossip != nil {
		return gossip.Members()
	}
	return nil
}

const successorInterval = 3 * time.Second

// stopIfReplaced stops a server of an epoch that was given up. With enough others of that epoch it
// would otherwise elect a leader, and take jobs beside the new cluster.
func (s *server) stopIfReplaced(ctx context.Context) error {
	for {
		if successor, found := membership.FindSuccessor(ctx, s.port, s.Join); found && s.port.ClusterID() != "" {
			return fmt.Errorf("cluster %s was restored or recovered as %s, which answers at %s; to add this server to it, move %s aside and start it again",
				s.port.ClusterID(), successor.ClusterID, successor.Address, s.dir.Path())
		}
		if !loop.Sleep(ctx, successorInterval) {
			return nil
		}
	}
}
