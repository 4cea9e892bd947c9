package transport

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// senderTimeout is how long a request may send nothing of its body. It holds room meanwhile.
const senderTimeout = 30 * time.Second

// AllowSilence is for a stream in both directions, whose sender may have nothing to say.
func AllowSilence(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if timed, ok := r.Body.(*timedBody); ok {
			r.Body = timed.ReadCloser
		}
		next.ServeHTTP(w, r)
	})
}

// limitStalls cuts off a sender that stalls.
func limitStalls(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// In HTTP/1, net/http itself reads what a handler leaves, before it sends the reply.
		body := &timedBody{ReadCloser: r.Body, reply: w, mayBeDrained: r.ProtoMajor == 1 && r.ContentLength != 0}
		body.limitDrain()
		defer body.detach()
		// A copy, since net/http tells by the original's body whether the sender waits for leave to send it.
		timed := *r
		timed.Body = body
		next.ServeHTTP(w, &timed)
	})
}

// timedBody fails a read that waits too long. It uses a timer, since in HTTP/2 setting a deadline
// costs a message to the connection's goroutine.
type timedBody struct {
	io.ReadCloser

	mu sync.Mutex
	// reply is nil once the handler has returned, which the read of a forwarded upload can outlast.
	reply        http.ResponseWriter
	mayBeDrained bool
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	if b.mayBeDrained {
		b.setDeadline(time.Time{})
	}
	b.mu.Unlock()
	timer := time.AfterFunc(senderTimeout, b.interrupt)
	n, err := b.ReadCloser.Read(p)
	if !timer.Stop() {
		err = fmt.Errorf("nothing more of the request came for %v; send it again", senderTimeout)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// After the end, a deadline would cancel the call.
	b.mayBeDrained = b.mayBeDrained && err == nil
	b.limitDrain()
	return n, err
}

func (b *timedBody) limitDrain() {
	if b.mayBeDrained {
		b.setDeadline(time.Now().Add(senderTimeout))
	}
}

func (b *timedBody) interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.setDeadline(time.Unix(1, 0))
}

func (b *timedBody) detach() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reply = nil
}

func (b *timedBody) setDeadline(at time.Time) {
	if b.reply != nil {
		_ = http.NewResponseController(b.reply).SetReadDeadline(at) // If the connection has gone, so has the read.
	}
}
