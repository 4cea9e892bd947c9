package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
)

func (c Server) collectSelf(s exporter.Sink) {
	s.Host(c.DataDir)
	membership.ExportCounts(s, c.Members())
	if c.Credentials != nil {
		s.Gauge("certificate_expiry_timestamp_seconds", "When this server's certificate, or an authority that it depends on, expires.", c.Credentials().Expires.Unix())
	}
	for _, load := range c.Gate.Loads() {
		s.Gauge("admission_places", "Room that calls under way take.", load.Taken, "class", load.Class)
		s.Gauge("admission_places_limit", "All the room for a class of calls.", load.Room, "class", load.Class)
		s.Counter("admission_refused_total", "Calls that were told to try again later.", load.Refused, "class", load.Class)
	}
}

func collectRaft(s exporter.Sink, status raftnode.Status) {
	s.Gauge("raft_is_leader", "1 if this server leads.", exporter.OneIf(status.State == raftnode.Leader))
	s.Gauge("raft_has_leader", "1 if this server knows a leader.", exporter.OneIf(status.Leader.ID != ""))
	s.Gauge("raft_term", "The Raft term, which each election raises.", int64(status.Term))
	s.Gauge("raft_applied_index", "The last log entry applied here.", int64(status.AppliedIndex))
	s.Gauge("raft_queued_commands", "Commands that wait for a place in the log.", int64(status.Queued))
	s.Gauge("disk_problem", "1 if this server's disk is full, failing or hung.", exporter.OneIf(status.Problem != ""))
	s.Counter("raft_elections_total", "Elections since the cluster's epoch began, failed ones and hand-overs included.", int64(max(status.Term, 1)-1))
	s.Gauge("raft_commit_index", "The last log entry known here to be committed.", int64(status.CommitIndex))
	if !status.LastContact.IsZero() {
		s.Add(prometheus.GaugeValue, "raft_last_contact_seconds", "The time since this server heard from a leader.", time.Since(status.LastContact).Seconds())
	}
	// Only the leader knows how the other servers stand.
	if status.State != raftnode.Leader {
		return
	}
	var voters, sound int64
	for _, server := range status.Servers {
		voters += exporter.OneIf(server.Voter)
		sound += exporter.OneIf(server.Voter && server.Reachable && server.Problem == "")
		// A replacement shares its predecessor's name for a while, so the ID is a label too.
		s.Gauge("raft_server_up", "1 if a server answers the leader.", exporter.OneIf(server.Reachable), "server", server.Name, "id", server.ID)
		s.Gauge("raft_server_lag_entries", "The leader's entries that a server is not known to hold.", max(int64(status.LastIndex)-int64(server.MatchIndex), 0), "server", server.Name, "id", server.ID)
	}
	s.Gauge("raft_failures_tolerated", "How many more servers may fail before the quorum is lost.", max(sound-voters/2-1, 0))
}
