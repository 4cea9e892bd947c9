package server

import (
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/hadoop/yarn/rest"
	"example.com/jobtracker/internal/server/web"
	"example.com/jobtracker/rpc"
	"example.com/jobtracker/rpc/admission"
)

// Routes lists all that a server's port answers, each with the right that it needs.
func Routes() []auth.Route {
	s := &server{service: rpc.New(rpc.Config{})}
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
