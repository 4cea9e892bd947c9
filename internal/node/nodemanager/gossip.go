package nodemanager

import (
	"context"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/membership"
)

// gossipInterval is how often gossip is given the host's usage and the node's health. It decides what to announce.
const gossipInterval = 500 * time.Millisecond

// join waits for the node's certificate and the cluster's ID, if it has never had them.
func (m *manager) join(ctx context.Context, dir *datadir.Dir) error {
	if err := m.enrol(ctx); err != nil {
		return err
	}
	return membership.LearnCluster(ctx, m.transport, dir, m.cfg.Join, m.log)
}

func (m *manager) startGossip() (stop func(leaving bool), err error) {
	gossip, err := membership.Start(membership.Config{Transport: m.transport, Join: m.cfg.Join, ProbeInterval: m.cfg.ProbeInterval, Keys: m.keyring.keys().GetGossip(), Logger: m.log,
		Leader: func() string { return m.link.connection().address },
		Self: membership.Member{ID: m.id, Name: m.cfg.Name, Role: datadir.NodeManager, Version: version.Version,
			Host: m.meter.Usage(), Labels: m.cfg.Labels, Problem: m.health.problem()}})
	if err != nil {
		return nil, err
	}
	m.gossip.Store(gossip)
	stopUpdates := start(func(ctx context.Context) {
		for loop.Sleep(ctx, gossipInterval) {
			usage, problem := m.meter.Usage(), m.health.problem()
			gossip.Update(func(self *membership.Member) { self.Host, self.Problem = usage, problem })
		}
	})
	stopFollowing := start(func(ctx context.Context) { m.followKeys(ctx, gossip) })
	return func(leaving bool) {
		stopFollowing()
		stopUpdates()
		if leaving {
			_ = gossip.Leave(leaveWait) // the ledger has heard already; gossip only informs
		}
		_ = gossip.Shutdown() // the port is closed next, whatever it says
	}, nil
}

func (m *manager) heldMemory() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.held().MemoryBytes
}
