package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"example.com/jobtracker/internal/daemon/pki"
)

// Kind is the first byte of a stream. No HTTP method or TLS record starts with one.
type Kind byte

const (
	kindHTTP Kind = 0
	// Raft streams carry hashicorp/raft's protocol.
	Raft Kind = 0xF1
	// Gossip streams carry memberlist's protocol.
	Gossip Kind = 0xF2
	// kindIdentify ends after the handshake.
	kindIdentify Kind = 0xF3
)

// ErrWrongPeer means that the address answered, but as another member or for
// another cluster.
var ErrWrongPeer = errors.New("wrong peer")

// Identity says who answers at an address. ClusterID is empty while it has none.
type Identity struct {
	ClusterID string
	MemberID  string
}

// A handshake is one Identity each way: first the one that the caller wants,
// then the one that the listener has. Both sides judge them by check.
func check(want, have Identity) error {
	switch {
	case have.ClusterID == "":
		return fmt.Errorf("%w: it has not joined a cluster yet", ErrWrongPeer)
	case want.ClusterID != have.ClusterID:
		return fmt.Errorf("%w: it belongs to cluster %q, not %q", ErrWrongPeer, have.ClusterID, want.ClusterID)
	case want.MemberID != "" && want.MemberID != have.MemberID:
		return fmt.Errorf("%w: it is member %q, not %q", ErrWrongPeer, have.MemberID, want.MemberID)
	}
	return nil
}

// Dial opens a stream to the member with that ID at that advertised address. An
// empty memberID accepts any member of this cluster. ctx covers only the dial.
func (t *Transport) Dial(ctx context.Context, kind Kind, address, memberID string) (net.Conn, error) {
	want := Identity{ClusterID: t.ClusterID(), MemberID: memberID}
	c, have, err := t.handshake(ctx, kind, address, want)
	if err != nil {
		return nil, err
	}
	if err := check(want, have); err != nil {
		c.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return c, nil
}

// Identify asks who answers at an address, whichever cluster it belongs to.
func (t *Transport) Identify(ctx context.Context, address string) (Identity, error) {
	c, have, err := t.handshake(ctx, kindIdentify, address, Identity{})
	if err != nil {
		return Identity{}, err
	}
	c.Close()
	return have, nil
}

func (t *Transport) handshake(ctx context.Context, kind Kind, address string, want Identity) (net.Conn, Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	c, err := t.connect(ctx, address, t.identity, rolesFor(kind)...)
	if err != nil {
		return nil, Identity{}, err
	}
	keep := context.AfterFunc(ctx, func() { c.Close() })
	var have Identity
	if err = writeIdentity(c, kind, want); err == nil {
		have, err = readAnswer(c, kind)
	}
	if peer := peerOf(c); err == nil && peer.Role == pki.Node && peer.ID != have.MemberID {
		err = fmt.Errorf("%w: it has the certificate of %q", ErrWrongPeer, peer.ID)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		c.Close()
		return nil, Identity{}, fmt.Errorf("handshake with %s: %w", address, err)
	}
	return c, have, nil
}

// admit classifies an incoming connection and hands it on. After an error the
// caller closes it.
func (t *Transport) admit(c *conn) error {
	_ = c.SetDeadline(time.Now().Add(firstByteTimeout))
	first := make([]byte, 1)
	if _, err := io.ReadFull(c, first); err != nil {
		return err
	}
	if t.Secure() {
		if err := t.secureIncoming(c, first); err != nil {
			return err
		}
		if _, err := io.ReadFull(c, first); err != nil {
			return err
		}
	}
	kind := Kind(first[0])
	if kind == tlsHandshake && !t.Secure() {
		// A TLS client makes sense of this, and would take a closed connection for a server that is down.
		_, _ = io.WriteString(c, "HTTP/1.0 400 This port has no TLS\r\n\r\n")
		return drainAndRefuse(c, "it speaks TLS")
	}
	switch kind {
	case Raft, Gossip, kindIdentify:
		if !t.mayOpen(kind, c.peer) {
			return errors.New("it has no certificate that allows this stream")
		}
		want, err := readIdentity(c)
		if err != nil {
			return err
		}
		have := Identity{ClusterID: t.ClusterID(), MemberID: t.memberID}
		if err := writeIdentity(c, kind, have); err != nil {
			return err
		}
		if kind == kindIdentify {
			return c.Close()
		}
		if err := check(want, have); err != nil {
			return err
		}
	default:
		kind, c.unread = kindHTTP, first
	}
	_ = c.SetDeadline(time.Time{})
	return t.listeners[kind].offer(c)
}

func writeIdentity(w io.Writer, kind Kind, id Identity) error {
	message := []byte{byte(kind)}
	for _, field := range []string{id.ClusterID, id.MemberID} {
		if len(field) > math.MaxUint8 {
			return fmt.Errorf("ID %.20q… is longer than %d bytes", field, math.MaxUint8)
		}
		message = append(append(message, byte(len(field))), field...)
	}
	_, err := w.Write(message)
	return err
}

func readAnswer(r io.Reader, kind Kind) (Identity, error) {
	var first [1]byte
	if _, err := io.ReadFull(r, first[:]); err != nil {
		return Identity{}, err
	}
	if Kind(first[0]) != kind {
		return Identity{}, errors.New("what listens there is not a jobtracker member")
	}
	return readIdentity(r)
}

func readIdentity(r io.Reader) (Identity, error) {
	var id Identity
	var buffer [math.MaxUint8]byte
	for _, field := range []*string{&id.ClusterID, &id.MemberID} {
		if _, err := io.ReadFull(r, buffer[:1]); err != nil {
			return Identity{}, err
		}
		text := buffer[:buffer[0]]
		if _, err := io.ReadFull(r, text); err != nil {
			return Identity{}, err
		}
		*field = string(text)
	}
	return id, nil
}
