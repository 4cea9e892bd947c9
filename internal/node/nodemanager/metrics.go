package nodemanager

import (
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/server/metrics"
)

func (m *manager) measure() metrics.Node {
	node := metrics.Node{DataDir: m.folders.data, Healthy: m.health.problem() == "", Connected: m.link.isConnected(), Capacity: resource.FromAPI(m.capacity)}
	if gossip := m.gossip.Load(); gossip != nil {
		node.Gossip = gossip.Members()
	}
	if m.keyring != nil {
		node.Expiry = m.keyring.held.Load().Expires
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.held()
	_, logs := m.history.ledger.Held("")
	node.Used, node.LogBytes = resource.Amount{MilliCPU: held.MilliCPUs, Memory: held.MemoryBytes, GPUs: int64(len(held.GPUs))}, logs.Bytes
	for _, a := range m.attempts {
		switch a.phase {
		case running:
			node.Running++
		case queued, reserved, preparing:
			node.Waiting++
		}
	}
	return node
}
