package rpc

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/control/storereport"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
	"example.com/jobtracker/rpc/audit"
)

// Config holds the parts of a server that calls reach.
type Config struct {
	Machine       *fsm.Machine
	Raft          *raftnode.Node
	Leadership    *leader.Leadership
	Transport     *transport.Transport
	Store         *store.Store
	StoreReporter *storereport.Reporter
	Gate          *admission.Gate
	Quota         *quota.Limiter
	Webhooks      outbox.Webhooks
	// Room measures this server's disk.
	Room func() quota.Room
	// Member returns what gossip knows of a member, or zero.
	Member func(id string) membership.Member
	// Credentials returns the server's own, as they are now. It and Audit are nil under --insecure.
	Credentials func() *pki.ServerCredentials
	Audit       *audit.Log
	Unapplied   Unapplied
	// Metrics and Checkup are served as they are.
	Metrics, Checkup http.Handler
	// Archive is nil without --archive.
	Archive *outbox.Archive
	// HadoopToken makes the credential that stands for a token in Hadoop's protocols.
	HadoopToken func(sealer *auth.Sealer, token *api.Token, admin bool) *api.GetHadoopTokenResponse
	// WebURL, if set, is where browsers reach the pages, and YARNAddress where this server answers Hadoop RPC.
	WebURL, YARNAddress string
	// Stopping is closed when the server shuts down, which ends streams and long polls.
	Stopping <-chan struct{}
	Log      *slog.Logger
}

// Service answers calls.
type Service struct {
	Config
	mux *auth.Mux
	// edgeErrors holds, by pattern, how each mounted route writes an error.
	edgeErrors map[string]func(http.ResponseWriter, error)
	probeCache probeCache
	// clocks has what the probes have heard of the other servers' clocks.
	clocks slots.Clocks
	// inputsInFlight counts, by user, the bytes that are being read for nodes.
	inputsInFlight share.Usage
	// uploads lets each user send one copy of a file at a time.
	uploads loop.Locks[upload]
	// clients holds a Connect client for each server and method, and one for each node.
	clients sync.Map
}

// New returns a service.
func New(config Config) *Service {
	s := &Service{Config: config, edgeErrors: map[string]func(http.ResponseWriter, error){}}
	s.mux = auth.NewMux(s.guard)
	s.addRoutes()
	return s
}

// Mux answers all that a server's port does, and lists each route with its right.
func (s *Service) Mux() *auth.Mux { return s.mux }

// Mount adds the route of an edge, which speaks a protocol of its own. The service checks the caller's right and
// admits the call as for its own routes, and refuses through writeError.
func (s *Service) Mount(route auth.Route, class admission.Class, handler http.Handler, writeError func(http.ResponseWriter, error)) {
	s.edgeErrors[route.Pattern] = writeError
	s.mux.Handle(route.Pattern, route.Needs, s.admit(class, handler))
}

func (s *Service) secure() bool { return s.Credentials != nil }

// sealer is nil under --insecure.
func (s *Service) sealer() *auth.Sealer {
	if !s.secure() {
		return nil
	}
	return s.Credentials().Sealer
}

// pause waits for a signal or a time, and reports whether the call should go on.
func (s *Service) pause(ctx context.Context, signal <-chan struct{}, d time.Duration) bool {
	select {
	case <-signal:
	case <-time.After(d):
	case <-ctx.Done():
		return false
	case <-s.Stopping:
		return false
	}
	return true
}
