package transport

import (
	"bytes"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	packetQueue       = 1024
	packetBufferBytes = 2 << 20
	maxPacketBytes    = 64 << 10
)

// Packet is one UDP datagram.
type Packet struct {
	Data     []byte
	From     net.Addr
	Received time.Time
}

// Packets yields incoming datagrams. Those that find it full are dropped.
func (t *Transport) Packets() <-chan Packet { return t.packets }

// SendPacket sends one datagram to an advertised address.
func (t *Transport) SendPacket(data []byte, address string) error {
	to, err := net.ResolveUDPAddr("udp", t.route(address))
	if err != nil {
		return err
	}
	_, err = t.udp.WriteToUDP(data, to)
	return err
}

func (t *Transport) packetLoop() {
	buffer := make([]byte, maxPacketBytes)
	for {
		n, from, err := t.udp.ReadFromUDP(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || n == 0 || t.probes.note(buffer[:n]) {
			continue
		}
		select {
		case t.packets <- Packet{Data: bytes.Clone(buffer[:n]), From: from, Received: time.Now()}:
		default:
		}
	}
}

// A probe is a datagram that shows whether UDP gets from one member to another. It is never answered:
// whoever wants to know asks the receiver over HTTP, which also tells the two directions apart.
const (
	// probeKind starts no gossip packet.
	probeKind = 0xF8
	// keptProbes is how many of the latest are remembered at the least.
	keptProbes = 16384
)

// ProbeToken tells one probe from another.
type ProbeToken [16]byte

type probeLog struct {
	mu            sync.Mutex
	latest, older map[ProbeToken]bool
}

// SendProbe sends one probe to an advertised address.
func (t *Transport) SendProbe(token ProbeToken, address string) error {
	return t.SendPacket(append([]byte{probeKind}, token[:]...), address)
}

// ProbeArrived reports whether a probe has come lately.
func (t *Transport) ProbeArrived(token ProbeToken) bool {
	t.probes.mu.Lock()
	defer t.probes.mu.Unlock()
	return t.probes.latest[token] || t.probes.older[token]
}

// note reports whether a datagram is a probe.
func (l *probeLog) note(data []byte) bool {
	if len(data) != 1+len(ProbeToken{}) || data[0] != probeKind {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil || len(l.latest) >= keptProbes {
		l.latest, l.older = map[ProbeToken]bool{}, l.latest
	}
	l.latest[ProbeToken(data[1:])] = true
	return true
}
