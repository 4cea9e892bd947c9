package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestAWebhookIsSignedAndRetriedAcrossAFailover(t *testing.T) {
	const secret = "a secret of sixteen bytes or more"
	var refused atomic.Int64
	var accepting atomic.Bool
	var accepted atomic.Value
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		stamp, signature, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Jobtracker-Signature"), "t="), ",v1=")
		mac := hmac.New(sha256.New, []byte(secret))
		if fmt.Fprintf(mac, "%s.%s", stamp, body); signature != fmt.Sprintf("%x", mac.Sum(nil)) || r.URL.Path != "/done" {
			t.Errorf("%s has the signature %q", r.URL, signature)
		}
		if !accepting.Load() {
			refused.Add(1)
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
			return
		}
		accepted.Store(r.URL.RawQuery + " " + string(body))
	}))
	defer receiver.Close()
	secretFile := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secretFile, []byte(secret+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, ServerFlags: []string{"--webhook-allow", receiver.Listener.Addr().String(), "--webhook-secret-file", secretFile}})

	spec := r.shell("exit 3")
	spec.WebhookUrl = "http://127.0.0.1:1/done"
	if _, err := r.client.Submit(r.ctx, &api.SubmitJobRequest{Spec: spec}); !errors.Is(err, client.ErrRefused) || !strings.Contains(err.Error(), "--webhook-allow 127.0.0.1:1") {
		t.Errorf("a host that is not allowed got %v", err)
	}
	spec.WebhookUrl = receiver.URL + "/done?job=$jobId&state=$jobStatus"
	id := r.submit(spec)
	r.until("it has been tried again", func() bool { return refused.Load() >= 2 })
	r.leader().Kill()
	accepting.Store(true)
	r.until("it is delivered and done", func() bool {
		return accepted.Load() != nil && r.metric(r.leader(), "jobtracker_outbox_deliveries") == 0
	})
	if got := accepted.Load().(string); !strings.HasPrefix(got, "job="+id+"&state=FAILED {") || !strings.Contains(got, "status 3") {
		t.Errorf("got %s", got)
	}
}

func TestTheArchiveOutlastsRetention(t *testing.T) {
	archive := t.TempDir()
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--archive", archive, "--retain-for", "5s"}})
	spec := r.shell(`echo result $JOBTRACKER_TASK_INDEX`)
	spec.Array, spec.Env = array(2), map[string]string{"PASSWORD": "not for the archive"}
	id := r.submit(spec)
	r.until("the job has expired", func() bool {
		_, err := r.client.Job(r.ctx, &api.GetJobRequest{Id: id})
		return errors.Is(err, client.ErrExpired) && r.metric(r.Servers[0], "jobtracker_outbox_deliveries") == 0
	})
	read := func(name string) string { return string(must(os.ReadFile(filepath.Join(archive, id, name)))(r)) }
	record, log := read("job.json"), read("logs/attempt"+strings.TrimPrefix(id, "job")+"_t_000002_0.stdout")
	if !strings.Contains(record, "SUCCEEDED") || !strings.Contains(record, "PASSWORD") || strings.Contains(record, "not for") || log != "result 2\n" || strings.Count(read("tasks.jsonl"), "\n") != 2 {
		t.Errorf("the archive has %s and the log %q", record, log)
	}
}
