package membership

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/jobtracker/internal/daemon/transport"
)

// streamCostPerMember is what a stream costs of a member's time for each entry in the list that it may
// exchange. A server thus sends at most 50,000 entries a second, however many nodes call at once.
const streamCostPerMember = 20 * time.Microsecond

// Traffic is what a member has sent since it started, without the headers of IP, UDP, TCP and TLS.
type Traffic struct{ Packets, PacketBytes, StreamBytes int64 }

// Traffic returns what this member has sent.
func (g *Gossip) Traffic() Traffic {
	return Traffic{g.wire.sentPackets.Load(), g.wire.packetBytes.Load(), g.wire.streamBytes.Load()}
}

// wire carries memberlist over the process's shared port.
type wire struct {
	port    *transport.Transport
	own     netip.AddrPort
	packets chan *memberlist.Packet
	streams chan net.Conn
	members func() int

	sentPackets, packetBytes, streamBytes atomic.Int64

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

var _ memberlist.NodeAwareTransport = (*wire)(nil)

func newWire(port *transport.Transport, own netip.AddrPort, members func() int) *wire {
	w := &wire{port: port, own: own, members: members, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.wg.Go(w.relayPackets)
	w.wg.Go(w.relayStreams)
	return w
}

func (w *wire) relayPackets() {
	for {
		select {
		case p := <-w.port.Packets():
			select {
			case w.packets <- &memberlist.Packet{Buf: p.Data, From: p.From, Timestamp: p.Received}:
			case <-w.ctx.Done():
			}
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *wire) relayStreams() {
	var spent budget
	for {
		conn, err := w.port.Listener(transport.Gossip).Accept()
		if err != nil {
			return
		}
		if !spent.take(time.Now(), time.Duration(w.members())*streamCostPerMember) {
			conn.Close() // the caller tries again later
			continue
		}
		select {
		case w.streams <- w.adopt(conn):
		case <-w.ctx.Done():
		}
	}
}

// budget hands out time as fast as it passes, and at most a second ahead.
type budget struct{ spentUntil time.Time }

func (b *budget) take(now time.Time, cost time.Duration) bool {
	if b.spentUntil.Before(now) {
		b.spentUntil = now
	}
	if b.spentUntil.Sub(now) >= time.Second {
		return false
	}
	b.spentUntil = b.spentUntil.Add(cost)
	return true
}

func (w *wire) adopt(conn net.Conn) net.Conn {
	return countedConn{transport.CloseWith(w.ctx, conn), &w.streamBytes}
}

type countedConn struct {
	net.Conn
	sent *atomic.Int64
}

func (c countedConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	c.sent.Add(int64(n))
	return n, err
}

func (w *wire) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return w.own.Addr().AsSlice(), int(w.own.Port()), nil
}

func (w *wire) PacketCh() <-chan *memberlist.Packet { return w.packets }
func (w *wire) StreamCh() <-chan net.Conn           { return w.streams }

// WriteTo also sends replies. Pings carry their sender's advertised address, and
// memberlist answers to that, so replies follow the routes as well.
func (w *wire) WriteTo(data []byte, address string) (time.Time, error) {
	w.sentPackets.Add(1)
	w.packetBytes.Add(int64(len(data)))
	err := w.port.SendPacket(data, address)
	return time.Now(), err
}

func (w *wire) WriteToAddress(data []byte, to memberlist.Address) (time.Time, error) {
	return w.WriteTo(data, to.Addr)
}

func (w *wire) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	return w.DialAddressTimeout(memberlist.Address{Addr: address}, timeout)
}

func (w *wire) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(w.ctx, timeout)
	defer cancel()
	id, _ := splitGossipName(to.Name)
	conn, err := w.port.Dial(ctx, transport.Gossip, to.Addr, id)
	if err != nil {
		return nil, err
	}
	return w.adopt(conn), nil
}

func (w *wire) Shutdown() error {
	w.cancel()
	err := w.port.Listener(transport.Gossip).Close()
	w.wg.Wait()
	return err
}
