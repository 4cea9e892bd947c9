package shuffle

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
)

// pipes is a listener whose connections need no file descriptors.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestSilentConnectionsShutNoReducerOut(t *testing.T) {
	job := Job{User: "analyst", Key: []byte("key"), Dir: t.TempDir()}
	writeOutput(t, job, "attempt_a", "one", 0, 3, 3)
	synctest.Test(t, func(t *testing.T) {
		server, listener := NewServer(13562, func(string) Job { return job }, slog.New(slog.DiscardHandler)), make(pipes)
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		dial := func() net.Conn {
			near, far := net.Pipe()
			listener <- far
			return near
		}
		fetch := func(conn net.Conn) {
			t.Helper()
			const path = "/mapOutput?job=job_1&reduce=0&map=attempt_a"
			fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: node\r\nname: mapreduce\r\nversion: 1.0.0\r\nUrlHash: %s\r\n\r\n", path, sign("13562"+path, job.Key))
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			check(t, err)
			defer response.Body.Close()
			if body, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
				t.Errorf("got %s %q: %v", response.Status, body, err)
			}
		}
		early := dial()
		fetch(early)
		oldest := dial()
		for range maxConnections {
			dial()
		}
		fetch(dial())
		fetch(early)
		if _, err := oldest.Write([]byte("G")); err == nil {
			t.Error("the oldest silent connection is still open")
		}
	})
}
