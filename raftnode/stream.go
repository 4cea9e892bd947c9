package raftnode

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/daemon/transport"
)

// streamIdleTimeout ends a silent incoming stream. Without it, a leader that
// vanished in the middle of a snapshot would hold this server's main loop.
const streamIdleTimeout = 10 * time.Second

// target is a server as raft addresses it: where it is, and who must answer
// there. It also lets a replacement share its predecessor's address for a while.
func target(id, address string) raft.ServerAddress { return raft.ServerAddress(address + " " + id) }

func splitTarget(t raft.ServerAddress) (id, address string) {
	address, id, _ = strings.Cut(string(t), " ")
	return id, address
}

func addressOf(t raft.ServerAddress) string {
	_, address := splitTarget(t)
	return address
}

// streams is raft's view of the shared port. Its connections end with ctx.
type streams struct {
	ctx  context.Context
	port *transport.Transport
	self raft.ServerAddress
	// incoming is nil for streams that only dial.
	incoming net.Listener
}

func (s streams) Dial(to raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	id, address := splitTarget(to)
	conn, err := s.port.Dial(ctx, transport.Raft, address, id)
	if err != nil {
		return nil, err
	}
	return transport.CloseWith(s.ctx, conn), nil
}

func (s streams) Accept() (net.Conn, error) {
	if s.incoming == nil {
		<-s.ctx.Done()
		return nil, net.ErrClosed
	}
	conn, err := s.incoming.Accept()
	if err != nil {
		return nil, err
	}
	return idleConn{transport.CloseWith(s.ctx, conn)}, nil
}

func (s streams) Close() error {
	if s.incoming == nil {
		return nil
	}
	return s.incoming.Close()
}

func (s streams) Addr() net.Addr { return targetAddr(s.self) }

type targetAddr string

func (targetAddr) Network() string  { return "tcp" }
func (a targetAddr) String() string { return string(a) }

type idleConn struct{ net.Conn }

func (c idleConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(streamIdleTimeout))
	n, err := c.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.Close()
		return n, io.EOF
	}
	return n, err
}

// isClosedStream reports whether a message failed because its stream had been closed.
func isClosedStream(err error) bool {
	// The decoder wraps errors the old way.
	if wrapped, ok := err.(interface{ Cause() error }); ok {
		err = wrapped.Cause()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
