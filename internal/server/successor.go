package server

import (
	"context"
	"fmt"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/membership"
)

const successorInterval = 3 * time.Second

// stopIfReplaced stops a server of an epoch that was given up. With enough others of that epoch it
// would otherwise elect a leader, and take jobs beside the new cluster.
func (s *server) stopIfReplaced(ctx context.Context) error {
	for {
		if successor, found := membership.FindSuccessor(ctx, s.port, s.Join); found && s.port.ClusterID() != "" {
			return fmt.Errorf("cluster %s was restored or recovered as %s, which answers at %s; to add this server to it, move %s aside and start it again",
				s.port.ClusterID(), successor.ClusterID, successor.Address, s.dir.Path())
		}
		if !loop.Sleep(ctx, successorInterval) {
			return nil
		}
	}
}
