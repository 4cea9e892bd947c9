package rpc

import (
	"context"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// transferLeadership is not forwarded as other calls are. Its success changes the leader, which
// would make a forwarder try again, and move leadership a second time.
func (c *call) transferLeadership(ctx context.Context, r *api.TransferLeadershipRequest) (*api.TransferLeadershipResponse, error) {
	response := &api.TransferLeadershipResponse{}
	_, err := c.atLeader(ctx, errand{
		here: func(ctx context.Context) error {
			if self := c.Raft.Status(); r.To == self.Name || r.To == self.ID {
				return nil
			}
			return c.Raft.TransferLeadership(ctx, r.To)
		},
		there: func(ctx context.Context, address string) error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*leaderWait+time.Second)
			defer cancel()
			_, err := callServer[api.TransferLeadershipResponse](ctx, c, address, apiconnect.ClusterServiceTransferLeadershipProcedure, r)
			return err
		},
	})
	return response, err
}
