// Package transport gives a process its one port, and is the home of every
// connection that it makes to another member.
//
// The first byte of a TCP connection says whether it carries HTTP, Raft or
// gossip. Raft and gossip streams begin with a handshake that names the cluster
// and the member that the caller wants, so a reused address or a foreign
// cluster is refused before any of their bytes are read. Gossip packets use the
// same port number over UDP. With credentials, all of TCP is inside TLS, and
// only members may open Raft or gossip streams. All methods are safe for concurrent use.
package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/daemon/pki"
)

const (
	defaultMaxConnections = 32768
	// handshakeTimeout bounds a dial and its handshake.
	handshakeTimeout = 3 * time.Second
	// firstByteTimeout is longer, since browsers connect before they need to.
	firstByteTimeout = 10 * time.Second
	// freePortTries bounds the search for a port that is free for both TCP and UDP.
	freePortTries = 32
)

// Config describes a process's port.
type Config struct {
	// Listen is the HOST:PORT to bind. Port 0 picks a free one.
	Listen string
	// Advertise is the HOST:PORT, or HOST alone, at which others reach this
	// process. It defaults to the bound address, unless that is a wildcard.
	Advertise string
	// MemberID is this member's durable ID.
	MemberID string
	// Identity, if set, puts every connection inside TLS. It is called for each, so its result may change.
	Identity func() *pki.Identity
	// Routes maps a peer's advertised address to the address that connections
	// and packets for it really go to.
	Routes map[string]string
	// MaxConnections bounds open incoming connections; more are closed at once.
	MaxConnections int
	Logger         *slog.Logger
}

// Transport is a bound port.
type Transport struct {
	memberID  string
	identity  func() *pki.Identity
	address   string
	routes    map[string]string
	maxConns  int
	log       *slog.Logger
	clusterID atomic.Pointer[string]

	tcp        net.Listener
	udp        *net.UDPConn
	listeners  map[Kind]*listener
	packets    chan Packet
	client     *http.Client
	bulkClient *http.Client
	nodeClient *http.Client
	probes     probeLog

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu       sync.Mutex
	conns    map[*conn]struct{}
	incoming share.Usage
}

// Listen binds the port and starts to accept on it.
func Listen(cfg Config) (*Transport, error) {
	tcp, udp, err := bind(cfg.Listen)
	if err != nil {
		return nil, err
	}
	address, err := advertised(cfg, tcp.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, errors.Join(err, tcp.Close(), udp.Close())
	}
	t := &Transport{
		memberID:  cfg.MemberID,
		identity:  cfg.Identity,
		address:   address,
		routes:    withResolvedKeys(cfg.Routes),
		maxConns:  cmp.Or(cfg.MaxConnections, defaultMaxConnections),
		log:       cmp.Or(cfg.Logger, slog.Default()),
		tcp:       tcp,
		udp:       udp,
		listeners: map[Kind]*listener{},
		packets:   make(chan Packet, packetQueue),
		conns:     map[*conn]struct{}{},
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	for _, kind := range []Kind{kindHTTP, Raft, Gossip} {
		t.listeners[kind] = newListener(t.ctx, tcp.Addr())
	}
	t.client, t.bulkClient = t.newClient(t.identity, pki.Server), t.newClient(t.identity, pki.Server)
	t.nodeClient = t.newClient(t.identity, pki.Node)
	if t.Secure() {
		t.wg.Go(t.recheckLoop)
	}
	t.wg.Go(t.acceptLoop)
	t.wg.Go(t.packetLoop)
	return t, nil
}

func bind(address string) (net.Listener, *net.UDPConn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, nil, fmt.Errorf("listen address %q is not HOST:PORT (an IPv6 host goes in brackets)", address)
	}
	for try := 1; ; try++ {
		tcp, err := net.Listen("tcp", address)
		if err != nil {
			return nil, nil, bindError(address, "TCP", err)
		}
		at := tcp.Addr().(*net.TCPAddr)
		udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: at.IP, Port: at.Port, Zone: at.Zone})
		if err == nil {
			_ = udp.SetReadBuffer(packetBufferBytes) // the kernel's default will do if it refuses
			return tcp, udp, nil
		}
		tcp.Close()
		if port != "0" || try == freePortTries {
			return nil, nil, bindError(address, "UDP", err)
		}
	}
}

func bindError(address, protocol string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("cannot listen on %s (%s): %w; stop the process that holds the port, or choose another with --listen",
			address, protocol, syscall.EADDRINUSE)
	}
	return fmt.Errorf("cannot listen on %s (%s): %w", address, protocol, err)
}

// Addr returns the advertised HOST:PORT.
func (t *Transport) Addr() string { return t.address }

// ListenAddr returns the bound IP:PORT.
func (t *Transport) ListenAddr() string { return t.tcp.Addr().String() }

// SetClusterID names the cluster that this member belongs to. Until then, Raft
// and gossip streams are refused in both directions.
func (t *Transport) SetClusterID(id string) { t.clusterID.Store(&id) }

// ClusterID returns the cluster's ID, or "" if it is not known yet.
func (t *Transport) ClusterID() string {
	if id := t.clusterID.Load(); id != nil {
		return *id
	}
	return ""
}

// Listener yields the incoming streams of one kind. Closing it refuses further
// ones and leaves the port open.
func (t *Transport) Listener(kind Kind) net.Listener { return t.listeners[kind] }

// HTTPListener yields the incoming HTTP connections, for a server made by NewServer.
func (t *Transport) HTTPListener() net.Listener { return t.listeners[kindHTTP] }

// Close releases the port and ends every connection, incoming and outgoing.
func (t *Transport) Close() error {
	t.cancel()
	err := errors.Join(t.tcp.Close(), t.udp.Close())
	t.mu.Lock()
	conns := t.conns
	t.conns = nil
	t.mu.Unlock()
	for c := range conns {
		c.Close()
	}
	t.wg.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (t *Transport) acceptLoop() {
	var warned time.Time
	warn := func(err error) {
		if time.Since(warned) > 10*time.Second {
			warned = time.Now()
			t.log.Warn("cannot accept connections", "error", err)
		}
	}
	for {
		raw, err := t.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, most likely
			warn(err)
			time.Sleep(20 * time.Millisecond)
			continue
		}
		c, err := t.track(raw, true)
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				warn(err)
			}
			continue
		}
		t.wg.Go(func() {
			if err := t.admit(c); err != nil {
				t.log.Debug("dropped a connection", "from", c.RemoteAddr().String(), "error", err)
				c.Close()
			}
		})
	}
}

// connect makes every outgoing TCP connection. With an identity, the peer must have one of the roles.
func (t *Transport) connect(ctx context.Context, address string, identity func() *pki.Identity, roles ...pki.Role) (net.Conn, error) {
	dialer := net.Dialer{Timeout: handshakeTimeout}
	raw, err := dialer.DialContext(ctx, "tcp", t.route(address))
	if err != nil {
		return nil, err
	}
	c, err := t.track(raw, false)
	if err != nil {
		return nil, err
	}
	if identity != nil {
		if err := t.secureOutgoing(ctx, c, identity(), roles); err != nil {
			c.Close()
			return nil, fmt.Errorf("%s: %w", address, err)
		}
	}
	return c, nil
}

func (t *Transport) route(address string) string {
	return cmp.Or(t.routes[address], address)
}

// track registers a connection so that Close can end it, or closes it.
func (t *Transport) track(raw net.Conn, incoming bool) (*conn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conns == nil {
		raw.Close()
		return nil, net.ErrClosed
	}
	if incoming {
		// Who is calling is not known yet, so the shares are by host.
		pool := share.Pool{Name: "open connections", Limit: share.Amount{Items: int64(t.maxConns)}, Remedy: "close some"}
		if err := t.incoming.Take(pool, callerOf(raw), share.Amount{Items: 1}); err != nil {
			raw.Close()
			return nil, err
		}
	}
	c := &conn{prefixed: prefixed{Conn: raw}, raw: raw, owner: t, incoming: incoming}
	t.conns[c] = struct{}{}
	return c, nil
}

func callerOf(c net.Conn) string { return "at " + hostOf(c.RemoteAddr().String()) }

func (t *Transport) forget(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, open := t.conns[c]; open && c.incoming {
		t.incoming.Release(callerOf(c.raw), share.Amount{Items: 1})
	}
	delete(t.conns, c)
}
