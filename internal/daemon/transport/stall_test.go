package transport

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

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

// trickle sends a byte after each pause, and returns the reply and when it came.
func trickle(t *testing.T, http2 bool, handler http.Handler, pauses ...time.Duration) (string, time.Duration) {
	var protocols http.Protocols
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	listener := make(pipeListener)
	server := &http.Server{Handler: limitStalls(handler), Protocols: &protocols, ReadHeaderTimeout: time.Second}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	client := &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}
	body, sender := io.Pipe()
	sent := make(chan struct{})
	defer func() { <-sent }()
	go func() {
		defer close(sent)
		defer sender.Close()
		for _, pause := range pauses {
			time.Sleep(pause)
			_, _ = sender.Write([]byte("x"))
		}
	}()
	began := time.Now()
	response := must(client.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://s1/", body))))
	took := time.Since(began)
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))), took
}

func TestOnlyASenderThatStallsIsCutOff(t *testing.T) {
	const slow, stalled = senderTimeout - time.Second, time.Hour
	reads := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := io.ReadAll(r.Body)
		if err == nil {
			time.Sleep(2 * senderTimeout) // as a long poll does
			err = r.Context().Err()
		}
		fmt.Fprint(w, string(data), " ", err)
	})
	refuses := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "refused") })
	for name, test := range map[string]struct {
		http2   bool
		handler http.Handler
		pauses  []time.Duration
		want    string
		after   time.Duration
	}{
		"slow in HTTP/1":     {false, reads, []time.Duration{0, slow, slow}, "xxx <nil>", 2*slow + 2*senderTimeout},
		"slow in HTTP/2":     {true, reads, []time.Duration{0, slow, slow}, "xxx <nil>", 2*slow + 2*senderTimeout},
		"stalled in HTTP/1":  {false, reads, []time.Duration{0, slow, stalled}, "xx nothing more", slow + senderTimeout},
		"stalled in HTTP/2":  {true, reads, []time.Duration{0, slow, stalled}, "xx nothing more", slow + senderTimeout},
		"stalled and unread": {false, refuses, []time.Duration{0, stalled}, "refused", senderTimeout},
		"allowed":            {true, AllowSilence(reads), []time.Duration{0, stalled}, "xx <nil>", stalled + 2*senderTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got, after := trickle(t, test.http2, test.handler, test.pauses...); !strings.HasPrefix(got, test.want) || after != test.after {
					t.Errorf("got %q after %v, want %q after %v", got, after, test.want, test.after)
				}
			})
		})
	}
}
