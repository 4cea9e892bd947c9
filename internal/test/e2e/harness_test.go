package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

const patience = 3 * time.Minute

// rig is a cluster, a client and a folder that the test shares with its tasks.
type rig struct {
	*testing.T
	*devcluster.Cluster
	client *client.Client
	ctx    context.Context
	dir    string
	// token and program, if set, replace the admin's token and this checkout's program in commands.
	token, program string
}

func start(t *testing.T, config devcluster.Config, prepare ...func(*devcluster.Cluster)) *rig {
	t.Parallel()
	dir := t.TempDir()
	cluster := clustertest.Start(t, config, prepare...)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return &rig{T: t, Cluster: cluster, client: clustertest.Client(t, cluster), ctx: ctx, dir: dir}
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func must[T any](value T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		r.check(err)
		return value
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) leader() *devcluster.Member { return must(r.Leader(r.ctx))(r) }

func (r *rig) follower() *devcluster.Member {
	if leader := r.leader(); leader != r.Servers[0] {
		return r.Servers[0]
	}
	return r.Servers[1]
}

// shell is a job that runs a script in the shared folder.
func (r *rig) shell(script string) *api.JobSpec {
	return &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"sh", "-c", script}, WorkingDir: r.dir}}}
}

func (r *rig) submit(spec *api.JobSpec, files ...client.File) string {
	r.Helper()
	return must(r.client.Submit(r.ctx, &api.SubmitJobRequest{Spec: spec}, files...))(r).Job.Id
}

func (r *rig) job(id string) *api.Job {
	return must(r.client.Job(r.ctx, &api.GetJobRequest{Id: id}))(r)
}

func (r *rig) wait(id string, want api.Job_State) *api.Job {
	r.Helper()
	job := must(r.client.Wait(r.ctx, id, nil))(r)
	if job.State != want {
		r.Fatalf("got %v", job)
	}
	return job
}

func (r *rig) tasks(id, stage string) (tasks []*api.Task) {
	for task, err := range r.client.Tasks(r.ctx, &api.ListTasksRequest{JobId: id, Stage: stage}) {
		tasks = append(tasks, must(task, err)(r))
	}
	return tasks
}

func (r *rig) nodeState(name string) string {
	for _, node := range must(r.client.Nodes(r.ctx, &api.ListNodesRequest{}))(r) {
		if node.Name == name {
			return node.State
		}
	}
	return ""
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) write(name, content string) string {
	r.check(os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	r.check(os.WriteFile(r.path(name), []byte(content), 0o755))
	return r.path(name)
}

// words returns the words in a file of the shared folder, if it is there.
func (r *rig) words(name string) []string {
	content, _ := os.ReadFile(r.path(name))
	return strings.Fields(string(content))
}

// request sends one plain HTTP request; headers are names and values in turn.
func (r *rig) request(method string, server *devcluster.Member, path, body string, headers ...string) (int, string) {
	r.Helper()
	request := must(http.NewRequestWithContext(r.ctx, method, "http://"+server.Address+path, bytes.NewReader([]byte(body))))(r)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := http.DefaultClient.Do(request)
	r.check(err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(r))
}

func (r *rig) metric(server *devcluster.Member, name string) float64 {
	r.Helper()
	_, page := r.request(http.MethodGet, server, "/metrics", "")
	match := regexp.MustCompile(fmt.Sprintf(`(?m)^%s (\S+)$`, regexp.QuoteMeta(name))).FindStringSubmatch(page)
	if match == nil {
		return 0
	}
	return must(strconv.ParseFloat(match[1], 64))(r)
}

func array(n int64) *api.Array { return &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: n}}} }
