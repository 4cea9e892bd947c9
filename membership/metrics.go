package membership

import (
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/exporter"
)

// ExportCounts sends the number of members in each role and state, zeros included.
func ExportCounts(s exporter.Sink, members []Member) {
	for _, role := range []datadir.Role{datadir.Server, datadir.NodeManager} {
		counts := map[State]int64{}
		for _, member := range members {
			if member.Role == role {
				counts[member.State]++
			}
		}
		for _, state := range []State{Alive, Dead, Left} {
			s.Gauge("gossip_members", "Members as gossip knows them here.", counts[state], "role", string(role), "state", string(state))
		}
	}
}
