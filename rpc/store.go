package rpc

import (
	"context"

	"example.com/jobtracker/api"
)

// StoreStatus describes the store as the leader sees it, for no caller in particular.
func (s *Service) StoreStatus() *api.StoreStatus {
	return s.StoreReporter.Report(s.followers(s.Raft.Status()), "")
}

// storeFindings asks each server afresh, and so needs no leader.
func (s *Service) storeFindings(ctx context.Context) []*api.Finding {
	return s.StoreReporter.Report(s.describeServers(ctx, versionTimeout), "").Findings
}
