package transport

import (
	"context"
	"crypto/x509"
	"net"
	"sync/atomic"

	"example.com/jobtracker/internal/daemon/pki"
)

// conn is a tracked connection.
type conn struct {
	prefixed
	// raw is the connection beneath any TLS.
	raw      net.Conn
	owner    *Transport
	incoming bool
	// peer and its chain of certificates are set once a member is verified.
	peer  pki.Peer
	chain atomic.Pointer[[]*x509.Certificate]
}

// prefixed gives back the byte that was read to classify a connection.
type prefixed struct {
	net.Conn
	unread []byte
}

func (c *prefixed) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	return c.Conn.Read(p)
}

// Close sends no TLS farewell, which would wait for a peer that hangs.
func (c *conn) Close() error {
	c.owner.forget(c)
	return c.raw.Close()
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// listener hands connections of one kind to whoever serves them.
type listener struct {
	address net.Addr
	conns   chan net.Conn
	ctx     context.Context
	cancel  context.CancelFunc
}

func newListener(ctx context.Context, address net.Addr) *listener {
	l := &listener{address: address, conns: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(ctx)
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.cancel()
	return nil
}

func (l *listener) Addr() net.Addr { return l.address }

// offer waits a bounded time for Accept, since a process that is starting binds
// its port before it serves it.
func (l *listener) offer(c net.Conn) error {
	ctx, cancel := context.WithTimeout(l.ctx, firstByteTimeout)
	defer cancel()
	select {
	case l.conns <- c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CloseWith returns c, made to close by itself when ctx ends.
func CloseWith(ctx context.Context, c net.Conn) net.Conn {
	return &boundConn{Conn: c, release: context.AfterFunc(ctx, func() { c.Close() })}
}

type boundConn struct {
	net.Conn
	release func() bool
}

func (c *boundConn) Close() error {
	c.release()
	return c.Conn.Close()
}
