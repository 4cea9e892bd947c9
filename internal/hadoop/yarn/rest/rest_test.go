package rest_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// caller calls a follower, if the cluster has one.
type caller struct {
	t       *testing.T
	cluster *devcluster.Cluster
	api     *client.Client
	http    *http.Client
	base    string
	header  map[string]string
}

func start(t *testing.T, config devcluster.Config) caller {
	t.Parallel()
	config.YARN, config.Nodes, config.NodeFlags = true, 1, []string{"--cpus", "2", "--memory", "4G", "--label", "ssd=yes"}
	cluster := clustertest.Start(t, config)
	server, leader := cluster.Servers[0], must(cluster.Leader(t.Context()))
	if server == leader {
		server = cluster.Servers[len(cluster.Servers)-1]
	}
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	c := caller{t: t, cluster: cluster, api: clustertest.Client(t, cluster), http: &http.Client{Transport: transport}, base: "http://" + server.Address + "/ws/v1/cluster"}
	if config.Secure {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile(cluster.ClientConfig().CAFile)))
		c.base = strings.Replace(c.base, "http", "https", 1)
	}
	must(c.api.ApplyQueues(t.Context(), &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{
		{Name: "default"}, {Name: "batch", Guarantee: &api.Share{Percent: 50}}, {Name: "etl", Parent: "batch", Guarantee: &api.Share{Percent: 25}},
	}}}))
	return c
}

func (c caller) with(name, value string) caller {
	c.header = map[string]string{name: value}
	return c
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	text   string
}

// call takes "METHOD PATH".
func (c caller) call(line, body string) reply {
	method, path, _ := strings.Cut(line, " ")
	request := must(http.NewRequestWithContext(c.t.Context(), method, c.base+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	for name, value := range c.header {
		request.Header.Set(name, value)
	}
	response := must(c.http.Do(request))
	defer response.Body.Close()
	return reply{c.t, response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func (c caller) get(path string) reply { return c.call("GET "+path, "") }

// at follows a path such as apps.app.0.id, and gives "<nil>" for what is absent.
func (r reply) at(path string) string {
	var value any
	decoder := json.NewDecoder(strings.NewReader(r.text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	for step := range strings.SplitSeq(path, ".") {
		if items, _ := value.([]any); items == nil {
			members, _ := value.(map[string]any)
			value = members[step]
		} else if value = nil; must(strconv.Atoi(step)) < len(items) {
			value = items[must(strconv.Atoi(step))]
		}
	}
	return fmt.Sprint(value)
}

// has checks the status, and facts under a path, each NAME=VALUE.
func (r reply) has(status int, under string, facts ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got %d, want %d: %s", r.status, status, r.text)
	}
	for _, fact := range facts {
		name, want, _ := strings.Cut(fact, "=")
		if got := r.at(strings.TrimPrefix(under+"."+name, ".")); got != want {
			r.t.Errorf("%s is %s, want %s: %s", name, got, want, r.text)
		}
	}
	return r
}

func (r reply) refused(status int, words string) {
	r.t.Helper()
	exception := map[int]string{401: "AuthorizationException", 403: "ForbiddenException", 404: "NotFoundException"}[status]
	if exception == "" {
		exception = "BadRequestException"
	}
	if r.has(status, "RemoteException", "exception="+exception); !strings.Contains(r.at("RemoteException.message"), words) {
		r.t.Errorf("the refusal lacks %q: %s", words, r.text)
	}
}

func (c caller) newID(user string) string {
	return c.call("POST /apps/new-application?user.name="+user, "").has(200, "maximum-resource-capability", "memory=4096", "vCores=2").at("application-id")
}

func (c caller) eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("never: %s", what)
		}
	}
}

func sleeper(id, more string) string {
	return `{"application-id":"` + id + `","am-container-spec":{"commands":{"command":"sleep 600"}}` + more + `}`
}

func TestAnApplicationFromSubmissionToKill(t *testing.T) {
	c, dir := start(t, devcluster.Config{Servers: 3}), t.TempDir()
	script := filepath.Join(dir, "the master.sh")
	must(0, os.WriteFile(script, []byte("#!/bin/sh\ngrep -q hush container_tokens && echo \"$GREETING\" > said && mv said "+dir+"\nexec sleep 600\n"), 0o755))
	id, file := c.newID("etl"), must(os.Stat(script))
	body := fmt.Sprintf(`{"application-id":%q, "application-name":"<b>&", "application-type":"SHELL", "application-tags":{"tag":["Nightly","b"]},
		"priority":"4", "max-app-attempts":2, "unmanaged-AM":"false", "keep-containers-across-application-attempts":false, "resource":{"memory":"1024","vCores":1},
		"am-container-spec":{"commands":{"command":"./run"}, "environment":{"entry":{"key":"GREETING","value":"hello"}},
		"credentials":{"tokens":null,"secrets":{"entry":[{"key":"s","value":"aHVzaA=="}]}},
		"local-resources":{"entry":[{"key":"run","value":{"resource":"file://%s/the%%20master.sh","type":"FILE","visibility":"APPLICATION","size":%d,"timestamp":"%d"}}]}}}`,
		id, dir, file.Size(), file.ModTime().UnixMilli())
	for range 2 {
		if r := c.call("POST /apps?user.name=etl", body).has(202, ""); r.header.Get("Location") != c.base+"/apps/"+id || r.text != "" {
			t.Errorf("the reply has %v and %q", r.header, r.text)
		}
	}
	c.eventually("the master's start", func() bool { said, _ := os.ReadFile(filepath.Join(dir, "said")); return string(said) == "hello\n" })

	app, node := "/apps/"+id, c.cluster.Nodes[0]
	c.get(app).has(200, "app", "id="+id, "user=etl", "name=<b>&", "queue=default", "state=ACCEPTED", "finalStatus=UNDEFINED", "applicationTags=nightly,b", "priority=4",
		"allocatedMB=1024", "allocatedVCores=1", "runningContainers=1", "finishedTime=0", "masterNodeId="+node.YARNAddress)
	c.get(app+"/appattempts").has(200, "appAttempts.appAttempt", "0.id=1", "0.nodeId="+node.YARNAddress, "0.appAttemptState=LAUNCHED",
		"0.containerId="+strings.Replace(id, "application", "container", 1)+"_01_000001", "1=<nil>")
	c.get("/nodes/"+node.YARNAddress).has(200, "node", "state=RUNNING", "numContainers=1", "usedMemoryMB=1024", "availMemoryMB=3072", "availableVirtualCores=1", "nodeLabels.0=ssd")
	c.get("/nodes?states=running,lost").has(200, "nodes.node", "0.id="+node.YARNAddress)
	c.get("/nodes?states=LOST").has(200, "", "nodes=map[]")
	c.get("").has(200, "clusterInfo", "id="+strings.Split(id, "_")[1], "state=STARTED", "haState=STANDBY")

	must(c.api.Submit(t.Context(), &api.SubmitJobRequest{Spec: &api.JobSpec{Resources: &api.Resources{Cpus: 2, MemoryBytes: 1 << 30}, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}}}))
	c.get("/metrics").has(200, "clusterMetrics", "appsSubmitted=2", "appsRunning=1", "appsPending=1", "totalMB=4096", "allocatedMB=1024", "availableVirtualCores=1",
		"containersAllocated=1", "containersPending=1", "pendingVirtualCores=2", "pendingMB=1024", "activeNodes=1")

	c.call("PUT "+app+"/queue?user.name=etl", `{"queue":"root.batch.etl"}`).has(200, "", "queue=etl")
	c.call("PUT "+app+"/priority?user.name=etl", `{"priority":2}`).has(200, "", "priority=2")
	c.get(app+"/priority").has(200, "", "priority=2")
	scheduler := c.get("/scheduler").has(200, "scheduler.schedulerInfo", "type=capacityScheduler", "queueName=root", "capacity=100", "usedCapacity=50")
	batch := "scheduler.schedulerInfo.queues.queue." + map[bool]string{true: "0", false: "1"}[scheduler.at("scheduler.schedulerInfo.queues.queue.0.queueName") == "batch"]
	scheduler.has(200, batch+".queues.queue.0", "queuePath=root.batch.etl", "capacity=50", "absoluteCapacity=25", "usedCapacity=200", "absoluteUsedCapacity=50",
		"numApplications=1", "resourcesUsed.memory=1024", "queues=<nil>")

	c.eventually("the kill", func() bool {
		r := c.call("PUT "+app+"/state?user.name=etl", `{"state":"KILLED","diagnostics":"not needed"}`)
		return r.status != 202 && r.has(200, "", "state=KILLED").status == 200
	})
	if r := c.get(app).has(200, "app", "finalStatus=KILLED", "trackingUI=History", "runningContainers=0"); !strings.Contains(r.at("app.diagnostics"), "not needed") {
		t.Errorf("the reason is lost: %s", r.text)
	}
}

func TestEveryJobIsListedAndFiltered(t *testing.T) {
	c := start(t, devcluster.Config{Servers: 1})
	c.get("/apps").has(200, "", "apps=map[]")
	run := func(name, queue, program string) *api.Job {
		spec := &api.JobSpec{Name: name, Queue: queue, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{program}}}}
		job := must(c.api.Wait(t.Context(), must(c.api.Submit(t.Context(), &api.SubmitJobRequest{Spec: spec})).Job.Id, nil))
		c.eventually("the next millisecond", func() bool { return time.Since(job.FinishTime.AsTime()) > 2*time.Millisecond })
		return job
	}
	run("good", "default", "true")
	bad := run("bad", "etl", "false")
	c.call("POST /apps?user.name=analyst", sleeper(c.newID("analyst"), `,"application-name":"live","application-type":"SHELL","application-tags":{"tag":"x"}`)).has(202, "")
	started, finished := bad.SubmitTime.AsTime().UnixMilli(), bad.FinishTime.AsTime().UnixMilli()
	for filter, want := range map[string]string{
		"": "live bad good", "limit=2": "live bad", "states=finished,ACCEPTED": "live good", "states=FAILED&states=KILLED": "bad", "state=FAILED": "bad", "states=NEW": "",
		"finalStatus=SUCCEEDED&limit=1": "good", "finalStatus=UNDEFINED": "live", "user=analyst": "live", "queue=etl": "bad", "queue=root.default": "live good", "name=good": "good",
		"applicationTypes=command": "bad good", "applicationTags=y,X": "live", fmt.Sprint("startedTimeBegin=", started): "live bad", fmt.Sprint("startedTimeEnd=", started): "bad good",
		fmt.Sprint("finishedTimeBegin=", finished): "bad", fmt.Sprint("finishedTimeBegin=1&finishedTimeEnd=", finished-1): "good",
	} {
		r := c.get("/apps?"+filter).has(200, "")
		names := slices.DeleteFunc([]string{r.at("apps.app.0.name"), r.at("apps.app.1.name"), r.at("apps.app.2.name")}, func(name string) bool { return name == "<nil>" })
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s lists %q, want %q", filter, got, want)
		}
	}
	c.get("/apps/"+strings.Replace(bad.Id, "job", "application", 1)).has(200, "app", "state=FAILED", "finalStatus=FAILED", "applicationType=COMMAND", "progress=100")
}

func TestBadRequestsAreRefusedByCause(t *testing.T) {
	c := start(t, devcluster.Config{Servers: 1})
	id := c.newID("")
	resource := func(value string) string {
		return `{"application-id":"` + id + `","am-container-spec":{"commands":{"command":"true"},"local-resources":{"entry":{"key":"a","value":` + value + `}}}}`
	}
	for _, bad := range []struct {
		line, body string
		status     int
		words      string
	}{
		{"GET /apps?states=DONE", "", 400, `ACCEPTED, FAILED`},
		{"GET /apps?finalStatus=x", "", 400, `one of ENDED, FAILED`},
		{"GET /apps?limit=0", "", 400, "limit must be"},
		{"GET /apps?startedTimeBegin=5&startedTimeEnd=4", "", 400, "before"},
		{"GET /apps/last", "", 400, "not an application ID"},
		{"GET /apps/" + id + "9/state", "", 404, "job_"},
		{"GET /nodes/n9:1", "", 404, "n9:1"},
		{"GET /reservation/list", "", 404, "/reservation/list"},
		{"DELETE /apps/" + id, "", 404, "DELETE"},
		{"PUT /apps/" + id + "/state", `{"state":"RUNNING"}`, 400, "KILLED"},
		{"PUT /apps/" + id + "/queue", `{}`, 400, "name the queue"},
		{"PUT /apps/" + id + "/priority", `{"priority":"high"}`, 400, "whole number"},
		{"POST /apps", `{}`, 400, "new-application"},
		{"POST /apps", `[`, 400, "cannot read"},
		{"POST /apps", `{"queue":3}`, 400, "number"},
		{"POST /apps", `{"application-id":"` + id + `"}`, 400, "command"},
		{"POST /apps", sleeper(id, `,"queeu":"etl"`), 400, "queeu"},
		{"POST /apps", sleeper(id, `,"queue":"nowhere"`), 400, "nowhere"},
		{"POST /apps", sleeper(id, `,"unmanaged-AM":true`), 400, "unmanaged"},
		{"POST /apps", sleeper(id, `,"resource":{"vCores":64}`), 400, "64"},
		{"POST /apps", sleeper(id, `,"application-name":"`+strings.Repeat("x", 1<<20)+`"`), 413, "1 MiB"},
		{"POST /apps", resource(`{"resource":"a.jar","type":"FILE","visibility":"PUBLIC"}`), 400, "URL"},
		{"POST /apps", resource(`{"resource":"file:///a.jar","type":"JAR"}`), 400, "ARCHIVE, FILE, PATTERN"},
		{"POST /apps", resource(`{"url":"file:///a.jar"}`), 400, "url"},
	} {
		t.Log(bad.line, bad.words)
		c.call(bad.line, bad.body).refused(bad.status, bad.words)
	}
	// What a page of another site can make a browser send.
	c.with("Content-Type", "text/plain").call("POST /apps", sleeper(id, "")).refused(415, "application/json")
	c.with("Sec-Fetch-Site", "cross-site").call("POST /apps", sleeper(id, "")).has(403, "")
	c.get("/metrics").has(200, "clusterMetrics", "appsSubmitted=0")
}

func TestATokenDecidesWhoCalls(t *testing.T) {
	c := start(t, devcluster.Config{Servers: 3, Secure: true})
	as := func(user string, role api.Token_Role) caller {
		return c.with("Authorization", "Bearer "+must(c.api.CreateToken(t.Context(), &api.CreateTokenRequest{User: user, Role: role})).Secret)
	}
	owner, other, viewer := as("etl", api.Token_USER), as("analyst", api.Token_USER), as("dashboard", api.Token_VIEWER)
	c.get("/apps?user.name=admin").refused(401, "Bearer")
	viewer.call("POST /apps/new-application", "").refused(403, "viewer")
	id := owner.newID("")
	owner.call("POST /apps?user.name=admin", sleeper(id, "")).has(202, "")
	viewer.get("/apps/"+id).has(200, "app", "user=etl")
	other.call("PUT /apps/"+id+"/state", `{"state":"KILLED"}`).refused(403, "analyst")
	other.call("PUT /apps/"+id+"/queue", `{"queue":"etl"}`).refused(403, "analyst")
	owner.call("PUT /apps/"+id+"/queue", `{"queue":"etl"}`).has(200, "", "queue=etl")
}
