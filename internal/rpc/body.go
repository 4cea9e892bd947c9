package rpc

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/admission"
	"example.com/jobtracker/internal/units"
)

const (
	// envelopeBytes stand before a message in gRPC and in streams. The first says whether it is packed.
	envelopeBytes = 5
	// senderPatience is how long a call may send nothing of its body. It holds room meanwhile.
	senderPatience = 30 * time.Second
)

// timedBody fails a read that waits too long. It sets a deadline only then, since in HTTP/2
// setting one costs a message to the connection's goroutine.
type timedBody struct {
	io.ReadCloser
	mu sync.Mutex
	// reply is nil once the handler has returned, which the read of a forwarded upload can outlast.
	reply http.ResponseWriter
}

func (b *timedBody) Read(p []byte) (int, error) {
	timer := time.AfterFunc(senderPatience, b.interrupt)
	n, err := b.ReadCloser.Read(p)
	if !timer.Stop() {
		err = fail(api.Error_UNAVAILABLE, "nothing more of the request came for %v; send it again", senderPatience)
	}
	return n, err
}

func (b *timedBody) interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reply != nil {
		_ = http.NewResponseController(b.reply).SetReadDeadline(time.Unix(1, 0)) // If the connection has gone, so has the read.
	}
}

// serveUnlessStalled cuts off a sender that stalls.
func serveUnlessStalled(next http.Handler, w http.ResponseWriter, r *http.Request) {
	body := &timedBody{ReadCloser: r.Body, reply: w}
	defer func() {
		body.mu.Lock()
		defer body.mu.Unlock()
		body.reply = nil
	}()
	// A copy, since net/http tells by the original's body whether a refused request is still to be read.
	timed := *r
	timed.Body = body
	next.ServeHTTP(w, &timed)
}

type seatKey struct{}

func encodingOf(r *http.Request) string {
	return cmp.Or(r.Header.Get("Content-Encoding"), r.Header.Get("Connect-Content-Encoding"), r.Header.Get("Grpc-Encoding"))
}

func statesItsSize(r *http.Request) bool { return r.ContentLength >= 0 && encodingOf(r) != "gzip" }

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
	kind := r.Header.Get("Content-Type")
	var framing int64
	if strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+") {
		framing = envelopeBytes
	}
	if r.ContentLength-framing > maxRequestBytes {
		return nil, tooLarge(units.Bytes(r.ContentLength))
	}
	seat, _ := r.Context().Value(seatKey{}).(*admission.Seat)
	// A size that is merely stated gets little memory, since strangers may call the health check.
	received := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), 64<<10)+bytes.MinRead))
	if _, err := received.ReadFrom(&scale{Reader: io.LimitReader(r.Body, framing+maxRequestBytes+1), seat: seat, bytes: -framing}); err != nil {
		return nil, err
	}
	body := received.Bytes()
	if encodingOf(r) != "gzip" || int64(len(body)) <= framing || framing > 0 && body[0]&1 == 0 {
		return body, nil
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(body[framing:]))
	if err == nil {
		_, err = io.Copy(io.Discard, &scale{Reader: unpacker, seat: seat})
	}
	if _, refused := errors.AsType[coded](err); err != nil && !refused {
		err = fail(api.Error_INVALID, "the request cannot be unpacked: %v", err)
	}
	return body, err
}

func tooLarge(size string) error {
	return fail(api.Error_TOO_LARGE, "the request has %s, and the limit is %s (%s for one job's spec); ship large data as files",
		size, units.Bytes(maxRequestBytes), units.Bytes(maxSpecBytes))
}

// scale weighs a message as it passes, against the limit and against the server's room.
type scale struct {
	io.Reader
	seat  *admission.Seat // nil if the call was admitted at its full size
	bytes int64
}

func (s *scale) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if s.bytes += int64(n); s.bytes > maxRequestBytes {
		return n, tooLarge("more than " + units.Bytes(maxRequestBytes))
	}
	if s.seat != nil {
		if refusal := s.seat.Grow(s.bytes); refusal != nil {
			return n, classify(refusal)
		}
	}
	return n, err
}
