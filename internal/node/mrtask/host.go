package mrtask

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/stall"
)

const (
	// ProgressPath, on the local socket, takes a wirepb.Progress.
	ProgressPath = "/progress"
	// ShufflePath, on a node manager's port, takes the query partition=N&attempt=ID&attempt=ID.
	ShufflePath = "/internal/shuffle"

	// shuffleStall is how long a node may send nothing before a fetch from it fails.
	shuffleStall = 10 * time.Second
	localURL     = "http://nodemanager"
)

// IsRefusal reports whether a call to LedgerService would fail in the same way if it were repeated.
func IsRefusal(err error) bool {
	switch connect.CodeOf(err) {
	case connect.CodeFailedPrecondition, connect.CodeNotFound, connect.CodeInvalidArgument, connect.CodePermissionDenied:
		return true
	}
	return false
}

// host is a mapreduce.Host. Its cursors are the leader's plus one, since it may never give 0.
type host struct {
	order          Order
	local, shuffle *http.Client
	leaderClient   wirepbconnect.LedgerServiceClient

	progress   atomic.Pointer[wirepb.Progress]
	progressed chan struct{}
	life       context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

func newHost(order Order) *host {
	h := &host{order: order, progressed: make(chan struct{}, 1)}
	local := &http.Transport{DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return executor.DialUnix(ctx, order.Socket) },
	}
	// HTTP/1.1, since it moves bulk data with less work and each fetch has a connection to itself.
	shuffle := &http.Transport{DisableCompression: true, MaxIdleConns: 32, TLSClientConfig: transport.VerifyPeer(h.verifyNode),
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(order.Routes[address], address))
		},
	}
	h.local, h.shuffle = &http.Client{Transport: withTicket{local, order.Ticket}}, &http.Client{Transport: withTicket{shuffle, order.Ticket}}
	h.leaderClient = wirepbconnect.NewLedgerServiceClient(h.local, localURL, connect.WithAcceptCompression("gzip", nil, nil))
	h.life, h.stop = context.WithCancel(context.Background())
	h.goroutines.Go(func() { h.sendProgress(h.life) })
	return h
}

// verifyNode reads the authorities for each connection, since a rotation may come during a long task.
func (h *host) verifyNode(chain []*x509.Certificate) error {
	text, err := os.ReadFile(h.order.NodeCAs)
	if err != nil {
		return err
	}
	nodes, err := pki.ParsePool(text)
	if err == nil {
		_, err = pki.Trust{Nodes: nodes}.Verify(chain)
	}
	return err
}

// withTicket adds nothing under --insecure, where there is none.
type withTicket struct {
	*http.Transport
	ticket string
}

func (t withTicket) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	auth.SetBearer(r.Header, t.ticket)
	return t.Transport.RoundTrip(r)
}

func (h *host) close() {
	h.stop()
	h.goroutines.Wait()
	h.local.CloseIdleConnections()
	h.shuffle.CloseIdleConnections()
}

func (h *host) Winners(ctx context.Context, stage string, cursor uint64) (mapreduce.Winners, error) {
	request := &wirepb.ListWinnersRequest{AttemptId: h.order.Task.AttemptID, Stage: stage, Cursor: max(cursor, 1) - 1}
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		asked := time.Now()
		response, err := h.leaderClient.ListWinners(ctx, request)
		switch {
		case ctx.Err() != nil:
			return mapreduce.Winners{}, context.Cause(ctx)
		case IsRefusal(err):
			return mapreduce.Winners{}, err
		case err != nil:
		case cursor == 0 || response.Complete || len(response.Winners) > 0:
			answer := mapreduce.Winners{Cursor: response.Cursor + 1, Tasks: int(response.Tasks), Complete: response.Complete}
			for _, w := range response.Winners {
				answer.Changed = append(answer.Changed, mapreduce.Winner{Index: int(w.Index), AttemptID: w.AttemptId, Node: w.NodeAddress, Data: w.Result})
			}
			return answer, nil
		default:
			request.Cursor = response.Cursor
		}
		// After an error, or an empty answer that came without the usual wait.
		time.Sleep(pause - time.Since(asked))
	}
}

// ReportUnreadable tries once, since its caller repeats it.
func (h *host) ReportUnreadable(ctx context.Context, winner mapreduce.Winner, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, err := h.leaderClient.ReportUnreadable(ctx, &wirepb.ReportUnreadableRequest{
		AttemptId: h.order.Task.AttemptID, WinnerId: winner.AttemptID, Cause: strings.ToValidUTF8(cause.Error(), "?")})
	if IsRefusal(err) {
		return err
	}
	return nil
}

func (h *host) OpenPartition(ctx context.Context, node string, attempts []string, partition int) (io.ReadCloser, error) {
	// Output on this node is read from its disk, which also works while the node manager is down.
	if dirs := KeptDirs(h.order.KeptRoot, attempts); !slices.Contains(dirs, "") {
		r, w := io.Pipe()
		abort := func() { w.CloseWithError(context.Canceled) }
		untilCancelled, untilClosed := context.AfterFunc(ctx, abort), context.AfterFunc(h.life, abort)
		h.goroutines.Go(func() {
			defer untilCancelled()
			defer untilClosed()
			w.CloseWithError(mapreduce.ServePartition(w, dirs, partition))
		})
		return r, nil
	}
	query := url.Values{"partition": {strconv.Itoa(partition)}, "attempt": attempts}
	target := url.URL{Scheme: "http", Host: node, Path: ShufflePath, RawQuery: query.Encode()}
	if h.order.Ticket != "" {
		target.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	return stall.Do(h.shuffle, request, shuffleStall)
}

// KeptDirs gives the folder under root of each attempt's output, or "" where there is none. The IDs must be valid.
func KeptDirs(root string, attempts []string) []string {
	dirs := make([]string, len(attempts))
	for i, id := range attempts {
		if _, err := os.Stat(filepath.Join(root, id)); err == nil {
			dirs[i] = filepath.Join(root, id)
		}
	}
	return dirs
}

func (h *host) ReportProgress(p mapreduce.Progress) {
	h.progress.Store(&wirepb.Progress{AttemptId: h.order.Task.AttemptID, Fraction: p.Fraction, Status: strings.ToValidUTF8(p.Status, "?")})
	loop.Wake(h.progressed)
}

// sendProgress also repeats itself now and then, for a node manager that has restarted.
func (h *host) sendProgress(ctx context.Context) {
	var repeat <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.progressed:
		case <-repeat:
		}
		repeat = time.After(5 * time.Second)
		data, _ := proto.Marshal(h.progress.Load()) // its strings are valid
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, localURL+ProgressPath, bytes.NewReader(data))
		if response, err := h.local.Do(request); err == nil {
			response.Body.Close()
		}
	}
}
