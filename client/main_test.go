package client_test

import (
	"context"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// shared serves the examples, and the tests that harm no server.
var shared *devcluster.Cluster

func TestMain(m *testing.M) {
	binary, err := clustertest.Build()
	if err != nil {
		log.Panic(err)
	}
	dir, err := os.MkdirTemp("", "jobtracker-test-")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if shared, err = devcluster.Start(ctx, devcluster.Config{Binary: binary, Dir: dir, Servers: 1, Nodes: 1}); err != nil {
		log.Panic(err)
	}
	defer shared.Close()
	os.Setenv("JOBTRACKER_SERVERS", strings.Join(shared.Addresses(), ","))
	os.Unsetenv("JOBTRACKER_CA")
	os.Unsetenv("JOBTRACKER_TOKEN")
	m.Run()
}

func connect(t *testing.T, config client.Config) *client.Client {
	t.Helper()
	c, err := client.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func command(name string, argv ...string) *api.SubmitJobRequest {
	return &api.SubmitJobRequest{Spec: &api.JobSpec{Name: name, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: argv}}}}
}

func held(name string) *api.SubmitJobRequest {
	request := command(name, "true")
	request.Spec.Hold = true
	return request
}

// must returns a function that fails the test if the call has failed, and otherwise gives its value.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func countJobs(t *testing.T, c *client.Client, name string) (n int) {
	t.Helper()
	for job, err := range c.Jobs(limited(t), &api.ListJobsRequest{Name: name, PageSize: 1000}) {
		must(job, err)(t)
		n++
	}
	return n
}
