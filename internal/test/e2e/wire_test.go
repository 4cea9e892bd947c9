package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/encoding/protowire"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/simnode"
)

const (
	submitRoute = "/jobtracker.v1.JobService/SubmitJob"
	trueSpec    = `"spec":{"command":{"argv":["true"]}}`
)

func TestPlainJSONThroughAFollower(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3})
	follower := r.follower()
	post := func(route, body string, headers ...string) (id, user string) {
		t.Helper()
		var answer struct{ Job struct{ ID, User string } }
		if status, text := r.request(http.MethodPost, follower, route, body, headers...); status != http.StatusOK || json.Unmarshal([]byte(text), &answer) != nil {
			t.Fatalf("%d %s", status, text)
		}
		return answer.Job.ID, answer.Job.User
	}
	id, user := post(submitRoute, `{`+trueSpec+`,"key":"k"}`, api.HeaderUser, "etl")
	again, _ := post(submitRoute, `{"key":"k",`+trueSpec+`}`, api.HeaderUser, "etl")
	got, _ := post("/jobtracker.v1.JobService/GetJob", `{"id":"`+id+`"}`)
	if !strings.HasPrefix(id, "job_") || user != "etl" || again != id || got != id {
		t.Errorf("got %s of %s, then %s and %s", id, user, again, got)
	}
	for body, words := range map[string]string{`{"state":["FAILED"]}`: `did you mean \"states\"`, `{"states":["FALED"]}`: "FALED"} {
		if status, text := r.request(http.MethodPost, follower, "/jobtracker.v1.JobService/ListJobs", body); status != http.StatusBadRequest || !strings.Contains(text, words) {
			t.Errorf("the filter %s got %d %.300s", body, status, text)
		}
	}

	for words, c := range map[string]struct {
		status  int
		body    string
		headers []string
	}{
		`unknown field \"retrys\"`:      {400, `{"spec":{"command":{"argv":["true"]},"retrys":1}}`, nil},
		`Queue \"x\" does not exist`:    {404, `{"spec":{"command":{"argv":["true"]},"queue":"x"}}`, nil},
		"says nothing to run":           {400, `{"spec":{}}`, nil},
		"inside the task's folder":      {400, `{"spec":{"command":{"argv":["true"]},"files":[{"name":"../x"}]}}`, nil},
		"the limit is 512 KiB":          {400, `{"spec":{"command":{"argv":["` + strings.Repeat("x", 600<<10) + `"]}}}`, nil},
		"(client = 2, server = 1)":      {400, `{` + trueSpec + `}`, []string{api.HeaderProtocol, "2"}},
		"this server is not the leader": {503, `{` + trueSpec + `}`, []string{"Jobtracker-Forwarded", "1"}},
		"only a loopback address":       {403, `{` + trueSpec + `}`, []string{"Host", "tracker.example.com"}},
		"cross-origin":                  {403, `{` + trueSpec + `}`, []string{"Origin", "https://pages.example.com"}},
	} {
		// Leadership may have moved on a busy machine.
		if status, text := r.request(http.MethodPost, r.follower(), submitRoute, c.body, c.headers...); status != c.status || !strings.Contains(text, words) {
			t.Errorf("got %d %.300s; want %d with %q", status, text, c.status, words)
		}
	}
	r.until("the follower's metrics count the one job", func() bool {
		return r.metric(follower, "jobtracker_submissions_total") == 1 && r.metric(follower, `jobtracker_events_total{state="PREP",type="job_added"}`) == 1
	})
}

func TestGRPCWithReflectionAndHealth(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1})
	h2, url := simnode.NewClient(), "http://"+r.Servers[0].Address
	defer h2.CloseIdleConnections()
	jobs := apiconnect.NewJobServiceClient(h2, url, connect.WithGRPC())
	request := &api.SubmitJobRequest{Spec: r.shell("true")}
	must(jobs.SubmitJob(r.ctx, request))(r)
	request.Spec.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	if _, err := jobs.SubmitJob(r.ctx, request); err == nil || !strings.Contains(err.Error(), "unknown field 999 in jobtracker.v1.JobSpec") {
		t.Errorf("got %v", err)
	}

	stream := grpcreflect.NewClient(h2, url, connect.WithGRPC()).NewStream(r.ctx)
	defer stream.Close()
	if services := must(stream.ListServices())(r); !slices.Contains(services, apiconnect.JobServiceName) || len(must(stream.FileContainingSymbol(apiconnect.JobServiceName))(r)) == 0 {
		t.Errorf("reflection lists %v", services)
	}
	if _, text := r.request(http.MethodPost, r.Servers[0], "/grpc.health.v1.Health/Check", "{}"); !strings.Contains(text, "SERVING") || strings.Contains(text, "NOT_") {
		t.Errorf("health: %s", text)
	}
}

func TestWithNoQuorumACallerHearsHowManyServersAnswer(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3})
	id := r.submit(r.shell("true"))
	r.until("s1 has the job", func() bool { return r.metric(r.Servers[0], "jobtracker_submissions_total") == 1 })
	r.Servers[1].Kill()
	r.Servers[2].Kill()
	r.until("s1 knows that it is alone", func() bool {
		status, _ := r.request(http.MethodGet, r.Servers[0], "/readyz", "")
		return status == http.StatusServiceUnavailable
	})
	if status, text := r.request(http.MethodPost, r.Servers[0], submitRoute, `{`+trueSpec+`}`); status != http.StatusServiceUnavailable || !strings.Contains(text, "1 of 3 servers answer, and 2 are needed") {
		t.Errorf("got %d %s", status, text)
	}
	if _, text := r.request(http.MethodPost, r.Servers[0], "/jobtracker.v1.JobService/GetJob", `{"id":"`+id+`","stale":true}`); !strings.Contains(text, "PREP") {
		t.Errorf("a stale read got %s", text)
	}
}
