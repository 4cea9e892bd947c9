package outbox_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/storage/storagetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const (
	firstAttempt = "attempt_7_0001_t_000000_0"
	firstLog     = "logs/" + firstAttempt + ".stdout"
)

var (
	jobID = ids.Job{Stamp: 7, Seq: 1}
	ended = time.Unix(1_000_000, 0)
	gone  = connect.NewError(connect.CodeNotFound, errors.New("it is gone"))
)

// source is one job whose tasks each had one attempt. Only the first wrote anything, and to its stdout.
type source struct {
	tasks int64
	// unlisted attempts have no record, and incomplete is why the first task lacks its rows.
	unlisted   int64
	incomplete string
	// onRead hears of each read.
	onRead func(*api.ReadLogRequest)
	// stdout gives the answer for each offset. With none, no node has the log.
	stdout map[int64]*api.ReadLogResponse
	jobErr error
}

func (s source) GetJob(context.Context, *api.GetJobRequest) (*api.GetJobResponse, error) {
	return &api.GetJobResponse{Job: &api.Job{Id: jobID.String(), Kind: "array", State: api.Job_SUCCEEDED, Stages: []*api.Stage{{Name: "task", Attempts: s.tasks + s.unlisted}}}}, s.jobErr
}

func (s source) ListTasks(context.Context, *api.ListTasksRequest) (*api.ListTasksResponse, error) {
	page := &api.ListTasksResponse{}
	for i := range s.tasks {
		page.Tasks = append(page.Tasks, &api.Task{Attempts: []*api.Attempt{{Id: ids.Attempt{Job: jobID, Stage: 't', Index: i}.String(), Node: "n1"}}})
	}
	if s.incomplete != "" {
		page.Tasks[0].Incomplete, page.Tasks[0].Attempts[0].Node = s.incomplete, ""
	}
	return page, nil
}

func (s source) ReadLog(_ context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	if s.onRead != nil {
		s.onRead(r)
	}
	if r.AttemptId != firstAttempt || r.Stream != api.LogStream_STDOUT {
		return &api.ReadLogResponse{End: true}, nil
	} else if s.stdout == nil {
		return nil, gone
	}
	return s.stdout[r.Offset], nil
}

type archive struct {
	*outbox.Archive
	t *testing.T
}

func openArchive(t *testing.T, location string) archive {
	a := must(outbox.OpenArchive(location))
	t.Cleanup(a.Close)
	return archive{a, t}
}

func (a archive) deliver(from source, after time.Duration) error {
	archiver := outbox.Archiver{Archive: a.Archive, Source: from, Now: func() time.Time { return ended.Add(after) }}
	return archiver.Deliver(a.t.Context(), &statepb.Delivery{Event: &statepb.Event{Stamp: jobID.Stamp, Job: jobID.Seq, WallMicros: ended.UnixMicro()}})
}

func (a archive) read(name string) string {
	file := must(a.Open(a.t.Context(), must(a.Job(a.t.Context(), jobID)), name))
	defer file.Close()
	return string(must(io.ReadAll(file)))
}

func TestTheArchiveRecordsWhatItLacks(t *testing.T) {
	whole := map[int64]*api.ReadLogResponse{0: {Data: []byte("all"), End: true}}
	for want, from := range map[string]source{
		"96 bytes are missing from byte 4: its node did not keep them": {tasks: 1, stdout: map[int64]*api.ReadLogResponse{0: {Data: []byte("head")}, 4: {Data: []byte("tail"), Offset: 100, End: true}}},
		"all of it is missing: it is gone":                             {tasks: 1},
		"the logs of 5 of the job's 2005 attempts":                     {tasks: 2000, unlisted: 5, stdout: whole},
		"the job's spec, tasks and logs":                               {jobErr: gone},
	} {
		a := openArchive(t, t.TempDir())
		if err := a.deliver(from, 0); err != nil {
			t.Fatal(err)
		}
		if manifest := a.read("logs.jsonl"); !strings.Contains(manifest, `"missing":"`+want) || strings.Count(manifest, `"missing"`) != 1 {
			t.Errorf("want only %q missing in %.500s", want, manifest)
		}
	}
	if err := openArchive(t, t.TempDir()).deliver(source{jobErr: errors.New("no leader")}, 0); err == nil {
		t.Error("a job that could not be read was archived as expired")
	}
}

func TestALaterTryLosesNothingThatAnEarlierOneHad(t *testing.T) {
	down := &api.ReadLogResponse{End: true, Notice: "n1 is down"}
	a := openArchive(t, t.TempDir())
	if a.deliver(source{tasks: 1, stdout: map[int64]*api.ReadLogResponse{0: {Data: []byte("head")}, 4: {Offset: 4, End: true, Notice: down.Notice}}}, 0) == nil {
		t.Error("the rest of a log is not awaited")
	}
	for _, from := range []source{{tasks: 1, stdout: map[int64]*api.ReadLogResponse{0: down}}, {tasks: 1}, {jobErr: gone}} {
		if err := a.deliver(from, 61*time.Minute); err != nil {
			t.Errorf("after an hour: %v", err)
		}
		manifest := a.read("logs.jsonl")
		if !strings.Contains(manifest, "whatever follows byte 4 is missing") || strings.Contains(manifest, "awaited") || !strings.HasPrefix(a.read(firstLog), "head\n[jobtracker") || !strings.Contains(a.read("job.json"), "array") {
			t.Errorf("the archive has %s and %s", a.read("job.json"), manifest)
		}
	}
}

func TestTheArchiveWaitsOnlyForWhatMayYetCome(t *testing.T) {
	gap := func(cause api.LogGap_Cause, lost bool) source {
		return source{tasks: 1, stdout: map[int64]*api.ReadLogResponse{0: {Offset: 9, End: true, Gap: &api.LogGap{SizeBytes: new(int64(9)), Cause: cause, Lost: lost}}}}
	}
	for name, c := range map[string]struct {
		from source
		wait time.Duration
	}{
		"a flood":               {gap(api.LogGap_DROPPED, true), 0},
		"a log that made way":   {gap(api.LogGap_MADE_WAY, true), 0},
		"a silent node":         {gap(api.LogGap_NODE_SILENT, false), time.Hour},
		"a node that is away":   {gap(api.LogGap_NODE_LOST, true), time.Hour},
		"a log that has no end": {source{tasks: 1, stdout: map[int64]*api.ReadLogResponse{0: {}}}, time.Hour},
		"a store that is down":  {gap(api.LogGap_STORE_DOWN, false), 23 * time.Hour},
		"rows that are unread":  {source{tasks: 1, incomplete: "the store is down"}, 23 * time.Hour},
	} {
		a := openArchive(t, t.TempDir())
		if awaited := a.deliver(c.from, c.wait) != nil; awaited != (c.wait > 0) || awaited != strings.Contains(a.read("logs.jsonl"), `"awaited":true`) {
			t.Errorf("%s: after %v the archive says %s", name, c.wait, a.read("logs.jsonl"))
		}
		if err := a.deliver(c.from, c.wait+time.Second); err != nil || !strings.Contains(a.read("logs.jsonl"), "missing") || strings.Contains(a.read("logs.jsonl"), "awaited") {
			t.Errorf("%s: in the end the archive says %s: %v", name, a.read("logs.jsonl"), err)
		}
	}
}

func TestALargeJobIsArchivedInSeveralTriesThatReadEachLogOnce(t *testing.T) {
	a, now, reads, tries := openArchive(t, t.TempDir()), ended, 0, 0
	from := source{tasks: 2500, stdout: map[int64]*api.ReadLogResponse{0: {Data: []byte("all"), End: true}}}
	from.onRead = func(*api.ReadLogRequest) { reads, now = reads+1, now.Add(time.Second) }
	archiver := outbox.Archiver{Archive: a.Archive, Source: from, Now: func() time.Time { return now }}
	for archiver.Deliver(t.Context(), &statepb.Delivery{Event: &statepb.Event{Stamp: jobID.Stamp, Job: jobID.Seq}}) != nil {
		if tries++; tries > 10 || !strings.Contains(a.read("logs.jsonl"), `they have not been copied yet","awaited":true`) {
			t.Fatalf("try %d does not say what it lacks", tries)
		}
	}
	if manifest := a.read("logs.jsonl"); tries == 0 || reads != 5000 || strings.Count(manifest, "\n") != 5000 || strings.Contains(manifest, "missing") || a.read(firstLog) != "all" {
		t.Errorf("%d tries with %d reads made %.500s", tries, reads, manifest)
	}
}

func TestARecordOfVersion1IsServedWithoutItsSettings(t *testing.T) {
	dir := t.TempDir()
	record := `{"id":"job_7_0001","spec":{"streaming":{"settings":{"mapreduce.map.env":"PASS=sesame","mapreduce.job.name":"sums"}}}}`
	if err := errors.Join(os.Mkdir(filepath.Join(dir, jobID.String()), 0o700), os.WriteFile(filepath.Join(dir, jobID.String(), "job.json"), []byte(record), 0o600)); err != nil {
		t.Fatal(err)
	}
	if served := openArchive(t, dir).read("job.json"); strings.Contains(served, "sesame") || !strings.Contains(served, "sums") {
		t.Errorf("got %s", served)
	}
}

func TestTheArchiveOnS3TakesNoPublicACLFromTheSiteFiles(t *testing.T) {
	var puts atomic.Int32
	s3 := gofakes3.New(s3mem.New()).Server()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "archive") {
			if puts.Add(1); r.Header.Get("X-Amz-Acl") != "" {
				t.Errorf("%s is %s", r.URL.Path, r.Header.Get("X-Amz-Acl"))
			}
		}
		s3.ServeHTTP(w, r)
	}))
	defer server.Close()
	conf := t.TempDir()
	for name, value := range must(storagetest.S3Backend(t, server.Listener.Addr().String())).Env {
		t.Setenv(name, value)
	}
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("HADOOP_CONF_DIR", conf)
	site := "<configuration><property><name>fs.s3a.acl.default</name><value>PublicRead</value></property></configuration>"
	if err := os.WriteFile(filepath.Join(conf, "core-site.xml"), []byte(site), 0o600); err != nil {
		t.Fatal(err)
	}
	a := openArchive(t, "s3://jobs/archive")
	if err := a.deliver(source{tasks: 1, stdout: map[int64]*api.ReadLogResponse{0: {Data: []byte("all"), End: true}}}, 0); err != nil || puts.Load() != 4 || a.read(firstLog) != "all" {
		t.Errorf("%d objects were written: %v", puts.Load(), err)
	}
}
