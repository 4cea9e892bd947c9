// Package ipc speaks version 9 of Hadoop's RPC, with SIMPLE and token (SASL DIGEST-MD5) authentication.
//
// The wire is not encrypted, and only the start of a connection is authenticated. A Server is safe for
// concurrent use. Client is the other end, with which tests call it.
package ipc

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/share"
)

const (
	// MaxRequestBytes bounds a frame from a known caller.
	MaxRequestBytes = 4 << 20
	// smallFrameBytes bounds a frame from an unknown one. Frames within it also never wait for memory.
	smallFrameBytes = 16 << 10
	// largeFramesBytes bounds all larger frames that a server holds at once, of requests and of replies.
	largeFramesBytes = 128 << 20

	maxConnections     = 8192
	callsPerConnection = 64
	maxCalls           = 16384

	// handshakeTimeout leaves room for Config.Password to wait out an election.
	handshakeTimeout = 30 * time.Second
	// idleTimeout is three of the pings that a waiting client sends.
	idleTimeout = 3 * time.Minute
	// frameTimeout is the time to send or receive one frame.
	frameTimeout = 30 * time.Second
	// lingerTimeout lets a client read a refusal, which a close with input unread would destroy.
	lingerTimeout = 2 * time.Second
	acceptPause   = 100 * time.Millisecond
)

// Config says whom a server admits and how it answers.
type Config struct {
	Handler Handler
	// Password gives the password of the token with this identifier; nil admits no tokens.
	// SASL does not carry a token's kind, so the identifier must tell it. The identifier is unproved input.
	// An *Error, such as Standby, reaches the client as it is, and any other as InvalidToken.
	Password func(ctx context.Context, identifier []byte) ([]byte, error)
	// UserOf names the user whose share a proved token counts against. It is needed with Password.
	UserOf func(identifier []byte) string
	// AllowSimple admits callers that only state a name.
	AllowSimple bool
	// TokenAdvice tells a caller who is refused for lack of a token how to get one.
	TokenAdvice string
	Log         *slog.Logger
}

// Server answers calls.
type Server struct {
	config      Config
	connections *share.Connections
	limiter     limiter
	newNonce    func() string
}

// NewServer starts nothing.
func NewServer(config Config) *Server {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	return &Server{config: config, connections: share.NewConnections(maxConnections), newNonce: rand.Text}
}

// Serve accepts connections until ctx ends, and then returns nil. It closes the listener and the connections, and waits for the handlers.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer listener.Close()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			running.Go(func() { s.serve(ctx, socket) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.config.Log.Warn("cannot accept a Hadoop RPC connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

// cancellingConn ends a context as it closes, which frees a connection that waits for room and reads nothing.
type cancellingConn struct {
	net.Conn
	cancel context.CancelFunc
}

func (c *cancellingConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}
