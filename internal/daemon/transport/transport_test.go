package transport

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T, cluster string, cfg Config) *Transport {
	t.Helper()
	if cfg.Listen == "" {
		cfg.Listen = "127.0.0.1:0"
	}
	cfg.Logger = slog.New(slog.DiscardHandler)
	port := must(Listen(cfg))
	port.SetClusterID(cluster)
	t.Cleanup(func() { port.Close() })
	return port
}

// serveEcho answers each line of a request as it arrives.
func serveEcho(t *testing.T, port *Transport) {
	server := port.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, r.Proto, lines.Text())
		}
	}))
	go func() { _ = server.Serve(port.HTTPListener()) }()
	t.Cleanup(func() { server.Close() })
}

func post(t *testing.T, client *http.Client, url string) string {
	t.Helper()
	response, err := client.Post(url, "", strings.NewReader("hello"))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(must(io.ReadAll(response.Body)))))
}

// checkEveryProtocol sends over each protocol from one port to another, known to it as address.
func checkEveryProtocol(t *testing.T, from, to *Transport, address string) {
	t.Helper()
	for _, kind := range []Kind{Raft, Gossip} {
		out := must(from.Dial(t.Context(), kind, address, to.memberID))
		must(out.Write([]byte{byte(kind), 1}))
		out.Close()
		in := must(to.Listener(kind).Accept())
		if got := must(io.ReadAll(in)); string(got) != string([]byte{byte(kind), 1}) {
			t.Errorf("stream %x carried %x", kind, got)
		}
	}
	serveEcho(t, to)
	if got := post(t, from.Client(), from.URL(address)); got != "200 HTTP/2.0 hello" {
		t.Errorf("HTTP answer = %q", got)
	}
	if err := from.SendPacket([]byte("ping"), address); err != nil {
		t.Fatal(err)
	}
	if got := <-to.Packets(); string(got.Data) != "ping" {
		t.Errorf("packet = %q", got.Data)
	}
}

func TestOnePortCarriesEveryProtocol(t *testing.T) {
	a, b := listen(t, "c", Config{}), listen(t, "c", Config{MemberID: "b"})
	checkEveryProtocol(t, a, b, b.Addr())
	plain := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	if got := post(t, plain, "http://"+b.Addr()); got != "200 HTTP/1.1 hello" {
		t.Errorf("HTTP/1.1 answer = %q", got)
	}
}

func TestIPv6(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback")
	}
	probe.Close()
	a, b := listen(t, "c", Config{Listen: "[::1]:0"}), listen(t, "c", Config{Listen: "[::1]:0"})
	checkEveryProtocol(t, a, b, b.Addr())
}

func TestRoutesApplyToEverythingOutgoing(t *testing.T) {
	decoy, b := listen(t, "other", Config{}), listen(t, "c", Config{})
	a := listen(t, "c", Config{Routes: map[string]string{decoy.Addr(): b.Addr()}})
	checkEveryProtocol(t, a, b, decoy.Addr())
}

func TestStreamsRunInBothDirectionsAtOnce(t *testing.T) {
	a, b := listen(t, "c", Config{}), listen(t, "c", Config{})
	serveEcho(t, b)
	body, requests := io.Pipe()
	defer requests.Close()
	go fmt.Fprintln(requests, 0)
	response, err := a.Client().Post(a.URL(b.Addr()), "", body)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answers := bufio.NewScanner(response.Body)
	for i := range 3 {
		if !answers.Scan() || answers.Text() != fmt.Sprint("HTTP/2.0 ", i) {
			t.Fatalf("answer %d = %q, %v", i, answers.Text(), answers.Err())
		}
		fmt.Fprintln(requests, i+1)
	}
}

func TestSilentPeerIsNoticed(t *testing.T) {
	t.Parallel()
	a, silent := listen(t, "c", Config{}), must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	response, err := a.Client().Do(must(http.NewRequestWithContext(ctx, http.MethodGet, a.URL(silent.Addr().String()), nil)))
	if err == nil {
		response.Body.Close()
	}
	if err == nil || ctx.Err() != nil {
		t.Errorf("the call ended with %v", err)
	}
}

func TestHandshakeWithASilentPeerEnds(t *testing.T) {
	t.Parallel()
	a, silent := listen(t, "c", Config{}), must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	if _, err := a.Dial(t.Context(), Raft, silent.Addr().String(), ""); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Dial: %v", err)
	}
}

func TestWrongPeerIsRefusedByBothSides(t *testing.T) {
	a := listen(t, "c", Config{})
	for want, b := range map[string]*Transport{
		`cluster "other", not "c"`: listen(t, "other", Config{MemberID: "b"}),
		`member "b2", not "b"`:     listen(t, "c", Config{MemberID: "b2"}),
		"has not joined":           listen(t, "", Config{MemberID: "b"}),
	} {
		if _, err := a.Dial(t.Context(), Raft, b.Addr(), "b"); !errors.Is(err, ErrWrongPeer) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		// The listener hangs up by itself, without relying on the caller's check.
		conn, _, err := a.handshake(t.Context(), Raft, b.Addr(), Identity{ClusterID: "c", MemberID: "b"})
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(firstByteTimeout / 2))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("%s: read after the handshake: %v", want, err)
		}
		if got := must(a.Identify(t.Context(), b.Addr())); got != (Identity{ClusterID: b.ClusterID(), MemberID: b.memberID}) {
			t.Errorf("Identify = %+v", got)
		}
	}
	foreign := listen(t, "other", Config{})
	serveEcho(t, foreign)
	if got := post(t, a.Client(), a.URL(foreign.Addr())); !strings.HasPrefix(got, "421 ") {
		t.Errorf("HTTP call to another cluster: %s", got)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	a, b := listen(t, "c", Config{}), listen(t, "c", Config{MaxConnections: 1})
	must(a.Dial(t.Context(), Raft, b.Addr(), ""))
	held := must(b.Listener(Raft).Accept())
	if _, err := a.Dial(t.Context(), Raft, b.Addr(), ""); err == nil {
		t.Error("a connection past the limit was accepted")
	}
	held.Close()
	held.Close()
	must(a.Dial(t.Context(), Raft, b.Addr(), ""))
	if _, err := a.Dial(t.Context(), Raft, b.Addr(), ""); err == nil {
		t.Error("closing twice freed two places")
	}
}

func TestOneHostLeavesConnectionsForOthers(t *testing.T) {
	b := listen(t, "c", Config{MaxConnections: 8})
	dial := func(from string) {
		c := must((&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", b.Addr()))
		t.Cleanup(func() { c.Close() })
	}
	for range 10 {
		dial("127.0.0.2")
	}
	must(listen(t, "c", Config{}).Dial(t.Context(), Raft, b.Addr(), ""))
	if flooder, _ := b.incoming.Held("at 127.0.0.2"); flooder.Items != 6 {
		t.Errorf("one host has %d of 8 connections", flooder.Items)
	}
}

func TestPortInUse(t *testing.T) {
	tcp, udp := listen(t, "", Config{}), listen(t, "", Config{})
	udp.tcp.Close()
	for _, holder := range []*Transport{tcp, udp} {
		_, err := Listen(Config{Listen: holder.Addr()})
		if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), holder.Addr()) || !strings.Contains(err.Error(), "--listen") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAdvertisedAddress(t *testing.T) {
	for _, test := range []struct{ listen, advertise, want string }{
		{"127.0.0.1:0", "", "127.0.0.1:8021"},
		{"localhost:8021", "", "localhost:8021"},
		{"[::1]:8021", "", "[::1]:8021"},
		{":8021", "s1.example", "s1.example:8021"},
		{":8021", "s1.example:9000", "s1.example:9000"},
		{":8021", "2001:db8::1", "[2001:db8::1]:8021"},
		{":8021", "", "--advertise"},
		{"0.0.0.0:8021", "", "--advertise"},
		{"[::]:8021", "", "--advertise"},
		{":8021", "http://s1:8021", "is not HOST:PORT"},
		{":8021", "s1:99999", "needs a port"},
	} {
		got, err := advertised(Config{Listen: test.listen, Advertise: test.advertise}, &net.TCPAddr{Port: 8021})
		if got != test.want && (err == nil || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestCheckLoopback(t *testing.T) {
	if err := CheckLoopback("127.0.0.1:1", "127.9.9.9:0", "[::1]:1", "LocalHost:1", "", "127.0.0.1"); err != nil {
		t.Error(err)
	}
	for _, address := range []string{":8021", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1", "127.0.0.1.example:1"} {
		if err := CheckLoopback("127.0.0.1:1", address); err == nil || !strings.Contains(err.Error(), address) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestStalledUploadsHoldUpNoOtherCall(t *testing.T) {
	from, to := listen(t, "c", Config{}), listen(t, "c", Config{})
	server := to.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stall" {
			<-r.Context().Done()
			return
		}
		_, _ = io.Copy(w, r.Body)
	}))
	go func() { _ = server.Serve(to.HTTPListener()) }()
	defer server.Close()
	client := &http.Client{Transport: from.Client().Transport, Timeout: time.Minute}
	post(t, client, from.URL(to.Addr())) // so that all share one connection
	for range 7 {
		body, feed := io.Pipe()
		defer feed.Close()
		go func() {
			if response, err := client.Post(from.URL(to.Addr())+"/stall", "", body); err == nil {
				response.Body.Close()
			}
		}()
		must(feed.Write(make([]byte, streamWindowBytes)))
		must(feed.Write([]byte{0})) // is taken once all before it has been sent
	}
	if got := post(t, client, from.URL(to.Addr())); got != "200 hello" {
		t.Errorf("got %q", got)
	}
}
