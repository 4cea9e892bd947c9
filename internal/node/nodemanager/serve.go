package nodemanager

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/health"
	"example.com/jobtracker/internal/node/mrtask"
	"example.com/jobtracker/membership"
)

const (
	// leaderChangedPath is where a new leader tells a node that has not found it to look.
	leaderChangedPath = "/internal/leader-changed"
	maxRequestBytes   = 64 << 10
)

var serveOptions = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompressMinBytes(1<<30))

// Routes lists what a node manager serves on its port, and on the socket for its own tasks.
func Routes() (port, socket []auth.Route) {
	var m manager
	return m.portRoutes(nil).Routes(), m.taskRoutes().Routes()
}

func (m *manager) portHandler() http.Handler {
	checkup := &doctor.Responder{Dir: m.dir, Transport: m.port, Problem: m.health.Problem, Now: m.cfg.Now, DiskHook: m.cfg.DiskHook}
	if m.keyring != nil {
		checkup.Expiry = func() time.Time { return m.keyring.current.Load().Expires }
	}
	mux := m.portRoutes(checkup.Handler())
	if m.keyring == nil {
		return transport.LocalOnly(mux)
	}
	return mux
}

// portRoutes is the table of all that the node's port answers, with the right that each needs.
func (m *manager) portRoutes(checkup http.Handler) *auth.Mux {
	mux := auth.NewMux(m.keyring.guard)
	path, handler := wirepbconnect.NewNodeServiceHandler(m.attempts, serveOptions)
	mux.Handle(path, auth.Server, handler)
	mux.Handle(doctor.PathPrefix, auth.Server, checkup)
	mux.Handle("GET /metrics", auth.Server, exporter.Handler(exporter.NewRegistry(exporter.Collector(m.collectMetrics))))
	mux.Handle("POST "+leaderChangedPath, auth.Server, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.link.LeaderChanged(r.URL.Query().Get("leader"))
		w.WriteHeader(http.StatusNoContent)
	}))
	mux.Handle("GET "+mrtask.ShufflePath, auth.Task, http.HandlerFunc(m.serveShuffle))
	mux.Handle("GET /healthz", auth.Open, http.HandlerFunc(m.serveHealth))
	return mux
}

func (m *manager) serveHealth(w http.ResponseWriter, _ *http.Request) {
	problem, leader := m.health.Problem(), m.link.Leader()
	w.Header().Set("Content-Type", "application/json")
	if problem != "" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	// An error here means that the caller has gone.
	_ = json.NewEncoder(w).Encode(map[string]any{"name": m.cfg.Name, "problem": problem, "leader": leader, "time": m.cfg.Now().UTC(),
		"incarnation": strconv.FormatUint(m.info.Incarnation, 10)})
}

func (m *manager) collectMetrics(s exporter.Sink) {
	s.Host(m.folders.Data)
	var members []membership.Member
	if gossip := m.link.Gossip.Load(); gossip != nil {
		members = gossip.Members()
	}
	membership.ExportCounts(s, members)
	s.Gauge("node_healthy", "1 if this node's own checks pass.", exporter.OneIf(m.health.Problem() == ""))
	s.Gauge("node_connected", "1 if this node has a stream to the leader.", exporter.OneIf(m.link.Leader() != ""))
	if m.keyring != nil {
		s.Gauge("certificate_expiry_timestamp_seconds", "When this node's certificate, or an authority that it depends on, expires.", m.keyring.current.Load().Expires.Unix())
	}
	stats := m.attempts.Stats()
	s.Gauge("node_attempts", "Attempts on this node.", stats.Running, "phase", "running")
	s.Gauge("node_attempts", "Attempts on this node.", stats.Starting, "phase", "starting")
	s.Resources("node_capacity", "that this node offers.", resource.FromAPI(m.info.Capacity))
	s.Resources("node_used", "held by this node's attempts.", stats.Used)
	s.Gauge("node_log_bytes", "The size of the logs that are kept of ended attempts.", stats.LogBytes)
}

func (m *manager) serveShuffle(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	attempts := query["attempt"]
	partition, err := strconv.ParseUint(query.Get("partition"), 10, 31)
	if err != nil || len(attempts) == 0 || len(attempts) > mapreduce.MaxFetchBatch {
		http.Error(w, fmt.Sprintf("name a partition and from 1 to %d attempts", mapreduce.MaxFetchBatch), http.StatusBadRequest)
		return
	}
	// A request is for one job, which is what a credential can be checked against.
	for _, id := range attempts {
		if job := node.JobOf(id); job == "" || job != node.JobOf(attempts[0]) {
			http.Error(w, "name attempts of one job", http.StatusBadRequest)
			return
		}
	}
	if err := m.keyring.checkTicket(r.Context(), attempts[0]); err != nil {
		refuse(w, r, err)
		return
	}
	// The output is read with its owner's rights, since a task may have put a link in its place.
	dirs := mrtask.KeptDirs(m.folders.Kept(""), attempts)
	var owner *syscall.Credential
	for _, dir := range dirs {
		owner = cmp.Or(owner, executor.OwnerOf(dir))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := executor.As(owner, func() error { return mapreduce.ServePartition(w, dirs, int(partition)) }); err != nil {
		panic(http.ErrAbortHandler) // so that the reader sees a broken stream and not a short one
	}
}

// serve answers on a listener until it is stopped.
func (m *manager) serve(server *http.Server, listener net.Listener) (stop func()) {
	return start(func(ctx context.Context) {
		server.BaseContext = func(net.Listener) context.Context { return ctx }
		defer server.Close()
		defer context.AfterFunc(ctx, func() { server.Close() })()
		if err := server.Serve(listener); ctx.Err() == nil {
			m.health.Set(health.Serving, fmt.Errorf("it has stopped serving %s: %w; restart the node manager", listener.Addr(), err))
		}
	})
}
