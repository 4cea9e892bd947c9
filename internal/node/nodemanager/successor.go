package nodemanager

import (
	"context"
	"errors"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/membership"
)

const successorInterval = time.Second

// errSucceeded ends an incarnation whose cluster has been replaced. The next one joins the new cluster, whose
// leader has it kill the attempts of the old, and to which the old servers are strangers.
var errSucceeded = errors.New("the cluster has begun a new epoch")

// awaitSuccessor returns errSucceeded once the data folder has moved to a later epoch of its cluster, or nil when ctx ends.
func (m *manager) awaitSuccessor(ctx context.Context, dir *datadir.Dir) error {
	for loop.Sleep(ctx, successorInterval) {
		if m.link.isConnected() {
			continue
		}
		successor, found := membership.FindSuccessor(ctx, m.transport, m.cfg.Join)
		if !found {
			continue
		}
		if err := dir.Succeed(successor.ClusterID); err != nil {
			m.log.Error("cannot follow the cluster into its new epoch", "error", err)
			continue
		}
		m.log.Warn("the cluster was restored or recovered, so this node joins it anew", "cluster", successor.ClusterID, "server", successor.Address)
		return errSucceeded
	}
	return nil
}
