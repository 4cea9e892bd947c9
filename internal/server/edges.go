package server

import (
	"context"
	"net"
	"time"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/hadoop/yarn/rest"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/server/web"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/rpc"
	"example.com/jobtracker/rpc/admission"
)

// Routes lists all that a server's port answers, each with the right that it needs.
func Routes() []auth.Route {
	s := &server{service: rpc.New(rpc.Config{Store: &store.Store{}})}
	s.mountEdges()
	return s.service.Mux().Routes()
}

// mountEdges adds the web pages and YARN's REST API to the API's routes. Both call the API in process.
func (s *server) mountEdges() {
	mux := s.service.Mux()
	pages := web.Config{API: mux, History: &s.history, Log: s.Log}
	if !s.Insecure {
		pages.Sessions = s.service
	}
	for _, page := range web.Routes(pages) {
		mux.HandleGuarded(page.Route, page.Handler)
	}

	stamp := func() uint64 { return s.machine.View().Meta().Stamp }
	for _, route := range rest.Routes(rest.Config{API: mux, Secure: !s.Insecure, Stamp: stamp}) {
		class := admission.Read
		if route.Pattern == rest.ListPattern {
			class = admission.List
		}
		s.service.Mount(route.Route, class, route.Handler, rest.WriteError)
	}
}

// recordHistory notes the cluster's use and its leaders, for the web pages.
func (s *server) recordHistory(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		changed, status := s.raft.LeaderChanged(), s.raft.Status()
		s.history.NoteLeader(time.Now(), status.Leader.Name, status.Term)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-ticker.C:
			view := s.machine.View()
			s.history.NoteUse(time.Now(), view.QueueUse("", "").Used.API(), view.Capacity().API())
		}
	}
}

// yarnAddress is the listener's port on the host that this server advertises, unless the listener names a host.
func (s *server) yarnAddress() string {
	if s.yarn == nil {
		return ""
	}
	host, _, _ := net.SplitHostPort(s.YARNListen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(s.port.Addr())
	}
	_, port, _ := net.SplitHostPort(s.yarn.Addr().String())
	return net.JoinHostPort(host, port)
}

// serveYARN answers Hadoop RPC, if that is turned on, until ctx ends.
func (s *server) serveYARN(ctx context.Context) error {
	if s.yarn == nil {
		<-ctx.Done()
		return nil
	}
	if s.YARNTrustUsers && !s.Insecure {
		s.Log.Warn("whoever reaches this address can run jobs as any user, since --yarn-trust-users is set", "address", s.yarnAddress())
	}
	ownerOf := func(id ids.Job) string { return s.machine.View().Job(id.Seq).GetProfile().GetUser() }
	manager := rm.NewServer(rm.Config{API: s.service.Mux(), Sealer: s.sealer, TrustUsers: s.YARNTrustUsers, OwnerOf: ownerOf, Log: s.Log})
	return manager.Serve(ctx, s.yarn)
}
