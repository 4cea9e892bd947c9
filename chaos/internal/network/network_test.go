package network

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/jobtracker/internal/daemon/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pair is a network in which member a reaches member b, whose port the test holds.
type pair struct {
	*Network
	t       *testing.T
	streams net.Listener
	packets net.PacketConn
	proxy   string
}

func newPair(t *testing.T) *pair {
	p := &pair{t: t}
	for p.packets == nil {
		p.streams = must(net.Listen("tcp", "127.0.0.1:0"))
		if packets, err := net.ListenPacket("udp", p.streams.Addr().String()); err == nil {
			p.packets = packets
		} else {
			p.streams.Close()
		}
	}
	a := must(net.Listen("tcp", "127.0.0.1:0"))
	p.Network = must(New(map[string]string{"a": a.Addr().String(), "b": p.streams.Addr().String()}))
	p.proxy = p.Routes("a")[p.streams.Addr().String()]
	t.Cleanup(func() {
		p.Close()
		_ = errors.Join(a.Close(), p.streams.Close(), p.packets.Close())
	})
	return p
}

func (p *pair) connect() (a, b net.Conn) {
	a = must(net.Dial("tcp", p.proxy))
	b = must(p.streams.Accept())
	p.t.Cleanup(func() { _ = errors.Join(a.Close(), b.Close()) })
	return a, b
}

func (p *pair) expect(from io.Reader, want string) {
	p.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
		p.t.Fatalf("read %q (%v), not %q", got, err, want)
	}
}

func (p *pair) send(packet string) {
	conn := must(net.Dial("udp", p.proxy))
	defer conn.Close()
	must(io.WriteString(conn, packet))
}

func (p *pair) await(what string, count func() int64) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); count() == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("no %s", what)
		}
	}
}

var a, b = []string{"a"}, []string{"b"}

func TestAOneWayCutHoldsOneDirectionAndDeliversItAfterwards(t *testing.T) {
	p := newPair(t)
	caller, callee := p.connect()
	fault := p.Impose(Rule{Cut: true, Matches: OneWay(a, b)})
	must(io.WriteString(caller, "held"))
	p.await("bytes held", fault.BytesHeld.Load)
	must(io.WriteString(callee, "free"))
	p.expect(caller, "free")
	_ = callee.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if n, _ := callee.Read(make([]byte, 1)); n > 0 {
		t.Fatal("bytes crossed the cut")
	}
	_ = callee.SetReadDeadline(time.Time{})
	caller.Close()
	fault.Lift()
	if got := must(io.ReadAll(callee)); string(got) != "held" {
		t.Fatalf("after the cut came %q", got)
	}
}

func TestAGossipCutDropsPacketsAndSparesOtherStreams(t *testing.T) {
	p := newPair(t)
	fault := p.Impose(Rule{Cut: true, GossipOnly: true, Matches: Between(b, a)})
	p.send("lost")
	p.await("packet dropped", fault.PacketsDropped.Load)
	caller, callee := p.connect()
	must(io.WriteString(caller, "GET /"))
	p.expect(callee, "GET /")
	gossiper, _ := p.connect()
	must(gossiper.Write([]byte{byte(transport.Gossip)}))
	p.await("gossip held", fault.BytesHeld.Load)
	fault.Lift()
	p.send("kept")
	p.expect(p.packets.(*net.UDPConn), "kept")
}

func TestADelayHoldsBytesBackAndKeepsTheirOrder(t *testing.T) {
	const delay = 50 * time.Millisecond
	p := newPair(t)
	caller, callee := p.connect()
	fault, start := p.Impose(Rule{Delay: delay, Matches: Between(a, b)}), time.Now()
	must(io.WriteString(caller, "first"))
	p.await("delay", fault.Delayed.Load)
	fault.Lift()
	must(io.WriteString(caller, "second"))
	if p.expect(callee, "firstsecond"); time.Since(start) < delay {
		t.Fatalf("it took only %v", time.Since(start))
	}
}

func TestAResetLosesTheReplyAfterTheRequestArrived(t *testing.T) {
	p := newPair(t)
	caller, callee := p.connect()
	fault := p.Impose(Rule{Reset: 1, Matches: OneWay(b, a)})
	must(io.WriteString(caller, "request"))
	p.expect(callee, "request")
	must(io.WriteString(callee, "reply"))
	if got, _ := io.ReadAll(caller); len(got) > 0 || fault.Resets.Load() != 1 {
		t.Fatalf("the caller read %q after %d resets", got, fault.Resets.Load())
	}
}

func TestAMemberThatIsDownRefusesConnections(t *testing.T) {
	p := newPair(t)
	p.Refuse(p.streams.Addr().String())
	if _, err := net.Dial("tcp", p.proxy); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("dial: %v", err)
	}
	if err := p.Accept(p.streams.Addr().String()); err != nil {
		t.Fatal(err)
	}
	caller, callee := p.connect()
	must(io.WriteString(caller, "back"))
	p.expect(callee, "back")
}
