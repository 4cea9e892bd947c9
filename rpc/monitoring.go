package rpc

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"connectrpc.com/grpchealth"

	"example.com/jobtracker/api"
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

const maxMetricsBytes = 4 << 20

// serveNodeMetrics passes on a node manager's /metrics, since nodes know nothing of users' tokens.
func (s *Service) serveNodeMetrics(w http.ResponseWriter, r *http.Request) {
	node := s.Machine.View().NodeNamed(r.PathValue("name"))
	if node == nil {
		writeError(w, r, fail(api.Error_NOT_FOUND, "node %.64q does not exist", r.PathValue("name")))
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), leaderWait)
	defer cancel()
	var response *http.Response
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.Transport.URL(node.Info.Address)+"/metrics", nil)
	if err == nil {
		response, err = s.Transport.NodeClient().Do(request)
	}
	if err != nil {
		writeError(w, r, fail(api.Error_UNAVAILABLE, "node %s does not answer: %v", node.Info.Name, err))
		return
	}
	defer response.Body.Close()
	// The type is not the node's to choose, or one could serve a page from this origin.
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, io.LimitReader(response.Body, maxMetricsBytes)) // The scraper sees a page that is cut short.
}
