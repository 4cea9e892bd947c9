package shuffle

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeOutput takes the offset, raw length and length of each part.
func writeOutput(t testing.TB, job Job, attempt, data string, index ...int64) string {
	path := filepath.Join(job.Dir, "output", attempt, "file.out")
	records, _ := binary.Append(nil, binary.BigEndian, append(index, 0))
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(data), 0o600))
	check(t, os.WriteFile(path+".index", records, 0o600))
	return path
}

func serverFor(port int, id string, job Job) *http.Server {
	return NewServer(port, func(asked string) Job { return map[string]Job{id: job}[asked] }, slog.New(slog.DiscardHandler))
}

func TestFetches(t *testing.T) {
	job, large := Job{Key: []byte("key"), Dir: t.TempDir()}, strings.Repeat("x", chunkBytes+1)
	writeOutput(t, job, "attempt_a", "onetwo", 0, 30, 3, 3, 40, 3)
	writeOutput(t, job, "attempt_b", large, 0, 0, 0, 0, 5, chunkBytes+1)
	writeOutput(t, job, "attempt_short", "one", 1, 3, 3)
	pipe, link := writeOutput(t, job, "attempt_pipe", "", 0, 0, 0), writeOutput(t, job, "attempt_link", "", 0, 0, 0)
	check(t, os.Remove(pipe))
	check(t, syscall.Mkfifo(pipe, 0o600))
	check(t, os.Remove(link))
	check(t, os.Symlink("file.out.index", link))
	server := httptest.NewUnstartedServer(nil)
	server.Config = serverFor(13562, "job_1", job)
	server.Start()
	defer server.Close()

	for _, c := range []struct{ query, key, want string }{
		{"job=job_1&reduce=1&map=attempt_a,attempt_b", "key", "200 \x09attempt_a\x03\x28\x01two\x09attempt_b\x8d\x10\x00\x01\x05\x01" + large},
		{"job=job_1&reduce=0&map=attempt_a", "another", "401"},
		{"job=job_2&reduce=0&map=attempt_a", "", "401"},
		{"job=job_1&reduce=-1&map=attempt_a", "key", "400"},
		{"job=job_1&reduce=0", "key", "400"},
		{"job=job_1&reduce=0&map=attempt_a/../attempt_b", "key", "400"},
		{"job=job_1&reduce=0&map=attempt_a" + strings.Repeat(",attempt_a", maxMaps), "key", "400"},
		{"job=job_1&reduce=0&map=attempt_a,attempt_missing", "key", "404"},
		{"job=job_1&reduce=2&map=attempt_a", "key", "500"},
		{"job=job_1&reduce=0&map=attempt_short", "key", "500"},
		{"job=job_1&reduce=0&map=attempt_pipe", "key", "500"},
		{"job=job_1&reduce=0&map=attempt_link", "key", "500"},
	} {
		request, err := http.NewRequest(http.MethodGet, server.URL+"/mapOutput?"+c.query, nil)
		check(t, err)
		request.Header = http.Header{"name": {"mapreduce"}, "version": {"1.0.0"}, "UrlHash": {sign("13562/mapOutput?"+c.query, []byte(c.key))}}
		response, err := server.Client().Do(request)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		check(t, err)
		if got := fmt.Sprint(response.StatusCode, " ", string(body)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%.80s gives %.80q, want %.80q", c.query, got, c.want)
		}
	}
}

// The recording is of a reducer of Hadoop 3.4.2, which accepted the answer.
func recorded(t testing.TB) (handler http.Handler, sent, received []byte) {
	job := Job{Key: []byte("\xf6\x3e\xdd\xd6\x35\x5a\x97\xc5"), Dir: t.TempDir()}
	for _, attempt := range []string{"attempt_202612251457_0001_m_000000_0", "attempt_202612251457_0001_m_000002_0"} {
		writeOutput(t, job, attempt, "first\xff\xff\xff\xff\x00\x00", 0, 1, 5, 5, 2, 6)
	}
	sent, err := os.ReadFile("testdata/reducer.sent")
	check(t, err)
	received, err = os.ReadFile("testdata/reducer.received")
	check(t, err)
	return serverFor(17756, "job_202612251457_0001", job).Handler, sent, received
}

func answer(handler http.Handler, sent []byte) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	if request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(sent))); err != nil {
		recorder.Code = http.StatusBadRequest
	} else {
		handler.ServeHTTP(recorder, request)
	}
	return recorder
}

func TestARecordedFetch(t *testing.T) {
	handler, sent, received := recorded(t)
	want, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(received)), nil)
	check(t, err)
	body, err := io.ReadAll(want.Body)
	check(t, err)
	want.Header.Del("Date")
	if got := answer(handler, sent); got.Code != want.StatusCode || fmt.Sprint(got.Header()) != fmt.Sprint(want.Header) || got.Body.String() != string(body) {
		t.Errorf("got %d %v %q, want %q", got.Code, got.Header(), got.Body, received)
	}
}

// With one signature to start from, nothing but what it signs may be served.
func FuzzFetch(f *testing.F) {
	handler, sent, received := recorded(f)
	f.Add(sent)
	f.Fuzz(func(t *testing.T, sent []byte) {
		if got := answer(handler, sent); got.Code == http.StatusOK && !bytes.HasSuffix(received, append([]byte("\r\n\r\n"), got.Body.Bytes()...)) {
			t.Errorf("served %q", got.Body)
		}
	})
}
