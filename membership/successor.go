package membership

import (
	"context"

	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

// Successor is a server of a cluster that was restored or recovered from this member's.
type Successor struct{ ClusterID, Address string }

// FindSuccessor asks the join addresses, and no others: a copy that was restored elsewhere, as a drill,
// must not draw the members away.
func FindSuccessor(ctx context.Context, port *transport.Transport, join []string) (successor Successor, found bool) {
	successor.ClusterID = port.ClusterID()
	for _, answer := range serverlist.AskAll(ctx, join, port.Identify, nil) {
		if datadir.Succeeds(answer.Value.ClusterID, successor.ClusterID) {
			successor, found = Successor{answer.Value.ClusterID, answer.Address}, true
		}
	}
	return successor, found
}
