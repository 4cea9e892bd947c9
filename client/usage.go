package client

import (
	"context"
	"errors"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// Usage returns what users, queues or the values of a tag have held and really used in some range of the last 400 days.
// The reply states the range that it really covers.
func (c *Client) Usage(ctx context.Context, request *api.GetUsageRequest) (*api.GetUsageResponse, error) {
	response, err := call[api.GetUsageResponse](ctx, c, read, apiconnect.UsageServiceGetUsageProcedure, request)
	// A server of cluster version 1 has no such call, and so no words for it.
	if failure, ok := errors.AsType[*Error](err); ok && failure.Reason == api.Error_VERSION_MISMATCH && !failure.answered {
		return nil, needsUpgrade("usage")
	}
	return response, err
}
