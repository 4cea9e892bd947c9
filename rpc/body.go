package rpc

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/rpc/admission"
)

// envelopeBytes stand before a message in gRPC and in streams. The first says whether it is packed.
const envelopeBytes = 5

// framing is how a message lies in a body.
type framing struct {
	prefix int
	gzip   bool
}

func framingOf(header http.Header) framing {
	switch kind := strings.ToLower(header.Get("Content-Type")); {
	case strings.HasPrefix(kind, "application/grpc"):
		return framing{envelopeBytes, header.Get("Grpc-Encoding") == "gzip"}
	case strings.HasPrefix(kind, "application/connect+"):
		return framing{envelopeBytes, header.Get("Connect-Content-Encoding") == "gzip"}
	}
	return framing{gzip: header.Get("Content-Encoding") == "gzip"}
}

// oneMessage reads the body of a call that has one request. Connect would read for as long as it comes,
// and give no reason when that fails.
func oneMessage(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := receive(r)
		if err != nil {
			writeError(w, r, err)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

func receive(r *http.Request) ([]byte, error) {
	frame := framingOf(r.Header)
	prefix := int64(frame.prefix)
	if r.ContentLength > prefix+maxRequestBytes {
		return nil, tooLarge(units.Bytes(r.ContentLength))
	}
	var seat *admission.Seat
	if c := callOf(r.Context()); c != nil {
		seat = c.seat
	}
	// A size that is merely stated gets little memory, since strangers may call the health check.
	received := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), 64<<10)+bytes.MinRead))
	// The prefix does not count.
	if _, err := received.ReadFrom(&meteredReader{Reader: io.LimitReader(r.Body, prefix+maxRequestBytes+1), seat: seat, bytes: -prefix}); err != nil {
		return nil, err
	}
	body := received.Bytes()
	if frame.gzip && len(body) > frame.prefix && (frame.prefix == 0 || body[0]&1 == 1) {
		return body, meterUnpacked(body[frame.prefix:], seat)
	}
	return body, nil
}

func meterUnpacked(message []byte, seat *admission.Seat) error {
	unpacker, err := gzip.NewReader(bytes.NewReader(message))
	if err == nil {
		_, err = io.Copy(io.Discard, &meteredReader{Reader: unpacker, seat: seat})
	}
	if _, refused := errors.AsType[apiError](err); err != nil && !refused {
		return fail(api.Error_INVALID, "the request cannot be unpacked: %v", err)
	}
	return err
}

func tooLarge(size string) error {
	return fail(api.Error_TOO_LARGE, "the request has %s, and the limit is %s (%s for one job's spec); ship large data as files",
		size, units.Bytes(maxRequestBytes), units.Bytes(maxSpecBytes))
}

// meteredReader counts a message's bytes as they arrive, against the limit and against the server's room.
type meteredReader struct {
	io.Reader
	seat  *admission.Seat // nil if the call needs no admission
	bytes int64
}

func (s *meteredReader) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.bytes += int64(n)
	if s.bytes > maxRequestBytes {
		return n, tooLarge("more than " + units.Bytes(maxRequestBytes))
	}
	if s.seat != nil {
		if refusal := s.seat.Grow(s.bytes); refusal != nil {
			return n, classify(refusal)
		}
	}
	return n, err
}
