// Package link is a node's way to the servers. It finds the leader, keeps one stream to it, and carries files to and from the store.
// What is said on the stream is for package attempts to decide.
package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/filecache"
	"example.com/jobtracker/internal/node/health"
	"example.com/jobtracker/internal/node/stall"
	"example.com/jobtracker/membership"
)

const (
	// In a large cluster each node asks less often, so that together they ask a server at most 5,000 times a second.
	probeIntervalPerMember = 200 * time.Microsecond
	probeTimeout           = time.Second
	maxKnownServers        = 64
	maxOrdersBytes         = 256 << 20

	stagedPath = "/internal/staged/"
	// fetchStall is how long a server may send nothing of a file before the next is tried.
	fetchStall = 5 * time.Second
	// fetchTimeout is how long a file is sought while there is a leader. With none, the attempt waits.
	fetchTimeout = time.Minute
)

// CallOptions turn off compression, which costs more than it saves on small messages.
var CallOptions = connect.WithClientOptions(connect.WithAcceptCompression("gzip", nil, nil), connect.WithReadMaxBytes(maxOrdersBytes))

// Link is safe for concurrent use. Only one goroutine may call Run.
type Link struct {
	// Gossip is nil until the node has joined a cluster, and is known to be no copy.
	Gossip atomic.Pointer[membership.Gossip]

	port   *transport.Transport
	health *health.Health
	log    *slog.Logger
	known  *serverlist.List
	// searchNow says that there may be a new leader.
	searchNow chan struct{}
	// pace is the latest from a leader.
	pace       atomic.Int32
	connection atomic.Pointer[connection]
}

// connection is a session that the leader has answered or, with no address, the lack of one.
type connection struct {
	address string
	// bulkClient has connections of its own, so that no heartbeat waits behind a job's input.
	leaderClient, bulkClient wirepbconnect.LedgerServiceClient
	// replaced ends when this stops being the link's connection.
	replaced context.Context
	end      context.CancelFunc
}

// New starts nothing; see Run.
func New(port *transport.Transport, join []string, health *health.Health, log *slog.Logger) *Link {
	l := &Link{port: port, health: health, log: log, known: serverlist.New(join), searchNow: make(chan struct{}, 1)}
	l.setConnection("", nil)
	return l
}

func (l *Link) setConnection(address string, leaderClient wirepbconnect.LedgerServiceClient) {
	next := &connection{address: address, leaderClient: leaderClient}
	if address != "" {
		next.bulkClient = wirepbconnect.NewLedgerServiceClient(l.port.BulkClient(), l.port.URL(address), CallOptions)
	}
	next.replaced, next.end = context.WithCancel(context.Background())
	if old := l.connection.Swap(next); old != nil {
		old.end()
	}
}

// Leader returns the address of the leader that has taken this node, or "".
func (l *Link) Leader() string { return l.connection.Load().address }

// LeaderChanged takes the word of a new leader, which may have moved faster than gossip.
func (l *Link) LeaderChanged(address string) {
	l.known.Prefer(address)
	loop.Wake(l.searchNow)
}

// WithLeader makes a call to the leader, once there is one. The call is cancelled if the session ends,
// so that a leader that hangs holds it no longer than it holds the node.
func (l *Link) WithLeader(ctx context.Context, call func(context.Context, wirepbconnect.LedgerServiceClient) error) error {
	return l.withConnection(ctx, func(ctx context.Context, c *connection) error { return call(ctx, c.leaderClient) })
}

func (l *Link) withConnection(ctx context.Context, call func(context.Context, *connection) error) error {
	c := l.connection.Load()
	for c.address == "" {
		select {
		case <-c.replaced.Done():
			c = l.connection.Load()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.replaced, cancel)()
	return call(ctx, c)
}

// Upload is the way to the store; see upload.Send.
func (l *Link) Upload(ctx context.Context, user string, logs bool, upload *wirepb.Upload) (*wirepb.UploadResponse, error) {
	body, err := proto.Marshal(upload)
	if err != nil {
		return nil, err
	}
	query, response := url.Values{"user": {user}}, &wirepb.UploadResponse{}
	if logs {
		query.Set("logs", "")
	}
	return response, l.withConnection(ctx, func(ctx context.Context, c *connection) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.port.URL(c.address)+wirepb.UploadPath+"?"+query.Encode(), bytes.NewReader(body))
		if err != nil {
			return err
		}
		answer, err := l.port.BulkClient().Do(request)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		said, err := io.ReadAll(io.LimitReader(answer.Body, wirepb.MaxUploadBytes))
		if err != nil {
			return err
		} else if answer.StatusCode != http.StatusOK {
			return errors.New(strings.TrimSpace(string(said)))
		}
		return proto.Unmarshal(said, response)
	})
}

// ReadInput makes one try at some of an attempt's standard input, once there is a leader.
func (l *Link) ReadInput(ctx context.Context, request *wirepb.ReadInputRequest) (response *wirepb.ReadInputResponse, err error) {
	err = l.withConnection(ctx, func(ctx context.Context, c *connection) (err error) {
		response, err = c.bulkClient.ReadInput(ctx, request)
		return err
	})
	return response, err
}

// AwaitLeader returns when a leader has taken the node, when ctx ends, or after a time. A session that is refused is not enough.
func (l *Link) AwaitLeader(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = l.withConnection(ctx, func(context.Context, *connection) error { return nil }) // It fails only when ctx ends.
}

// gossiped gives the servers that gossip knows to be alive, and the number of all members.
func (l *Link) gossiped() (servers []string, members int) {
	if gossip := l.Gossip.Load(); gossip != nil {
		return gossip.Servers()
	}
	return nil, 0
}

// Servers lists every address at which there may be a server, the leader's first.
func (l *Link) Servers() []string {
	alive, _ := l.gossiped()
	return serverlist.Merge([]string{l.Leader()}, l.known.InOrder(alive...))
}

// findLeader returns the first server to say that it leads a term after the given one, or none if ctx ends.
func (l *Link) findLeader(ctx context.Context, afterTerm uint64) serverlist.Leader {
	_, members := l.gossiped()
	search := serverlist.Search{Servers: l.Servers, TermLed: l.termLed, LeastPause: time.Duration(max(members, 1)) * probeIntervalPerMember, Wake: l.searchNow}
	return search.After(ctx, afterTerm)
}

// termLed asks a server about itself, and notes the others that it knows.
func (l *Link) termLed(ctx context.Context, address string) uint64 {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := apiconnect.NewClusterServiceClient(l.port.Client(), l.port.URL(address), CallOptions).GetServer(ctx, &api.GetServerRequest{})
	if err != nil || response.ClusterId != l.port.ClusterID() {
		return 0
	}
	if len(response.ServerAddresses) > 0 || response.LeaderAddress != "" {
		others := append(response.ServerAddresses, response.LeaderAddress)
		l.known.Learn(others[:min(len(others), maxKnownServers)])
	}
	if response.GetServer().GetState() != "leader" {
		return 0
	}
	return max(response.Server.Term, 1)
}

// FetchFile is the cache's way to the servers; see filecache.Fetch.
func (l *Link) FetchFile(ctx context.Context, digest string, save func(io.Reader) error) error {
	giveUp := time.Now().Add(fetchTimeout)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var errs []error
		for _, server := range l.Servers() {
			err := l.fetchFrom(ctx, server, digest, save)
			if _, local := errors.AsType[*os.PathError](err); err == nil || local {
				return err
			}
			if errors.Is(err, filecache.ErrCorrupt) {
				l.log.Warn("a server's copy of a file is damaged", "server", server, "sha256", digest)
			}
			errs = append(errs, err)
		}
		if l.Leader() == "" {
			giveUp = time.Now().Add(fetchTimeout)
		} else if time.Now().After(giveUp) {
			return errors.Join(errs...)
		}
		if !loop.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (l *Link) fetchFrom(ctx context.Context, server, digest string, save func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.port.URL(server)+stagedPath+digest, nil)
	if err != nil {
		return err
	}
	body, err := stall.Do(l.port.Client(), request, fetchStall)
	if err != nil {
		return err
	}
	defer body.Close()
	return save(body)
}
