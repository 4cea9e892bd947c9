package rpc

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/rpc/admission"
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

func TestFramingAndPackingAreReadAsConnectReadsThem(t *testing.T) {
	for _, test := range []struct {
		kind, header string
		want         framing
	}{
		{"application/json", "Content-Encoding", framing{gzip: true}},
		{"application/json", "Grpc-Encoding", framing{}},
		{"Application/GRPC-Web", "Grpc-Encoding", framing{envelopeBytes, true}},
		{"application/grpc", "Content-Encoding", framing{prefix: envelopeBytes}},
		{"application/connect+proto", "Connect-Content-Encoding", framing{envelopeBytes, true}},
	} {
		if got := framingOf(http.Header{"Content-Type": {test.kind}, test.header: {"gzip"}}); got != test.want {
			t.Errorf("%s with %s: got %+v, want %+v", test.kind, test.header, got, test.want)
		}
	}
}
