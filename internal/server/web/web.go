// Package web serves the pages of the web UI.
//
// It knows the cluster only through the server's own API, which it calls in process with the visitor's token,
// so rights, redaction and forwarding are the API's. Pages are whole without script; the script fetches a page
// again and applies the difference. All that it keeps is a History, in memory.
package web

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	maxFormBytes = 16 << 10
	// maxVisits bounds the pages and logs that are being made or sent. The API's own limits end with each of its calls.
	maxVisits = 256
	// writeTimeout is how long a browser has to take a page, or one piece of a log.
	writeTimeout = 30 * time.Second
)

var visitPool = share.Pool{Name: "pages under way", Limit: share.Amount{Items: maxVisits}, Remedy: "close some, and try again"}

// Config holds what the pages need of a server.
type Config struct {
	// API answers the Connect API.
	API http.Handler
	// If Sessions is nil, there is no login.
	Sessions Sessions
	History  *History
	Log      *slog.Logger
}

// Route is a route of the UI. Its handler refuses, with a page, callers who lack the right.
type Route struct {
	auth.Route
	Handler http.Handler
}

type ui struct {
	Config
	origins http.CrossOriginProtection
	visits  share.Usage
}

// Routes returns all that the UI serves.
func Routes(config Config) []Route {
	u := &ui{Config: config}
	route := func(pattern string, needs auth.Right, serve func(*visit) error) Route {
		return Route{auth.Route{Pattern: pattern, Needs: needs}, u.handler(needs, serve)}
	}
	return []Route{
		route("GET /{$}", auth.Read, (*visit).overview),
		route("GET /jobs", auth.Read, (*visit).jobs),
		route("GET /jobs/{id}", auth.Read, (*visit).job),
		route("GET /jobs/{id}/logs", auth.Read, (*visit).searchLogs),
		route("GET /logs/{attempt}", auth.Read, (*visit).wholeLog),
		route("GET /results/{job}/{index}/{path...}", auth.Read, (*visit).download),
		route("GET /schedules", auth.Read, (*visit).schedules),
		route("GET /schedules/{name}", auth.Read, (*visit).schedule),
		route("GET /queues", auth.Read, (*visit).queues),
		route("GET /nodes", auth.Read, (*visit).nodes),
		route("GET /usage", auth.Read, (*visit).usage),
		route("GET /usage.csv", auth.Read, (*visit).usageCSV),
		route("GET /cluster", auth.Read, (*visit).cluster),
		route("POST /jobs/{id}", auth.Submit, (*visit).changeJob),
		route("POST /schedules/{name}", auth.Submit, (*visit).changeSchedule),
		route("POST /nodes/{name}", auth.Admin, (*visit).changeNode),
		route("POST /logout", auth.Read, (*visit).logOut),
		route("GET /login", auth.Open, (*visit).loginForm),
		route("POST /login", auth.Open, (*visit).logIn),
		{auth.Route{Pattern: "GET /static/{file}", Needs: auth.Open}, http.HandlerFunc(serveStatic)},
	}
}

// visit is one request.
type visit struct {
	*ui
	w http.ResponseWriter
	r *http.Request
	// session is zero without a cookie, but for the token of a caller that sends it in a header.
	session session
	// caller is nil before a login, and under --insecure.
	caller *api.Token
	// self is the server that answers.
	self *api.GetServerResponse
	// stale is set once a read has found no leader. Later reads then do not wait for one.
	stale bool
	// status is kept by clusterStatus.
	status *api.GetStatusResponse
}

func (u *ui) handler(needs auth.Right, serve func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		v := &visit{ui: u, w: w, r: r}
		protect(w.Header(), nil)
		if err := v.serve(needs, serve); err != nil {
			v.showProblem(err)
		}
	})
}

func (v *visit) serve(needs auth.Right, answer func(*visit) error) error {
	if needs == auth.Open {
		return answer(v)
	}
	if err := v.admit(needs); err != nil {
		return err
	}
	// Forms get short answers, and an admin's kill must work whatever else is open.
	if user := cmp.Or(v.caller.GetUser(), insecureUser); v.r.Method != http.MethodPost {
		if err := v.visits.Take(visitPool, user, share.One(0)); err != nil {
			return connect.NewError(connect.CodeResourceExhausted, err)
		}
		defer v.visits.Release(user, share.One(0))
	}
	return answer(v)
}

// beginWrite cuts off a browser that does not take what is written next.
func (v *visit) beginWrite() {
	_ = http.NewResponseController(v.w).SetWriteDeadline(time.Now().Add(writeTimeout)) // If the connection has gone, the write says so.
}

// admit lets in a visitor whose token the API accepts, and whose form came from these pages.
func (v *visit) admit(needs auth.Right) (err error) {
	if err := v.identify(); err != nil {
		return err
	}
	if v.self, err = call[api.GetServerResponse](v.r.Context(), v, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerRequest{}); err != nil {
		return err
	}
	protect(v.w.Header(), v.otherServers())
	if role := map[auth.Right]api.Token_Role{auth.Submit: api.Token_USER, auth.Admin: api.Token_ADMIN}[needs]; !v.hasRole(role) {
		return refuse(connect.CodePermissionDenied, "this needs the role %s, and the token of %s has the role %s", words(role), v.caller.User, words(v.caller.Role))
	}
	if v.r.Method == http.MethodPost {
		return v.checkForm()
	}
	return nil
}

func (u *ui) secure() bool { return u.Sessions != nil }

func (v *visit) hasRole(role api.Token_Role) bool { return !v.secure() || v.caller.GetRole() >= role }

// otherServers returns the origins to which a page can move if this server dies.
func (v *visit) otherServers() (origins []string) {
	scheme := "http://"
	if v.secure() {
		scheme = "https://"
	}
	for _, address := range v.self.GetServerAddresses() {
		if address != v.self.GetServer().GetAddress() {
			origins = append(origins, scheme+address)
		}
	}
	return origins
}

// protect sets the headers of every answer. A page may reach only its own server, and the others given.
func protect(header http.Header, others []string) {
	reach := strings.Join(append([]string{"'self'"}, others...), " ")
	header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'; "+
		"connect-src "+reach+"; form-action "+reach)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "strict-origin")
	header.Set("Cache-Control", "no-store")
}
