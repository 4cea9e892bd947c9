package ipc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type text = yarnpb.StringStringMap

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, class Class, words string) {
	t.Helper()
	if e, ok := errors.AsType[*Error](err); !ok || e.Class != class || !strings.Contains(e.Message, words) {
		t.Errorf("got %#v, want a %s that says %q", err, class, words)
	}
}

func testConfig() Config {
	mux := &Mux{}
	Register(mux, ClientProtocol, "who", func(_ context.Context, caller Caller, _ *text) (*text, error) {
		return &text{Key: new(caller.User + "/" + string(caller.Identifier)), Value: &caller.RequestID}, nil
	})
	Register(mux, MasterProtocol, "fail", func(_ context.Context, _ Caller, request *text) (*text, error) {
		switch request.GetKey() {
		case "standby":
			return nil, fmt.Errorf("wrapped: %w", Errorf(Standby, "ask another"))
		case "panic":
			panic("a bug")
		}
		return nil, errors.New("plain \xff words")
	})
	return Config{Handler: mux.Handle, UserOf: func(identifier []byte) string { return string(identifier) }, AllowSimple: true, TokenAdvice: "Get one.", Password: func(_ context.Context, identifier []byte) ([]byte, error) {
		switch string(identifier) {
		case "lagging":
			return nil, Errorf(Retriable, "not yet")
		case "revoked":
			return nil, errors.New("it was revoked")
		case "keyless":
			return nil, nil
		}
		return []byte("password"), nil
	}}
}

func serveTCP(t *testing.T, config Config) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s, served := NewServer(config), make(chan error)
	go func() { served <- s.Serve(t.Context(), listener) }()
	t.Cleanup(func() { check(t, <-served) })
	return listener.Addr().String()
}

func dial(t *testing.T, address string, identity Identity) *Client {
	c, err := Dial(t.Context(), address, identity)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func token(identifier, password string) Identity {
	return Identity{Token: &yarnpb.Token{Identifier: []byte(identifier), Password: []byte(password)}}
}

func TestCallersAreKnownByNameOrToken(t *testing.T) {
	address := serveTCP(t, testConfig())
	for want, identity := range map[string]Identity{"etl/": {User: "etl"}, "/master": token("master", "password")} {
		c, answer := dial(t, address, identity), &text{}
		check(t, c.Call(t.Context(), ClientProtocol, "who", &text{}, answer))
		if answer.GetKey() != want || answer.GetValue() != fmt.Sprintf("%x-1", c.id) {
			t.Errorf("the caller is %v, want %s", answer, want)
		}
	}
	for _, refused := range []struct {
		identity Identity
		class    Class
		words    string
	}{
		{token("master", "guess"), InvalidToken, "password is wrong"},
		{token("keyless", ""), InvalidToken, "password is wrong"},
		{token("", "password"), InvalidToken, "names no token"},
		{token("revoked", "password"), InvalidToken, "was revoked"},
		{token("lagging", "password"), Retriable, "not yet"},
	} {
		_, err := Dial(t.Context(), address, refused.identity)
		wantError(t, err, refused.class, refused.words)
	}
}

func TestAStatedNameIsRefusedUnlessAllowed(t *testing.T) {
	config := testConfig()
	config.AllowSimple = false
	// The refusal must survive a request that the server never reads.
	large := &text{Key: new(strings.Repeat("x", 1<<20))}
	wantError(t, dial(t, serveTCP(t, config), Identity{User: "root"}).Call(t.Context(), ClientProtocol, "who", large, &text{}), AccessControl, "Get one.")
}

func TestFailedCallsLeaveTheConnectionOpen(t *testing.T) {
	c := dial(t, serveTCP(t, testConfig()), Identity{User: "etl"})
	call := func(protocol, method, key string) error {
		return c.Call(t.Context(), protocol, method, &text{Key: &key}, &text{})
	}
	wantError(t, call(ClientProtocol, "getNewReservation", ""), Unsupported, `"getNewReservation"`)
	wantError(t, call(HAProtocol, "who", ""), Unsupported, HAProtocol)
	wantError(t, call(MasterProtocol, "fail", "standby"), Standby, "wrapped: ask another")
	wantError(t, call(MasterProtocol, "fail", "panic"), YarnException, "internal error")
	wantError(t, call(MasterProtocol, "fail", ""), YarnException, "plain ? words")
	check(t, c.send(callPing))
	check(t, call(ClientProtocol, "who", strings.Repeat("x", MaxRequestBytes-200)))
	wantError(t, call(ClientProtocol, "who", strings.Repeat("x", MaxRequestBytes)), YarnException, "over the limit")
}

func TestDirectivesAreReadWithTheirQuoting(t *testing.T) {
	got, err := parseDirectives(`A=1, b="x,\"y\\",,c=""`)
	if err != nil || fmt.Sprint(got) != `map[a:1 b:x,"y\ c:]` {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{`a`, `a="x`, `a="x\"`, `a=1,A=2`} {
		if got, err := parseDirectives(bad); err == nil {
			t.Errorf("%s is read as %v", bad, got)
		}
	}
}

// pipeTo connects to a server in memory, where a test's clock can be trusted.
func pipeTo(t *testing.T, s *Server) net.Conn {
	near, _ := stoppablePipeTo(t, s)
	return near
}

// stoppablePipeTo also returns what ends the server's side, and waits for it.
func stoppablePipeTo(t *testing.T, s *Server) (near net.Conn, stop func()) {
	near, far := net.Pipe()
	stop = loop.Start(t.Context(), func(ctx context.Context) { s.serve(ctx, far) })
	t.Cleanup(stop)
	return near, stop
}

func TestSilentConnectionsAreClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewServer(testConfig())
		closesAfter := func(want time.Duration, socket net.Conn) {
			began := time.Now()
			if _, err := socket.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(began) != want {
				t.Errorf("got %v after %v, want a close after %v", err, time.Since(began), want)
			}
		}
		closesAfter(handshakeTimeout, pipeTo(t, s))
		idle, err := open(t.Context(), pipeTo(t, s), Identity{User: "etl"})
		check(t, err)
		closesAfter(idleTimeout, idle.socket)
		slow, err := open(t.Context(), pipeTo(t, s), Identity{User: "etl"})
		check(t, err)
		_, err = slow.socket.Write([]byte{0, 1, 0, 0})
		check(t, err)
		closesAfter(frameTimeout, slow.socket)
		synctest.Wait()
		if holdsRoom(s) {
			t.Error("the memory of an abandoned frame is still held")
		}
	})
}

func TestCallsRunTogetherWithinABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int64
		finish := make(chan struct{})
		s := NewServer(Config{AllowSimple: true, Handler: func(ctx context.Context, _ Call) ([]byte, error) {
			running.Add(1)
			defer running.Add(-1)
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return nil, ctx.Err()
		}})
		socket, stop := stoppablePipeTo(t, s)
		c, err := open(t.Context(), socket, Identity{User: "etl"})
		check(t, err)
		go func() {
			named := &yarnpb.RequestHeader{MethodName: new(""), DeclaringClassProtocolName: new(""), ClientProtocolVersion: new(uint64(1))}
			for id := int32(0); c.send(id, named, &text{}) == nil; id++ {
			}
		}()
		for range 2 {
			if synctest.Wait(); running.Load() != callsPerConnection {
				t.Errorf("%d calls run", running.Load())
			}
			finish <- struct{}{}
			check(t, c.receive(&text{}))
		}
		synctest.Wait()
		if stop(); running.Load() != 0 {
			t.Errorf("%d calls outlive the server", running.Load())
		}
		if err := c.receive(&text{}); !errors.Is(err, io.EOF) {
			t.Errorf("a call that was cut short got %v, which a client would not retry", err)
		}
	})
}

// script is a connection whose input is fixed.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)     { return s.in.Read(p) }
func (s *script) Write(p []byte) (int, error)    { return s.out.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*script) SetDeadline(time.Time) error      { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

func answerTo(s *Server, input []byte) *bytes.Buffer {
	socket := &script{in: bytes.NewReader(input)}
	s.serve(context.Background(), socket)
	return &socket.out
}

func frameOf(t testing.TB, callID int32, messages ...proto.Message) string {
	socket := &script{}
	check(t, (&Client{socket: socket, id: []byte("client")}).send(callID, messages...))
	return socket.out.String()
}

func TestBadHandshakesAreRefusedWithTheirCause(t *testing.T) {
	const plain, sasl = "hrpc\x09\x00\x00", "hrpc\x09\x00\xdf"
	negotiate := sasl + frameOf(t, callSASL, &yarnpb.RpcSasl{State: yarnpb.SaslState_SASL_NEGOTIATE.Enum()})
	pick := func(method, answer string) string {
		return negotiate + frameOf(t, callSASL, &yarnpb.RpcSasl{State: yarnpb.SaslState_SASL_INITIATE.Enum(), Token: []byte(answer), Auths: []*yarnpb.SaslAuth{{Method: &method, Mechanism: new("")}}})
	}
	named := frameOf(t, callContext, &yarnpb.IpcConnectionContext{UserInfo: &yarnpb.UserInformation{EffectiveUser: new("etl")}})
	config := testConfig()
	config.AllowSimple = false
	for input, want := range map[string]string{
		"GET / HTTP/1.1\r\n":           "not HTTP",
		"hrpc\x08\x00\x00":             "speaks version 9",
		"hrpc\x09\x00\x01":             "protocol 1 is unknown",
		plain + "\x00\x00\x40\x01":     "over the limit of 16384",
		plain + "\x00\x00\x00\x01\x05": "ends within a message",
		plain + frameOf(t, 0):          "needs call -3",
		sasl + named:                   "needs call -33",
		pick("SIMPLE", "") + named:     "Get one.",
		pick("KERBEROS", ""):           "was not offered",
		pick("TOKEN", "qop=auth-conf"): "hadoop.rpc.protection",
	} {
		if got := answerTo(NewServer(config), []byte(input)).String(); !strings.Contains(got, want) {
			t.Errorf("%q is answered by %q, want %q", input, got, want)
		}
	}
}
