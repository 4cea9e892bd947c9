package transport

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"example.com/jobtracker/internal/daemon/pki"
)

const (
	// clusterHeader carries the caller's cluster ID on requests between members.
	clusterHeader = "Jobtracker-Cluster"
	// A silent HTTP/2 peer is pinged after pingAfter, and dropped pingTimeout later.
	pingAfter   = 3 * time.Second
	pingTimeout = 5 * time.Second
	// maxStreams is high because a follower forwards all its callers over one connection.
	maxStreams     = 4096
	maxHeaderBytes = 64 << 10
	idleTimeout    = 2 * time.Minute
	// Bytes that a handler has not read count against both windows. If they were equal, as by default, one upload
	// that waits for a disk would hold up every call on its connection. net/http wants both under 4 MiB.
	streamWindowBytes     = 512 << 10
	connectionWindowBytes = 4<<20 - 1
)

// Client returns the client for calls to servers. It speaks HTTP/2, so
// streams in both directions work, and it has no timeout: use a context.
func (t *Transport) Client() *http.Client { return t.client }

// BulkClient is Client with connections of its own, so that no heartbeat waits behind megabytes.
func (t *Transport) BulkClient() *http.Client { return t.bulkClient }

// NodeClient is Client for calls to node managers.
func (t *Transport) NodeClient() *http.Client { return t.nodeClient }

// ClientAs returns a new client for calls to servers, which shows another identity than the port's.
func (t *Transport) ClientAs(identity *pki.Identity) *http.Client {
	return t.newClient(func() *pki.Identity { return identity }, pki.Server)
}

// URL returns the base URL, without a final slash, of the member at an advertised address.
func (t *Transport) URL(address string) string {
	scheme := "http://"
	if t.Secure() {
		scheme = "https://"
	}
	return scheme + strings.Replace(address, "%", "%25", 1) // an IPv6 zone
}

func (t *Transport) newClient(identity func() *pki.Identity, role pki.Role) *http.Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &clusterStamp{owner: t, Transport: &http.Transport{
			Protocols: &protocols,
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				return t.connect(ctx, address, identity, role)
			},
			DisableCompression: true,
			IdleConnTimeout:    idleTimeout / 2, // so that the client hangs up first
			HTTP2:              &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
		}},
	}
}

type clusterStamp struct {
	*http.Transport
	owner *Transport
}

func (s *clusterStamp) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme = "http" // Any TLS is in the connection already.
	if id := s.owner.ClusterID(); id != "" {
		r.Header.Set(clusterHeader, id)
	}
	return s.Transport.RoundTrip(r)
}

// NewServer returns a server for HTTPListener that speaks HTTP/1.1 and HTTP/2,
// notices dead peers and stalled senders, and refuses calls from members of another
// cluster. The caller serves and shuts it down.
func (t *Transport) NewServer(handler http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: limitStalls(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if theirs, ours := r.Header.Get(clusterHeader), t.ClusterID(); theirs != "" && ours != "" && theirs != ours {
				http.Error(w, fmt.Sprintf("this member belongs to cluster %q, not %q", ours, theirs), http.StatusMisdirectedRequest)
				return
			}
			handler.ServeHTTP(w, r)
		})),
		ConnContext:       withPeer,
		Protocols:         &protocols,
		ReadHeaderTimeout: firstByteTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(t.log.Handler(), slog.LevelWarn),
		// The server pings late: gRPC clients may be slow to answer, and members ping first.
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, SendPingTimeout: 3 * pingAfter, PingTimeout: 2 * pingTimeout,
			MaxReceiveBufferPerStream: streamWindowBytes, MaxReceiveBufferPerConnection: connectionWindowBytes},
	}
}

// LocalOnly guards a process that has no credentials from web pages open on the same machine. It refuses
// a Host that is not loopback, which is how DNS rebinding arrives, and posts from another origin.
func LocalOnly(next http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := r.Host
		if _, _, err := net.SplitHostPort(host); err != nil {
			host += ":80"
		}
		if CheckLoopback(host) != nil {
			http.Error(w, "with --insecure, only a loopback address or localhost is accepted as Host", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}))
}
