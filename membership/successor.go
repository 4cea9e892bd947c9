package membership

import (
	"context"
	"sync"

	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

// Successor is a server of a cluster that was restored or recovered from this member's.
type Successor struct{ ClusterID, Address string }

// FindSuccessor asks the join addresses, and no others: a copy that was restored elsewhere, as a drill,
// must not draw the members away.
func FindSuccessor(ctx context.Context, port *transport.Transport, join []string) (successor Successor, found bool) {
	answers := make([]transport.Identity, len(join))
	var wg sync.WaitGroup
	for i, address := range join {
		wg.Go(func() { answers[i], _ = port.Identify(ctx, address) }) // silence is no successor
	}
	wg.Wait()
	successor.ClusterID = port.ClusterID()
	for i, answer := range answers {
		if datadir.Succeeds(answer.ClusterID, successor.ClusterID) {
			successor, found = Successor{answer.ClusterID, join[i]}, true
		}
	}
	return successor, found
}
