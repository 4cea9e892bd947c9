package transport

import (
	"bytes"
	"errors"
	"net"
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
