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

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/mrtask"
)

const (
	// leaderChangedPath is where a new leader tells a node that has not found it to look.
	leaderChangedPath = "/internal/leader-changed"
	maxRequestBytes   = 64 << 10
)

var serveOptions = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompressMinBytes(1<<30))

func (m *manager) routes(dir *datadir.Dir) http.Handler {
	checkup := &doctor.Responder{Dir: dir, Transport: m.transport, Problem: m.health.problem, Now: m.cfg.Now, DiskHook: m.cfg.DiskHook}
	if m.keyring != nil {
		checkup.Expiry = func() time.Time { return m.keyring.held.Load().Expires }
	}
	mux := m.portRoutes(checkup.Handler())
	if m.keyring == nil {
		return transport.LocalOnly(mux)
	}
	return mux
}

// portRoutes is the table of all that the node's port answers, with the right that each needs.
func (m *manager) portRoutes(checkup http.Handler) *auth.Mux {
	mux := auth.NewMux(m.guard)
	path, handler := wirepbconnect.NewNodeServiceHandler(m, serveOptions)
	mux.Handle(path, auth.Server, handler)
	mux.Handle(doctor.PathPrefix, auth.Server, checkup)
	mux.Handle("GET /metrics", auth.Server, exporter.Handler(exporter.NewRegistry(exporter.Collector(m.collectMetrics))))
	mux.Handle("POST "+leaderChangedPath, auth.Server, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.link.known.Prefer(r.URL.Query().Get("leader"))
		loop.Wake(m.link.nudged)
		w.WriteHeader(http.StatusNoContent)
	}))
	mux.Handle("GET "+mrtask.ShufflePath, auth.Task, http.HandlerFunc(m.serveShuffle))
	mux.Handle("GET /healthz", auth.Open, http.HandlerFunc(m.serveHealth))
	return mux
}

func (m *manager) serveHealth(w http.ResponseWriter, _ *http.Request) {
	problem, leader := m.health.problem(), m.link.connection().address
	w.Header().Set("Content-Type", "application/json")
	if problem != "" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	// An error here means that the caller has gone.
	_ = json.NewEncoder(w).Encode(map[string]any{"name": m.cfg.Name, "problem": problem, "leader": leader, "time": m.cfg.Now().UTC(),
		"incarnation": strconv.FormatUint(m.incarnation, 10)})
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
		if job := jobOf(id); job == "" || job != jobOf(attempts[0]) {
			http.Error(w, "name attempts of one job", http.StatusBadRequest)
			return
		}
	}
	if err := m.checkTicket(r.Context(), attempts[0]); err != nil {
		refuse(w, r, err)
		return
	}
	// The output is read with its owner's rights, since a task may have put a link in its place.
	dirs := mrtask.KeptDirs(m.folders.kept(""), attempts)
	var owner *syscall.Credential
	for _, dir := range dirs {
		owner = cmp.Or(owner, executor.OwnerOf(dir))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := executor.As(owner, func() error { return mapreduce.ServePartition(w, dirs, int(partition)) }); err != nil {
		panic(http.ErrAbortHandler) // so that the reader sees a broken stream and not a short one
	}
}

// serve answers on a listener until ctx ends.
func (m *manager) serve(ctx context.Context, server *http.Server, listener net.Listener) {
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		m.health.set(servingCheck, fmt.Errorf("it has stopped serving %s: %w; restart the node manager", listener.Addr(), err))
	}
}
