package rpc

import (
	"context"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/rpc/usagereport"
)

// getUsage answers every reader about every user, as lists of jobs do.
func (c *call) getUsage(_ context.Context, r *api.GetUsageRequest) (*api.GetUsageResponse, error) {
	p := c.presenter()
	response, refusal := usagereport.Make(p.View, r, usagereport.Now{At: p.Soft.Now(), Wall: time.Now()})
	if refusal != nil {
		return nil, apiError{refusal}
	}
	return response, nil
}
