package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
)

// WatchHost adds a server's disk, gossip and load to the registry.
func (m *Metrics) WatchHost(dataDir string, gossip func() []membership.Member, gate *admission.Gate) {
	m.registry.MustRegister(exporter.Collector(func(s exporter.Sink) {
		s.Host(dataDir)
		membership.ExportCounts(s, gossip())
		for _, load := range gate.Loads() {
			s.Gauge("admission_places", "Room that calls under way take.", load.Taken, "class", load.Class)
			s.Gauge("admission_places_limit", "All the room for a class of calls.", load.Room, "class", load.Class)
			s.Counter("admission_refused_total", "Calls that were told to try again later.", load.Refused, "class", load.Class)
		}
	}))
}

// replication sends how the servers stand. Only the leader knows that of the others.
func collectReplication(s exporter.Sink, status raftnode.Status) {
	s.Counter("raft_elections_total", "Elections since the cluster's epoch began, failed ones and hand-overs included.", int64(max(status.Term, 1)-1))
	s.Gauge("raft_commit_index", "The last log entry known here to be committed.", int64(status.CommitIndex))
	if !status.LastContact.IsZero() {
		s.Add(prometheus.GaugeValue, "raft_last_contact_seconds", "The time since this server heard from a leader.", time.Since(status.LastContact).Seconds())
	}
	if status.State != raftnode.Leader {
		return
	}
	var voters, sound int64
	for _, server := range status.Servers {
		voters, sound = voters+exporter.OneIf(server.Voter), sound+exporter.OneIf(server.Voter && server.Reachable && server.Problem == "")
		// A replacement shares its predecessor's name for a while, so the ID is a label too.
		s.Gauge("raft_server_up", "1 if a server answers the leader.", exporter.OneIf(server.Reachable), "server", server.Name, "id", server.ID)
		s.Gauge("raft_server_lag_entries", "The leader's entries that a server is not known to hold.", max(int64(status.LastIndex)-int64(server.MatchIndex), 0), "server", server.Name, "id", server.ID)
	}
	s.Gauge("raft_failures_tolerated", "How many more servers may fail before the quorum is lost.", max(sound-voters/2-1, 0))
}
