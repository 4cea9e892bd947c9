package nodemanager

import (
	"context"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/membership"
)

// gossipInterval is how often free capacity and health are compared with what gossip last heard.
const gossipInterval = 500 * time.Millisecond

// join waits for the node's certificate and the cluster's ID, if it has never had them.
func (m *manager) join(ctx context.Context, dir *datadir.Dir) error {
	if err := m.enrol(ctx); err != nil {
		return err
	}
	return membership.LearnCluster(ctx, m.transport, dir, m.cfg.Join, m.log)
}

func (m *manager) startGossip() (stop func(leaving bool), err error) {
	total := membership.Capacity{MilliCPUs: milli(m.capacity.Cpus), MemoryBytes: m.capacity.MemoryBytes, GPUs: m.capacity.Gpus}
	free, problem := m.freeOf(total), m.health.problem()
	gossip, err := membership.Start(membership.Config{Transport: m.transport, Join: m.cfg.Join, ProbeInterval: m.cfg.ProbeInterval, Keys: m.keyring.keys().GetGossip(), Logger: m.log,
		Leader: func() string { return m.link.connection().address },
		Self: membership.Member{ID: m.id, Name: m.cfg.Name, Role: datadir.NodeManager, Version: version.Version,
			Total: total, Free: free, Labels: m.cfg.Labels, Problem: problem}})
	if err != nil {
		return nil, err
	}
	m.gossip.Store(gossip)
	stopUpdates := start(func(ctx context.Context) {
		for loop.Sleep(ctx, gossipInterval) {
			if nowFree, nowProblem := m.freeOf(total), m.health.problem(); nowFree != free || nowProblem != problem {
				free, problem = nowFree, nowProblem
				gossip.Update(func(self *membership.Member) { self.Free, self.Problem = nowFree, nowProblem })
			}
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

func (m *manager) freeOf(total membership.Capacity) membership.Capacity {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.held()
	return membership.Capacity{MilliCPUs: max(total.MilliCPUs-held.MilliCPUs, 0),
		MemoryBytes: max(total.MemoryBytes-held.MemoryBytes, 0), GPUs: max(total.GPUs-int64(len(held.GPUs)), 0)}
}
