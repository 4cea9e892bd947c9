package accesstest

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/node/nodemanager"
	"example.com/jobtracker/internal/server"
	"example.com/jobtracker/internal/server/devcluster"
)

// open is all that may answer with no credential.
var open = []string{"GET /healthz", "GET /readyz", "/grpc.health.v1.Health/", "GET /login", "POST /login", "GET /static/{file}"}

var (
	methods  = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
	wildcard = regexp.MustCompile(`\{[^}]*\}`)
)

// procedures lists every method of every service that is linked in.
func procedures() (paths []string) {
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				name := strings.Replace(string(service.FullName()), "connectext.", "", 1)
				paths = append(paths, "/"+name+"/"+string(service.Methods().Get(j).Name()))
			}
		}
		return true
	})
	return paths
}

// pathsOf gives a path for each route, beside every procedure and some that do not exist.
func pathsOf(routes []auth.Route) []string {
	paths := append(procedures(), "/", "/debug/pprof/", "/internal/")
	for _, route := range routes {
		path := wildcard.ReplaceAllString(route.Pattern[strings.Index(route.Pattern, "/"):], strings.Repeat("0", 64))
		if paths = append(paths, path); strings.HasSuffix(path, "/") {
			paths = append(paths, path+"below")
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

type holder struct {
	name           string
	rights         auth.Right
	server, node   *http.Client
	bearer, header string
}

func TestEveryRouteNeedsItsRight(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	revoked := c.token("former", api.Token_ADMIN)
	must(c.admin.RevokeTokens(c.ctx, &api.RevokeTokensRequest{User: "former"}))
	expired := must(c.admin.CreateToken(c.ctx, &api.CreateTokenRequest{User: "brief", Role: api.Token_ADMIN, Ttl: durationpb.New(time.Nanosecond)})).Secret
	admin, web := c.ClientConfig().Token, c.browser()
	enrolment, node, outcast, serverPort := c.enrolmentPort(), c.enrol("walker"), c.enrol("outcast"), c.port(*c.serverCredentials().Identity, "")
	c.check(c.admin.RevokeNode(c.ctx, &api.RevokeNodeRequest{Name: "outcast"}))
	holders := []holder{
		{name: "nothing", server: web, node: web},
		{name: "a claim to be forwarded", server: web, node: web, header: string(pki.Server) + " "},
		{name: "a revoked token", server: web, node: web, bearer: revoked},
		{name: "an expired token", server: web, node: web, bearer: expired},
		{name: "another cluster's token", server: web, node: web, bearer: string(auth.NewToken())},
		{name: "a token's ID with a wrong secret", server: web, node: web, bearer: admin[:len(admin)-8] + "xxxxxxxx"},
		{name: "another cluster's ticket", server: web, node: web, bearer: auth.NewSealer([]byte("other")).JobTicket("job_1_0001")},
		{name: "a revoked node", server: outcast.Client(), node: outcast.NodeClient()},
		{"a viewer", auth.Read, web, web, c.token("analyst", api.Token_VIEWER), ""},
		{"a user", auth.Read | auth.Submit, web, web, c.token("etl", api.Token_USER), ""},
		{"an admin", auth.Read | auth.Submit | auth.Admin, web, web, admin, ""},
		{"a ticket", auth.Task, web, web, c.serverCredentials().Sealer.JobTicket("job_1_0001"), ""},
		{"the enrolment credential", auth.Enrol, enrolment.Client(), enrolment.NodeClient(), "", string(pki.Server) + " "},
		{"a node", auth.Node, node.Client(), node.NodeClient(), "", string(pki.Server) + " "},
		{"a server", auth.Server, serverPort.Client(), serverPort.NodeClient(), "", ""},
	}
	socket := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return executor.DialUnix(ctx, filepath.Join(c.Nodes[0].Dir, "tasks.socket"))
	}}}
	defer socket.CloseIdleConnections()
	portRoutes, socketRoutes := nodemanager.Routes()
	for _, h := range holders {
		c.walk(h, h.server, "https://"+must(c.Leader(c.ctx)).Address, server.Routes())
		c.walk(h, h.server, "https://"+c.follower().Address, server.Routes())
		c.walk(h, h.node, "https://"+c.Nodes[0].Address, portRoutes)
		if h.node == web {
			c.walk(h, socket, "http://node", socketRoutes)
		}
	}

	for name, port := range map[string]*transport.Transport{"enrolment": enrolment, "node": node.Transport, "server": serverPort} {
		for kind, allowed := range map[transport.Kind]bool{transport.Raft: name == "server", transport.Gossip: name != "enrolment"} {
			conn, err := port.Dial(c.ctx, kind, c.Servers[0].Address, "")
			if (err == nil) != allowed {
				t.Errorf("a stream of kind %x with the %s certificate: %v", kind, name, err)
			} else if allowed {
				conn.Close()
			}
		}
	}
	for _, kind := range []transport.Kind{transport.Raft, transport.Gossip} {
		conn := must(tls.Dial("tcp", c.Servers[0].Address, &tls.Config{RootCAs: c.serverCredentials().Cluster}))
		must(conn.Write([]byte{byte(kind), 0, 0}))
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			t.Errorf("a stream of kind %x with no certificate got %q", kind, answer)
		}
		conn.Close()
	}
	plain := must(http.Get("http://" + c.Servers[0].Address + "/metrics"))
	defer plain.Body.Close()
	if body := must(io.ReadAll(plain.Body)); plain.StatusCode != http.StatusUnauthorized || !strings.Contains(string(body), "JOBTRACKER_CA") {
		t.Errorf("plain HTTP got %s: %s", plain.Status, body)
	}
}

// walk tries every path with one credential. No body is one that a handler could act on.
func (c *cluster) walk(h holder, caller *http.Client, base string, routes []auth.Route) {
	needs, mux := map[string]auth.Right{}, http.NewServeMux()
	for _, route := range routes {
		needs[route.Pattern] = route.Needs
		mux.Handle(route.Pattern, http.NotFoundHandler())
		if route.Needs&auth.Open != 0 && !slices.Contains(open, route.Pattern) {
			c.t.Fatalf("%s is open", route.Pattern)
		}
	}
	for _, path := range pathsOf(routes) {
		for _, method := range methods {
			request := must(http.NewRequestWithContext(c.ctx, method, base+path, strings.NewReader("?")))
			_, pattern := mux.Handler(request)
			if h.name != "nothing" && (pattern == "" || method != "POST" && method != "GET" && method != "PUT") {
				continue
			}
			request.Header.Set("Content-Type", "application/json")
			request.Header.Set(api.HeaderUser, "admin")
			if auth.SetBearer(request.Header, h.bearer); h.header != "" {
				request.Header.Set("Jobtracker-Forwarded", "1")
				request.Header.Set("Jobtracker-Member", h.header)
			}
			response, err := caller.Do(request)
			c.check(err)
			body, _ := io.ReadAll(response.Body)
			response.Body.Close()
			refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
			// A node has the right to ask for files, and then must have a task that needs this one.
			refused = refused && !strings.Contains(string(body), "placed on it")
			if allowed := needs[pattern]&(h.rights|auth.Open) != 0; allowed == refused {
				c.t.Errorf("%s %s%s with %s: %s %s", method, base, path, h.name, response.Status, body)
			}
		}
	}
}

// The walk takes each route's right from the table, so this checks the table itself.
func TestNoRouteAsksTooLittle(t *testing.T) {
	reads := regexp.MustCompile(`Service/(Get|List|Wait|Explain|Read|Search|Watch)\w+$|Service/(RevokeTokens|EndSessions)$|^GET /metrics|^GET /v1/archive/|^GET (/v1)?/results/|^GET /(\{\$\}|jobs|jobs/\{id\}|jobs/\{id\}/logs|logs/\{attempt\}|schedules|schedules/\{name\}|queues|nodes|cluster|usage|usage\.csv)$|^GET /ws/v1/cluster|^/ws/v1/cluster/?$|^POST /logout$|^/grpc\.reflection\.`)
	port, socket := nodemanager.Routes()
	for _, route := range slices.Concat(server.Routes(), port, socket) {
		internal := strings.Contains(route.Pattern, "/internal/") || strings.Contains(route.Pattern, ".wire.")
		switch {
		case internal && route.Needs&(auth.Open|auth.Read|auth.Submit|auth.Admin) != 0:
		case route.Needs&auth.Read != 0 && !reads.MatchString(route.Pattern):
		case route.Needs&auth.Submit != 0 && !strings.Contains(route.Pattern, ".JobService/") && !strings.Contains(route.Pattern, ".PipeService/") && !strings.Contains(route.Pattern, ".ScheduleService/") && !strings.Contains(route.Pattern, api.FilesPath) && route.Pattern != "POST /jobs/{id}" && route.Pattern != "POST /schedules/{name}" &&
			!strings.Contains(route.Pattern, "/ws/v1/cluster/apps"):
		case route.Needs&auth.Enrol != 0 && !strings.HasSuffix(route.Pattern, "/Enrol"):
		case route.Needs&auth.Node != 0 && regexp.MustCompile(`/internal/(raft|files|segments|checkup)/|NodeService`).MatchString(route.Pattern):
		default:
			continue
		}
		t.Errorf("%s needs only %s", route.Pattern, route.Needs)
	}
	for _, path := range procedures() {
		if strings.HasPrefix(path, "/jobtracker.v1.") && !slices.ContainsFunc(server.Routes(), func(r auth.Route) bool { return r.Pattern == path }) {
			t.Errorf("%s has no route", path)
		}
	}
}
