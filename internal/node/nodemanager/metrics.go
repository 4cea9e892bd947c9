package nodemanager

import (
	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/membership"
)

func (m *manager) collectMetrics(s exporter.Sink) {
	s.Host(m.folders.data)
	var members []membership.Member
	if gossip := m.gossip.Load(); gossip != nil {
		members = gossip.Members()
	}
	membership.ExportCounts(s, members)
	s.Gauge("node_healthy", "1 if this node's own checks pass.", exporter.OneIf(m.health.problem() == ""))
	s.Gauge("node_connected", "1 if this node has a stream to the leader.", exporter.OneIf(m.link.isConnected()))
	if m.keyring != nil {
		s.Gauge("certificate_expiry_timestamp_seconds", "When this node's certificate, or an authority that it depends on, expires.", m.keyring.held.Load().Expires.Unix())
	}

	m.mu.Lock()
	held := m.held()
	_, logs := m.history.ledger.Held("")
	var started, starting int64
	for _, a := range m.attempts {
		switch a.phase {
		case running:
			started++
		case queued, reserved, preparing:
			starting++
		}
	}
	m.mu.Unlock()
	s.Gauge("node_attempts", "Attempts on this node.", started, "phase", "running")
	s.Gauge("node_attempts", "Attempts on this node.", starting, "phase", "starting")
	s.Resources("node_capacity", "that this node offers.", resource.FromAPI(m.capacity))
	s.Resources("node_used", "held by this node's attempts.", resource.Amount{MilliCPU: held.MilliCPUs, Memory: held.MemoryBytes, GPUs: int64(len(held.GPUs))})
	s.Gauge("node_log_bytes", "The size of the logs that are kept of ended attempts.", logs.Bytes)
}
