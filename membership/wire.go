package membership

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/jobtracker/internal/transport"
)

// wire carries memberlist over the process's shared port.
type wire struct {
	port    *transport.Transport
	own     netip.AddrPort
	packets chan *memberlist.Packet
	streams chan net.Conn

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

var _ memberlist.NodeAwareTransport = (*wire)(nil)

func newWire(port *transport.Transport, own netip.AddrPort) *wire {
	w := &wire{port: port, own: own, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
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
	for {
		conn, err := w.port.Listener(transport.Gossip).Accept()
		if err != nil {
			return
		}
		select {
		case w.streams <- transport.CloseWith(w.ctx, conn):
		case <-w.ctx.Done():
		}
	}
}

func (w *wire) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return w.own.Addr().AsSlice(), int(w.own.Port()), nil
}

func (w *wire) PacketCh() <-chan *memberlist.Packet { return w.packets }
func (w *wire) StreamCh() <-chan net.Conn           { return w.streams }

// WriteTo also sends replies. Pings carry their sender's advertised address, and
// memberlist answers to that, so replies follow the routes as well.
func (w *wire) WriteTo(data []byte, address string) (time.Time, error) {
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
	conn, err := w.port.Dial(ctx, transport.Gossip, to.Addr, idOf(to.Name))
	if err != nil {
		return nil, err
	}
	return transport.CloseWith(w.ctx, conn), nil
}

func (w *wire) Shutdown() error {
	w.cancel()
	err := w.port.Listener(transport.Gossip).Close()
	w.wg.Wait()
	return err
}
