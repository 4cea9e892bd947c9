package network

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/transport"
)

const (
	// retransmitTime is how late a lost part of a stream arrives: Linux's shortest wait before it sends again.
	retransmitTime = 200 * time.Millisecond
	// A flow holds at most so many parts. Then its sender blocks, as behind a full window.
	partsInFlight = 64
	partBytes     = 32 << 10
	freePortTries = 32
)

// link carries the connections and packets that one member sends to another.
type link struct {
	network         *Network
	from, to        string
	address, target string
	packets         net.PacketConn

	mu       sync.Mutex
	listener net.Listener
}

// bind takes one port for both TCP and UDP, as a member does.
func (l *link) bind(host string) (err error) {
	for range freePortTries {
		if l.packets, err = net.ListenPacket("udp", net.JoinHostPort(host, "0")); err != nil {
			return err
		}
		l.address = l.packets.LocalAddr().String()
		if err = l.accept(); err == nil {
			l.network.wg.Go(l.relayPackets)
			return nil
		}
		l.packets.Close()
	}
	return err
}

func (l *link) accept() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener != nil || l.network.ctx.Err() != nil {
		return nil
	}
	listener, err := net.Listen("tcp", l.address)
	if err != nil {
		return err
	}
	l.listener = listener
	l.network.wg.Go(func() {
		for {
			caller, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				l.network.wg.Go(func() { l.relayStream(caller) })
			} else {
				loop.Sleep(l.network.ctx, 10*time.Millisecond) // out of file descriptors, most likely
			}
		}
	})
	return nil
}

func (l *link) refuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener != nil {
		l.listener.Close()
		l.listener = nil
	}
}

func (l *link) relayPackets() {
	target, err := net.ResolveUDPAddr("udp", l.target)
	buffer := make([]byte, 64<<10)
	for !errors.Is(err, net.ErrClosed) {
		var n int
		if n, _, err = l.packets.ReadFrom(buffer); err != nil {
			continue
		}
		delay, dropped := l.fateOfPacket()
		if !dropped && delay == 0 {
			_, _ = l.packets.WriteTo(buffer[:n], target) // a packet may be lost
		} else if !dropped {
			packet := bytes.Clone(buffer[:n])
			l.network.wg.Go(func() {
				loop.Sleep(l.network.ctx, delay)
				_, _ = l.packets.WriteTo(packet, target)
			})
		}
	}
}

func (l *link) fateOfPacket() (delay time.Duration, dropped bool) {
	faults, _ := l.network.faultsOn(l.from, l.to, true)
	for _, fault := range faults {
		if fault.rule.Cut || rand.Float64() < fault.rule.Loss {
			fault.PacketsDropped.Add(1)
			return 0, true
		}
		if fault.rule.Delay > 0 {
			fault.Delayed.Add(1)
			delay += fault.rule.Delay
		}
	}
	return delay, false
}

// stream is one proxied connection.
type stream struct {
	network *Network
	ctx     context.Context
	reset   context.CancelFunc
	gossip  atomic.Bool
}

// part is some bytes on their way. An empty one is the end of the flow, which a cut holds back too.
type part struct {
	data []byte
	due  time.Time
}

func (l *link) relayStream(caller net.Conn) {
	defer caller.Close()
	s := &stream{network: l.network}
	s.ctx, s.reset = context.WithCancel(l.network.ctx)
	defer s.reset()
	callee, err := new(net.Dialer).DialContext(s.ctx, "tcp", l.target)
	if err != nil {
		return
	}
	defer callee.Close()
	var flows sync.WaitGroup
	there, back := make(chan part, partsInFlight), make(chan part, partsInFlight)
	flows.Go(func() { s.read(caller, l.from, l.to, there, true) })
	flows.Go(func() { s.read(callee, l.to, l.from, back, false) })
	flows.Go(func() { s.deliver(there, l.from, l.to, callee) })
	flows.Go(func() { s.deliver(back, l.to, l.from, caller) })
	<-s.ctx.Done()
	caller.Close()
	callee.Close()
	flows.Wait()
}

func (s *stream) read(source net.Conn, from, to string, parts chan<- part, opens bool) {
	buffer := make([]byte, partBytes)
	for {
		n, err := source.Read(buffer)
		if opens && n > 0 {
			s.gossip.Store(transport.Kind(buffer[0]) == transport.Gossip)
			opens = false
		}
		next := part{data: bytes.Clone(buffer[:n]), due: time.Now()}
		faults, _ := s.network.faultsOn(from, to, s.gossip.Load())
		for _, fault := range faults {
			delay := fault.rule.Delay
			if rand.Float64() < fault.rule.Loss {
				delay += retransmitTime
			}
			if delay > 0 {
				fault.Delayed.Add(1)
				next.due = next.due.Add(delay)
			}
			if n > 0 && rand.Float64() < fault.rule.Reset {
				fault.Resets.Add(1)
				s.reset()
				return
			}
		}
		select {
		case parts <- next:
		case <-s.ctx.Done():
			return
		}
		if err != nil && n == 0 {
			return
		}
	}
}

// deliver ends the connection when its flow ends. No member closes only its sending half.
func (s *stream) deliver(parts <-chan part, from, to string, sink net.Conn) {
	defer s.reset()
	for {
		var next part
		select {
		case next = <-parts:
		case <-s.ctx.Done():
			return
		}
		loop.Sleep(s.ctx, time.Until(next.due))
		if !s.outlastCuts(from, to, len(next.data)) || len(next.data) == 0 {
			return
		}
		if _, err := sink.Write(next.data); err != nil {
			return
		}
	}
}

func (s *stream) outlastCuts(from, to string, size int) bool {
	for s.ctx.Err() == nil {
		faults, changed := s.network.faultsOn(from, to, s.gossip.Load())
		cut := false
		for _, fault := range faults {
			if fault.rule.Cut {
				fault.BytesHeld.Add(int64(size))
				cut = true
			}
		}
		if !cut {
			return true
		}
		size = 0
		select {
		case <-changed:
		case <-s.ctx.Done():
		}
	}
	return false
}
