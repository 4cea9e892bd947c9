package outbox_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/outbox"
	"example.com/jobtracker/internal/statepb"
	"example.com/jobtracker/internal/storage"
)

// taskless is a source of one job that ran nothing.
type taskless struct {
	outbox.Source
	job *api.Job
}

func (s taskless) GetJob(context.Context, *api.GetJobRequest) (*api.GetJobResponse, error) {
	return &api.GetJobResponse{Job: s.job}, nil
}

func (taskless) ListTasks(context.Context, *api.ListTasksRequest) (*api.ListTasksResponse, error) {
	return &api.ListTasksResponse{}, nil
}

func TestTheArchiveHoldsNoSecretOfASpec(t *testing.T) {
	dir, stores := t.TempDir(), &storage.Client{}
	defer stores.Close()
	root, err := stores.Resolve(dir, "")
	if err != nil {
		t.Fatal(err)
	}
	settings := map[string]string{"fs.s3a.secret.key": "sesame", "mapreduce.job.name": "sums"}
	archive := outbox.Archive{Storage: stores, Root: root, Source: taskless{job: &api.Job{State: api.Job_KILLED, Spec: &api.JobSpec{
		Env: map[string]string{"PASSWORD": "sesame"}, WebhookUrl: "https://hooks.example.com/sesame", Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: settings}},
	}}}}
	if err := archive.Deliver(t.Context(), &statepb.Delivery{Event: &statepb.Event{Stamp: 7, Job: 1}}); err != nil {
		t.Fatal(err)
	}
	record, err := os.ReadFile(filepath.Join(dir, "job_7_0001", "job.json"))
	if err != nil || strings.Contains(string(record), "sesame") || !strings.Contains(string(record), "sums") || settings["fs.s3a.secret.key"] != "sesame" {
		t.Errorf("the archive has %s (%v), and the job itself %v", record, err, settings)
	}
}
