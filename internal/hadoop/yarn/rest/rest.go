// Package rest answers the ResourceManager's REST API, in JSON. It is made of package rm's calls, so any server
// answers, with the API's own rights. Fields for which there is no honest value are left out.
package rest

import (
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
)

const (
	// Prefix leads every path.
	Prefix = "/ws/v1/cluster"
	// ListPattern is the route whose reply may be large.
	ListPattern  = "GET " + Prefix + "/apps"
	maxBodyBytes = 1 << 20
)

// Config holds what the routes need of a server.
type Config struct {
	// API answers the Connect API.
	API    http.Handler
	Secure bool
	// Stamp returns the part that all job IDs share.
	Stamp func() uint64
}

// Route must stand behind a guard for its right. Under --insecure, that must also refuse other sites' pages.
type Route struct {
	auth.Route
	Handler http.Handler
}

// object is a JSON object.
type object = map[string]any

// call is one request.
type call struct {
	Config
	rm      rm.Client
	r       *http.Request
	w       http.ResponseWriter
	started time.Time
	status  int
}

// Routes returns all that is served under Prefix.
func Routes(config Config) []Route {
	started := time.Now()
	route := func(method, path string, needs auth.Right, answer func(*call) (object, error)) Route {
		return Route{auth.Route{Pattern: strings.TrimSpace(method + " " + Prefix + path), Needs: needs}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Only a header gives a credential, never a cookie, so a browser cannot lend one to another site.
			caller := inprocess.Caller{API: config.API, From: r.RemoteAddr, Credential: auth.Bearer(r.Header)}
			if !config.Secure {
				caller.User = r.URL.Query().Get("user.name")
			}
			c := &call{Config: config, rm: rm.Client{Caller: caller}, r: r, w: w, started: started, status: http.StatusOK}
			if reply, err := answer(c); err != nil {
				WriteError(w, err)
			} else {
				write(w, c.status, reply)
			}
		})}
	}
	return []Route{
		route("GET", "", auth.Read, (*call).info),
		route("GET", "/{$}", auth.Read, (*call).info),
		route("GET", "/info", auth.Read, (*call).info),
		route("GET", "/metrics", auth.Read, (*call).metrics),
		route("GET", "/scheduler", auth.Read, (*call).scheduler),
		route("GET", "/nodes", auth.Read, (*call).nodes),
		route("GET", "/nodes/{id}", auth.Read, (*call).node),
		route("GET", "/apps", auth.Read, (*call).apps),
		route("GET", "/apps/{id}", auth.Read, (*call).app),
		route("GET", "/apps/{id}/appattempts", auth.Read, (*call).attempts),
		route("GET", "/apps/{id}/state", auth.Read, field("state")),
		route("GET", "/apps/{id}/queue", auth.Read, field("queue")),
		route("GET", "/apps/{id}/priority", auth.Read, field("priority")),
		route("POST", "/apps/new-application", auth.Submit, (*call).newApplication),
		route("POST", "/apps", auth.Submit, (*call).submit),
		route("PUT", "/apps/{id}/state", auth.Submit, (*call).kill),
		route("PUT", "/apps/{id}/queue", auth.Submit, (*call).move),
		route("PUT", "/apps/{id}/priority", auth.Submit, (*call).prioritize),
		route("", "/", auth.Read, (*call).unsupported),
		// Without this, the router would redirect to the route above before any guard is asked.
		route("", "", auth.Read, (*call).unsupported),
	}
}

func (c *call) unsupported() (object, error) {
	return nil, notFound("jobtracker does not support %.10s %.200q; docs/yarn.md lists what it supports", c.r.Method, c.r.URL.Path)
}

// decode refuses an unknown field by name, since the request changes something.
func (c *call) decode(into any) error {
	if kind, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); kind != "application/json" {
		return &problem{http.StatusUnsupportedMediaType, badRequestClass, "send the body as JSON, with Content-Type: application/json"}
	}
	decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, maxBodyBytes))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return &problem{http.StatusRequestEntityTooLarge, badRequestClass, fmt.Sprintf("the body is over the limit of %d MiB; ship large data as local resources", maxBodyBytes>>20)}
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badRequest("cannot read the body: %.200q cannot be a JSON %.20s", wrong.Field, wrong.Value)
	} else if err != nil {
		return badRequest("cannot read the body: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// accepted says that the outcome will show at a path under Prefix.
func (c *call) accepted(path string) {
	scheme := "http://"
	if c.Secure {
		scheme = "https://"
	}
	c.w.Header().Set("Location", scheme+c.r.Host+Prefix+path)
	c.status = http.StatusAccepted
}

func write(w http.ResponseWriter, status int, reply object) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	if reply != nil {
		_ = json.NewEncoder(w).Encode(reply) // The caller has gone.
	}
}

// listOf follows Hadoop, which leaves out the member of a list that is empty.
func listOf[T any](member string, items []T) object {
	if len(items) == 0 {
		return object{}
	}
	return object{member: items}
}
