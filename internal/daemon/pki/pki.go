// Package pki makes, loads and checks the certificates and keys of a cluster's members.
//
// There are two authorities. The cluster's CA, whose key no member holds, vouches for servers and for the
// enrolment credential. The node CA, whose key the servers hold, vouches for nodes and for nothing else, so
// no node can pass for a server with a member or with a user's client. Members know each other by authority
// and role, never by host name.
package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Role is what a certificate allows. It is the organizational unit of the certificate's subject.
type Role string

// The roles.
const (
	Server    Role = "jobtracker-server"
	Node      Role = "jobtracker-node"
	Enrolment Role = "jobtracker-enrolment"
)

// Peer is the holder of a verified certificate. The zero Peer showed none.
type Peer struct {
	Role Role
	// ID is a node's member ID.
	ID string
}

// Trust holds the authorities that a member accepts. A nil pool vouches for nobody.
type Trust struct{ Cluster, Nodes *x509.CertPool }

// Verify returns who holds a chain of certificates, which begins with its own.
func (t Trust) Verify(chain []*x509.Certificate) (Peer, error) {
	peer, _, err := t.verify(chain)
	return peer, err
}

// verify also returns when the first certificate on the way to the authority expires.
func (t Trust) verify(chain []*x509.Certificate) (peer Peer, expires time.Time, err error) {
	if len(chain) == 0 {
		return peer, expires, errors.New("it shows no certificate")
	}
	options := x509.VerifyOptions{Roots: t.Cluster, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	subject := chain[0].Subject
	has := func(role Role) bool { return slices.Contains(subject.OrganizationalUnit, string(role)) }
	switch {
	case has(Node):
		peer, options.Roots = Peer{Node, subject.CommonName}, t.Nodes
	case has(Enrolment):
		peer.Role = Enrolment
	case has(Server):
		peer.Role = Server
	default:
		return Peer{}, expires, fmt.Errorf("the certificate of %q names no role; its subject needs OU=%s or OU=%s", subject, Server, Enrolment)
	}
	// With no pool, x509 would fall back on the system's authorities.
	if options.Roots == nil {
		options.Roots = x509.NewCertPool()
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := chain[0].Verify(options)
	if err != nil {
		return Peer{}, expires, err
	}
	return peer, slices.MinFunc(paths[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter, nil
}

// Identity is what a member shows and what it accepts, at one moment. It never changes.
type Identity struct {
	Certificate *tls.Certificate
	Trust
	// Expires is when the certificate, or an authority above it, runs out.
	Expires time.Time
}

// errKey marks a fault of the key, where the certificate is in order.
var errKey = errors.New("it is not the key of the certificate")

// blame names the file that an error of newIdentity is about.
func blame(err error) string {
	if errors.Is(err, errKey) {
		return KeyFile
	}
	return certificateFile
}

// newIdentity checks that a member would accept its own certificate in a role.
func newIdentity(certificatePEM, keyPEM []byte, trust Trust, role Role) (*Identity, error) {
	chain, err := parseCertificates(certificatePEM)
	if err != nil {
		return nil, err
	}
	peer, expires, err := trust.verify(chain)
	if err != nil {
		return nil, err
	}
	if peer.Role != role {
		return nil, fmt.Errorf("it is a %s certificate, and a %s one is needed", peer.Role, role)
	}
	pair, err := tls.X509KeyPair(certificatePEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", errKey, err)
	}
	return &Identity{Certificate: &pair, Trust: trust, Expires: expires}, nil
}

// WarnBefore is how long before its end a certificate is warned of. Nodes renew their own before then.
const WarnBefore = 30 * day
