package membership

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/jobtracker/internal/daemon/datadir"
)

// State is what gossip believes of a member.
type State string

// A suspected member is still Alive. Left means that it stopped on purpose.
const (
	Alive State = "alive"
	Dead  State = "dead"
	Left  State = "left"
)

// Member is one server or node manager. Its JSON keys are the wire format. Members of cluster version 1 also
// send "t", "f", "l" and "x", which must get no other meaning.
type Member struct {
	ID      string       `json:"-"`
	Name    string       `json:"n"`
	Role    datadir.Role `json:"r"`
	Address string       `json:"a"` // advertised HOST:PORT
	Version string       `json:"v,omitempty"`
	// CertificateExpires is in Unix seconds, and 0 with no certificate.
	CertificateExpires int64 `json:"e,omitempty"`
	// YARNAddress is where a server answers Hadoop RPC, if it does.
	YARNAddress string `json:"y,omitempty"`
	// Disk is the same for servers whose data folders are on one disk.
	Disk string `json:"d,omitempty"`

	Host HostUsage `json:"-"`
	// Problem says why the member is unhealthy, and is empty if it is well.
	Problem string `json:"p,omitempty"`

	State State `json:"-"`
	// Since is when this process saw the member enter State.
	Since time.Time `json:"-"`
}

// meta is what a member gossips about itself.
type meta struct {
	Member
	// Started tells which of two addresses with one ID is the newer.
	Started int64 `json:"s"`
	// EncodedHost is Host on the wire.
	EncodedHost []byte `json:"u,omitempty"`
	// Leaving tells left from dead (docs/workarounds.md, "Left looks like dead").
	Leaving bool `json:"q,omitempty"`
}

const (
	maxProblemBytes = 120
	maxVersionBytes = 48
)

// encode fits m into memberlist's limit (docs/workarounds.md, "Long meta panics"), dropping what matters least first.
func (m meta) encode() []byte {
	m.Problem, m.Version = cut(m.Problem, maxProblemBytes), cut(m.Version, maxVersionBytes)
	m.EncodedHost = m.Host.encode()
	if data, fits := m.marshal(); fits {
		return data
	}
	// It is too long only beside a very long name and address.
	m.Version, m.Problem, m.EncodedHost = "", cut(m.Problem, 8), nil
	if data, fits := m.marshal(); fits {
		return data
	}
	m.YARNAddress, m.Disk = "", ""
	if data, fits := m.marshal(); fits {
		return data
	}
	return nil
}

func (m meta) marshal() (data []byte, fits bool) {
	data, err := json.Marshal(m)
	return data, err == nil && len(data) <= memberlist.MetaMaxSize
}

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("…")], "") + "…"
}

// gossipName is a member's name within memberlist. It includes the address, so that a member that moves is
// seen at once (docs/workarounds.md, "A name cannot move").
func gossipName(id, ipAndPort string) string { return id + " " + ipAndPort }

func splitGossipName(name string) (id, ipAndPort string) {
	id, ipAndPort, _ = strings.Cut(name, " ")
	return id, ipAndPort
}
