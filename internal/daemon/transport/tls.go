package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/pki"
)

const (
	// memberName is the TLS server name that members ask for. Only they are asked for a certificate,
	// which would make a browser prompt its user.
	memberName = "member.jobtracker.invalid"
	// tlsHandshake is the first byte that a TLS client sends.
	tlsHandshake = 0x16
	// recheckEvery bounds how long a connection outlives its peer's certificate.
	recheckEvery = time.Minute
)

// plainRefusal is an error in Connect's form, which people can read too.
const plainRefusal = `{"code":"unauthenticated","message":"this port speaks only TLS; set JOBTRACKER_CA to the cluster's ca.pem, or use https://"}` + "\n"

var anyMember = []pki.Role{pki.Server, pki.Node}

// Secure reports whether the port has credentials.
func (t *Transport) Secure() bool { return t.identity != nil }

type peerKey struct{}

// PeerOf returns the member that sent the request with this context, or the zero Peer for any other caller.
func PeerOf(ctx context.Context) pki.Peer {
	peer, _ := ctx.Value(peerKey{}).(pki.Peer)
	return peer
}

func withPeer(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(context.WithValue(ctx, connKey{}, c), peerKey{}, peerOf(c))
}

func peerOf(c net.Conn) pki.Peer {
	if own, ok := c.(*conn); ok {
		return own.peer
	}
	return pki.Peer{}
}

// VerifyPeer returns the TLS settings of a caller that goes by authority and role in place of a host name.
func VerifyPeer(verify func(chain []*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // VerifyConnection takes its place.
		VerifyConnection:   func(state tls.ConnectionState) error { return verify(state.PeerCertificates) },
	}
}

// secureOutgoing shows an identity to a peer, which must have one of some roles.
func (t *Transport) secureOutgoing(ctx context.Context, c *conn, own *pki.Identity, roles []pki.Role) error {
	config := VerifyPeer(func(chain []*x509.Certificate) error {
		if err := c.verify(own, chain); err != nil {
			return fmt.Errorf("its certificate is not from this cluster's credentials: %w", err)
		} else if !slices.Contains(roles, c.peer.Role) {
			return fmt.Errorf("%w: it has a %s certificate", ErrWrongPeer, c.peer.Role)
		}
		return nil
	})
	config.ServerName = memberName
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.Certificate, nil }
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(c.raw, config)
	c.Conn = secured
	err := secured.HandshakeContext(ctx)
	if errors.As(err, new(tls.RecordHeaderError)) {
		return errors.New("it does not speak TLS; does it run with --insecure?")
	}
	return err
}

// secureIncoming takes a connection whose first byte has been read.
func (t *Transport) secureIncoming(c *conn, first []byte) error {
	if first[0] != tlsHandshake {
		fmt.Fprintf(c, "HTTP/1.1 401 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
			http.StatusText(http.StatusUnauthorized), len(plainRefusal), plainRefusal)
		return drainAndRefuse(c, "it does not speak TLS")
	}
	own := t.identity()
	secured := tls.Server(&prefixed{Conn: c.raw, unread: first}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config := &tls.Config{Certificates: []tls.Certificate{*own.Certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true}
		if hello.ServerName == memberName {
			config.MinVersion, config.ClientAuth = tls.VersionTLS13, tls.RequireAnyClientCert
			config.VerifyConnection = func(state tls.ConnectionState) error { return c.verify(own, state.PeerCertificates) }
		}
		return config, nil
	}})
	c.Conn = secured
	return secured.HandshakeContext(t.ctx)
}

// drainAndRefuse lets an answer arrive: to close with the request unread would reset the connection.
func drainAndRefuse(c *conn, why string) error {
	_ = c.CloseWrite()
	_, _ = io.CopyN(io.Discard, c, 1<<20)
	return errors.New(why)
}

func (c *conn) verify(own *pki.Identity, chain []*x509.Certificate) (err error) {
	if c.peer, err = own.Verify(chain); err == nil {
		c.chain.Store(&chain)
	}
	return err
}

// mayOpen says who may open a stream of a kind. HTTP is for all, and its routes decide.
func (t *Transport) mayOpen(kind Kind, peer pki.Peer) bool {
	return !t.Secure() || slices.Contains(rolesFor(kind), peer.Role)
}

func rolesFor(kind Kind) []pki.Role {
	if kind == Raft {
		return []pki.Role{pki.Server}
	}
	return anyMember
}

// Recheck ends the connections of members whose certificates have expired, or whose authority has been dropped.
func (t *Transport) Recheck() {
	t.mu.Lock()
	conns := slices.Collect(maps.Keys(t.conns))
	t.mu.Unlock()
	own := t.identity()
	for _, c := range conns {
		if chain := c.chain.Load(); chain != nil {
			if _, err := own.Verify(*chain); err != nil {
				c.Close()
			}
		}
	}
}

func (t *Transport) recheckLoop() {
	for loop.Sleep(t.ctx, recheckEvery) {
		t.Recheck()
	}
}
