package rpc

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/grpchealth"
)

// ready reports whether a call to this server would be answered: it knows a leader, and has just heard from it.
func (s *Service) ready() bool {
	_, known := s.Raft.Leader()
	return known && time.Since(s.Raft.LastContact()) < leaderWait
}

func (s *Service) serveLiveness(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

func (s *Service) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if !s.ready() {
		http.Error(w, "this server knows no leader", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

// health is readiness in gRPC's health protocol.
type health struct{ *Service }

func (h health) Check(context.Context, *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	if h.ready() {
		return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
}
