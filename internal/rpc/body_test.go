package rpc

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/jobtracker/internal/admission"
	rpcs "example.com/jobtracker/internal/api/apiconnect"
)

const submitJob = rpcs.JobServiceSubmitJobProcedure

func packed(data []byte) []byte {
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	_, _ = packer.Write(data)
	packer.Close()
	return out.Bytes()
}

func ofUnknownSize(r io.Reader) io.Reader { return io.NopCloser(r) }

func TestAnOversizedRequestIsNotReadToItsEnd(t *testing.T) {
	long := make([]byte, 2*maxRequestBytes)
	for procedure, small := range map[string][]byte{
		submitJob:                           packed(long),
		"/grpc.health.v1.Health/Check":      packed(long),
		rpcs.JobServiceWatchEventsProcedure: enveloped(1, packed(long)),
	} {
		body := bytes.NewReader(long)
		if got := stateless().refused(t, procedure, "", body); !got.is("TOO_LARGE", "has 8") || body.Len() != len(long) {
			t.Errorf("%s left %d bytes unread: %v", procedure, body.Len(), got)
		}
		if got := stateless().refused(t, procedure, "", ofUnknownSize(body)); !got.is("TOO_LARGE", "more than") || body.Len() == 0 {
			t.Errorf("%s left %d bytes unread: %v", procedure, body.Len(), got)
		}
		if got := stateless().refused(t, procedure, "gzip", bytes.NewReader(small)); !got.is("TOO_LARGE", "more than") {
			t.Errorf("%s, packed: %v", procedure, got)
		}
	}
	if got := stateless().refused(t, submitJob, "gzip", strings.NewReader("{}")); !got.is("INVALID", "cannot be unpacked") {
		t.Errorf("not packed after all: %v", got)
	}
}

func TestAChangeTakesRoomByItsRealSize(t *testing.T) {
	s := stateless()
	// These leave the user 1,000 places, which is room for 128,000 bytes.
	for range 6144 - 1000 {
		if _, refusal := s.Gate.Enter(admission.Change, anonymous, 0); refusal != nil {
			t.Fatal(refusal)
		}
	}
	// A request that is taken is then refused for its field.
	for size, want := range map[int]string{120_000: "INVALID", 130_000: "OVERLOADED"} {
		body := fmt.Appendf(nil, `{"unknown":"%*s"}`, size, "")
		for way, got := range map[string]refusal{
			"stated":  s.refused(t, submitJob, "", bytes.NewReader(body)),
			"chunked": s.refused(t, submitJob, "", ofUnknownSize(bytes.NewReader(body))),
			"packed":  s.refused(t, submitJob, "gzip", bytes.NewReader(packed(body))),
		} {
			if !got.is(want, "") {
				t.Errorf("%d bytes, %s: got %v, want %s", size, way, got, want)
			}
		}
	}
	if taken := s.Gate.Loads()[admission.Change].Taken; taken != 6144-1000 {
		t.Errorf("%d places are taken afterwards", taken)
	}
}

// pipeListener accepts the connections that are sent to it. A bubble's clock stands still for real sockets.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func TestASenderThatStallsLosesItsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, listener := stateless(), make(pipeListener)
		server := &http.Server{Handler: s.Handler(), ReadHeaderTimeout: time.Second}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		conn, serversEnd := net.Pipe()
		defer conn.Close()
		listener <- serversEnd

		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: s1\r\nContent-Type: application/json\r\nContent-Length: 10\r\n\r\n", submitJob)
		for range 3 {
			time.Sleep(senderPatience - time.Second)
			fmt.Fprint(conn, " ")
		}
		if taken := s.Gate.Loads()[admission.Change].Taken; taken != 1 {
			t.Fatalf("a slow sender has %d places", taken)
		}
		stalled := time.Now()
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		var got refusal
		if err := json.NewDecoder(response.Body).Decode(&got); err != nil || !got.is("UNAVAILABLE", "send it again") || time.Since(stalled) != senderPatience {
			t.Errorf("after %v: %v, %v", time.Since(stalled), got, err)
		}
		if taken := s.Gate.Loads()[admission.Change].Taken; taken != 0 {
			t.Errorf("%d places are taken afterwards", taken)
		}
	})
}
