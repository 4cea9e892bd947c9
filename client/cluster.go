package client

import (
	"context"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// wholeState is the policy of calls that go through all of a server's state.
var wholeState = policy{extra: 5 * time.Minute}

// Status returns the leader, servers, nodes, capacity and submission counters.
func (c *Client) Status(ctx context.Context, request *api.GetStatusRequest) (*api.GetStatusResponse, error) {
	return call[api.GetStatusResponse](ctx, c, read, apiconnect.ClusterServiceGetStatusProcedure, request)
}

// Nodes lists the nodes.
func (c *Client) Nodes(ctx context.Context, request *api.ListNodesRequest) ([]*api.Node, error) {
	response, err := call[api.ListNodesResponse](ctx, c, read, apiconnect.ClusterServiceListNodesProcedure, request)
	return response.GetNodes(), err
}

// DrainNode gives a node no more tasks. It does not wait for those that run there.
func (c *Client) DrainNode(ctx context.Context, request *api.DrainNodeRequest) (*api.Node, error) {
	response, err := call[api.DrainNodeResponse](ctx, c, change, apiconnect.ClusterServiceDrainNodeProcedure, request)
	return response.GetNode(), err
}

// ResumeNode returns a drained or quarantined node to work.
func (c *Client) ResumeNode(ctx context.Context, request *api.ResumeNodeRequest) (*api.Node, error) {
	response, err := call[api.ResumeNodeResponse](ctx, c, change, apiconnect.ClusterServiceResumeNodeProcedure, request)
	return response.GetNode(), err
}

// Queues lists the queues, parents first, with their configuration and usage.
func (c *Client) Queues(ctx context.Context, request *api.ListQueuesRequest) (*api.ListQueuesResponse, error) {
	return call[api.ListQueuesResponse](ctx, c, read, apiconnect.QueueServiceListQueuesProcedure, request)
}

// ApplyQueues replaces the whole queue configuration, or nothing.
func (c *Client) ApplyQueues(ctx context.Context, request *api.ApplyQueuesRequest) (*api.ApplyQueuesResponse, error) {
	return call[api.ApplyQueuesResponse](ctx, c, policy{changes: !request.GetDryRun()}, apiconnect.QueueServiceApplyQueuesProcedure, request)
}

// TransferLeadership asks the leader to hand over.
func (c *Client) TransferLeadership(ctx context.Context, request *api.TransferLeadershipRequest) error {
	_, err := call[api.TransferLeadershipResponse](ctx, c, change, apiconnect.ClusterServiceTransferLeadershipProcedure, request)
	return err
}

// Server returns one server's own view, which needs no quorum. Set [Config.Pinned] to choose the server.
func (c *Client) Server(ctx context.Context) (*api.GetServerResponse, error) {
	return call[api.GetServerResponse](ctx, c, read, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerRequest{})
}

// TakeSnapshot makes one server snapshot its state and compact its log. Set [Config.Pinned] to choose the server.
func (c *Client) TakeSnapshot(ctx context.Context) error {
	_, err := call[api.TakeSnapshotResponse](ctx, c, wholeState, apiconnect.ClusterServiceTakeSnapshotProcedure, &api.TakeSnapshotRequest{})
	return err
}

// HashState hashes one server's state. Set [Config.Pinned] to choose the server.
func (c *Client) HashState(ctx context.Context) (*api.HashStateResponse, error) {
	return call[api.HashStateResponse](ctx, c, wholeState, apiconnect.ClusterServiceHashStateProcedure, &api.HashStateRequest{})
}
