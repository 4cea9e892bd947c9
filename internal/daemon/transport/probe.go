package transport

import "sync"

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
