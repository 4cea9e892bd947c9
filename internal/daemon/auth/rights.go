package auth

import (
	"net/http"
	"slices"
	"strings"
)

// Right is something that a route needs. Rights are bits: a caller has a set, and a route takes any one of its set.
type Right uint16

// The rights.
const (
	// Open needs no credential.
	Open Right = 1 << iota
	// Read, Submit and Admin come from a token's role: viewer has the first, user two, and admin all three.
	Read
	Submit
	Admin
	// Server, Node and Enrol come from a member's certificate.
	Server
	Node
	Enrol
	// Task comes from a job's ticket.
	Task
	// Master comes from the ticket of an application's master.
	Master
)

var rightNames = [...]string{"open", "read", "submit", "admin", "server", "node", "enrol", "task", "master"}

func (r Right) String() string {
	var names []string
	for bit, name := range rightNames {
		if r&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// Route is a pattern, as for http.ServeMux, and the right that it needs.
type Route struct {
	Pattern string
	Needs   Right
}

// Guard decides on a request. It returns the request to serve, or nil once it has written its refusal.
type Guard func(w http.ResponseWriter, r *http.Request, needs Right) *http.Request

// Mux is a router on which nothing can be served without naming the right that it needs.
type Mux struct {
	guard  Guard
	mux    http.ServeMux
	routes []Route
}

// NewMux returns a router with no routes.
func NewMux(guard Guard) *Mux { return &Mux{guard: guard} }

// Handle adds a route. It must not be called once the router serves.
func (m *Mux) Handle(pattern string, needs Right, handler http.Handler) {
	m.routes = append(m.routes, Route{pattern, needs})
	if needs == Open {
		m.mux.Handle(pattern, handler)
		return
	}
	m.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		r = m.guard(w, r, needs)
		if r != nil {
			handler.ServeHTTP(w, r)
		}
	})
}

// HandleGuarded adds a route whose handler itself refuses those who lack the right, as a web page must, with a page.
func (m *Mux) HandleGuarded(route Route, handler http.Handler) {
	m.routes = append(m.routes, route)
	m.mux.Handle(route.Pattern, handler)
}

// Routes lists all that the router serves.
func (m *Mux) Routes() []Route { return slices.Clone(m.routes) }

// ServeHTTP tells only callers with a credential that a route does not exist.
func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := m.mux.Handler(r); pattern != "" || m.guard(w, r, ^Open) != nil {
		m.mux.ServeHTTP(w, r)
	}
}
