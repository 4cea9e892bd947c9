package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
)

// collectFunc describes nothing, since which series exist depends on the moment.
type collectFunc func(sink)

func (collectFunc) Describe(chan<- *prometheus.Desc)       {}
func (f collectFunc) Collect(out chan<- prometheus.Metric) { f(out) }

func truth(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// host sends what servers and node managers both have.
func (s sink) host(dataDir string, gossip []membership.Member) {
	s.gauge("build_info", "1, with the release that runs here.", 1, "version", version.Version)
	if free, total, err := datadir.Space(dataDir); err == nil {
		s.gauge("disk_free_bytes", "Free space on the disk of the data folder.", free)
		s.gauge("disk_size_bytes", "The size of the disk of the data folder.", total)
	}
	counts := map[[2]string]int64{}
	for _, member := range gossip {
		counts[[2]string{string(member.Role), string(member.State)}]++
	}
	for _, role := range []datadir.Role{datadir.Server, datadir.NodeManager} {
		for _, state := range []membership.State{membership.Alive, membership.Dead, membership.Left} {
			s.gauge("gossip_members", "Members as gossip knows them here.", counts[[2]string{string(role), string(state)}], "role", string(role), "state", string(state))
		}
	}
}

// WatchHost adds a server's disk, gossip and load to the registry.
func (m *Metrics) WatchHost(dataDir string, gossip func() []membership.Member, gate *admission.Gate) {
	m.registry.MustRegister(collectFunc(func(s sink) {
		s.host(dataDir, gossip())
		for _, load := range gate.Loads() {
			s.gauge("admission_places", "Room that calls under way take.", load.Taken, "class", load.Class)
			s.gauge("admission_places_limit", "All the room for a class of calls.", load.Room, "class", load.Class)
			s.counter("admission_refused_total", "Calls that were told to try again later.", load.Refused, "class", load.Class)
		}
	}))
}

// replication sends how the servers stand. Only the leader knows that of the others.
func (s sink) replication(status raftnode.Status) {
	s.counter("raft_elections_total", "Elections since the cluster's epoch began, failed ones and hand-overs included.", int64(max(status.Term, 1)-1))
	s.gauge("raft_commit_index", "The last log entry known here to be committed.", int64(status.CommitIndex))
	if !status.LastContact.IsZero() {
		s.add(prometheus.GaugeValue, "raft_last_contact_seconds", "The time since this server heard from a leader.", time.Since(status.LastContact).Seconds())
	}
	if status.State != raftnode.Leader {
		return
	}
	var voters, sound int64
	for _, server := range status.Servers {
		voters, sound = voters+truth(server.Voter), sound+truth(server.Voter && server.Reachable && server.Problem == "")
		// A replacement shares its predecessor's name for a while, so the ID is a label too.
		s.gauge("raft_server_up", "1 if a server answers the leader.", truth(server.Reachable), "server", server.Name, "id", server.ID)
		s.gauge("raft_server_lag_entries", "The leader's entries that a server is not known to hold.", max(int64(status.LastIndex)-int64(server.MatchIndex), 0), "server", server.Name, "id", server.ID)
	}
	s.gauge("raft_failures_tolerated", "How many more servers may fail before the quorum is lost.", max(sound-voters/2-1, 0))
}

// Node is a node manager at one moment.
type Node struct {
	DataDir            string
	Gossip             []membership.Member
	Healthy, Connected bool
	Running, Waiting   int64
	Capacity, Used     resource.Amount
	LogBytes           int64
	// Expiry is zero for a node with no certificate.
	Expiry time.Time
}

// NodeHandler serves a node manager's /metrics.
func NodeHandler(read func() Node) http.Handler {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectFunc(func(s sink) {
		node := read()
		s.host(node.DataDir, node.Gossip)
		s.gauge("node_healthy", "1 if this node's own checks pass.", truth(node.Healthy))
		s.gauge("node_connected", "1 if this node has a stream to the leader.", truth(node.Connected))
		s.gauge("node_attempts", "Attempts on this node.", node.Running, "phase", "running")
		s.gauge("node_attempts", "Attempts on this node.", node.Waiting, "phase", "starting")
		s.resources("node_capacity", "that this node offers.", node.Capacity)
		s.resources("node_used", "held by this node's attempts.", node.Used)
		s.gauge("node_log_bytes", "The size of the logs that are kept of ended attempts.", node.LogBytes)
		if !node.Expiry.IsZero() {
			s.gauge("certificate_expiry_timestamp_seconds", "When this node's certificate, or an authority that it depends on, expires.", node.Expiry.Unix())
		}
	}))
	return m.Handler()
}
