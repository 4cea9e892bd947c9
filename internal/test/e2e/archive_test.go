package e2e

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestTheArchiveIsPrivateAndAwaitsTheLogsOfANodeThatIsDown(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "archive")
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: append([]string{"--archive", archive}, smallStore...)})
	spec := r.shell(`seq 10000; exit 3`)
	spec.Retries, spec.RetryDelay = 1, durationpb.New(time.Hour)
	id := r.submit(spec)
	r.until("its first attempt has failed", func() bool {
		tasks := r.tasks(id, "task")
		return len(tasks) == 1 && tasks[0].Attempts[0].Outcome == api.Attempt_EXIT_CODE
	})
	log := "logs/" + r.tasks(id, "task")[0].Attempts[0].Id + ".stdout"
	read := func(name string) string {
		content, _ := os.ReadFile(filepath.Join(archive, id, name))
		return string(content)
	}

	r.crowdOut(r.firstAttempt(id))
	must(r.client.Kill(r.ctx, &api.KillJobsRequest{Ids: []string{id}}))(r)
	r.until("it is archived", func() bool { return read("job.json") != "" })
	if manifest := read("logs.jsonl"); !strings.Contains(manifest, `"missing":"46846 bytes are missing from byte 0: the log has made way`) || !strings.Contains(manifest, "node n1 cannot be read") || !strings.Contains(manifest, `"awaited":true`) {
		t.Errorf("while the node is down, the archive says %s", manifest)
	}
	if tail := read(log); !strings.HasPrefix(tail, "\n[jobtracker: 46846 bytes are missing") || !strings.HasSuffix(tail, "\n10000\n") {
		t.Errorf("while the node is down, the log is %.200q", tail)
	}

	r.check(r.Nodes[0].Start())
	r.until("the delivery is done", func() bool { return r.metric(r.Servers[0], "jobtracker_outbox_deliveries") == 0 })
	if manifest, whole := read("logs.jsonl"), read(log); strings.Contains(manifest, "missing") || len(whole) != 48894 || !strings.HasPrefix(whole, "1\n2\n") {
		t.Errorf("once the node is back, the log has %d bytes, and the archive says %s", len(whole), manifest)
	}
	r.check(filepath.WalkDir(archive, func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info())(r).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has the mode %s", path, mode)
		}
		return err
	}))

	for path, want := range map[string]int{id + "/" + log: http.StatusOK, id + "/logs/..%2fjob.json": http.StatusNotFound, "job_1_0001/job.json": http.StatusNotFound} {
		if status, body := r.request(http.MethodGet, r.Servers[0], "/v1/archive/"+path, ""); status != want || want == http.StatusOK && body != read(log) {
			t.Errorf("%s is answered with %d and %.200q", path, status, body)
		}
	}
}

func TestTheArchiveReadsTheLogsAndRowsOfALostNodeFromTheStore(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "archive")
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--archive", archive}})
	// It has more attempts than the state keeps, and ends only once its node is gone.
	spec := r.shell(`seq 10000; test $JOBTRACKER_ATTEMPT = 13 || exit 3; touch done; exec sleep 600`)
	spec.Retries, spec.RetryDelay = 13, durationpb.New(0)
	id := r.submit(spec)
	r.until("its last attempt has printed", func() bool { _, err := os.Stat(r.path("done")); return err == nil })
	r.command(0, "drained", "node", "drain", "n1", "--deadline", "100ms")
	r.stopNodes()
	r.wipe(r.Nodes...)
	must(r.client.Kill(r.ctx, &api.KillJobsRequest{Ids: []string{id}}))(r)
	r.until("it is archived", func() bool { _, err := os.Stat(filepath.Join(archive, id, "job.json")); return err == nil })

	read := func(name string) string { return string(must(os.ReadFile(filepath.Join(archive, id, name)))(r)) }
	if manifest := read("logs.jsonl"); strings.Contains(manifest, "missing") || strings.Count(manifest, `"bytes":48894`) != 14 || strings.Count(read("tasks.jsonl"), `"n1"`) != 14 {
		t.Errorf("the archive has %s and %s", manifest, read("tasks.jsonl"))
	}
	r.equal(read("logs/"+r.firstAttempt(id)+".stdout"), sequence(10000))
}
