package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	// tryLimit leaves room for the three seconds that a server makes a call wait through an election.
	tryLimit = 8 * time.Second
	// A try that lasts longer than slowAfter has its server checked, and again at doubling intervals.
	slowAfter     = 200 * time.Millisecond
	maxCheckPause = time.Second
	firstPause    = time.Millisecond
	maxPause      = 250 * time.Millisecond
	troubleAfter  = 2 * time.Second
	maxReplyBytes = 64 << 20
)

const inDoubtPrefix = "the change may or may not have been made: "

var errSilent = errors.New("no answer")

// policy says how a call is retried.
type policy struct {
	// changes says that a lost reply leaves the outcome in doubt.
	changes bool
	// extra is how much longer than usual the server may take.
	extra time.Duration
	// forever makes a call outlast any outage of a cluster that has answered before.
	forever bool
	// quiet keeps a call in the background from reporting the trouble that others report too.
	quiet bool
}

var (
	read   = policy{}
	change = policy{changes: true}
)

// call makes a unary call, with retries.
func call[Res, Req any](ctx context.Context, c *Client, p policy, procedure string, request *Req) (response *Res, err error) {
	// Connect would send an empty request in place of one that it cannot encode.
	if _, err := proto.Marshal(any(request).(proto.Message)); err != nil {
		return nil, &Error{Reason: api.Error_INVALID, Message: "a name, argument or other text in the request is not UTF-8"}
	}
	var requestID string
	if p.changes {
		requestID = rand.Text()
	}
	err = c.retry(ctx, p, func(ctx context.Context, address string) (leader string, err error) {
		response, leader, err = send[Res](ctx, c, address, procedure, requestID, request)
		return leader, err
	})
	return response, err
}

// send makes one try, and also returns the leader that the answer names.
func send[Res, Req any](ctx context.Context, c *Client, address, procedure, requestID string, message *Req) (*Res, string, error) {
	request := newRequest(c, message)
	if requestID != "" {
		request.Header().Set(api.HeaderRequestID, requestID)
	}
	response, err := stub[Res, Req](c, address, procedure).CallUnary(ctx, request)
	if err != nil {
		return nil, "", err
	}
	return response.Msg, response.Header().Get(api.HeaderLeader), nil
}

// stub is kept for later calls, since it holds the buffers that large replies have grown.
func stub[Res, Req any](c *Client, address, procedure string) *connect.Client[Req, Res] {
	url := c.scheme + address + procedure
	if known, ok := c.stubs.Load(url); ok {
		return known.(*connect.Client[Req, Res])
	}
	options := []connect.ClientOption{connect.WithReadMaxBytes(maxReplyBytes)}
	if procedure == apiconnect.JobServiceReadLogProcedure || procedure == apiconnect.JobServiceSearchLogsProcedure || procedure == apiconnect.ResultServiceReadResultsProcedure {
		// A server packs more slowly than a task can write, or than a network can carry.
		options = append(options, connect.WithAcceptCompression("gzip", nil, nil))
	}
	made := connect.NewClient[Req, Res](c.http, url, options...)
	c.stubs.Store(url, made)
	return made
}

func newRequest[Req any](c *Client, message *Req) *connect.Request[Req] {
	if message == nil {
		message = new(Req)
	}
	request := connect.NewRequest(message)
	maps.Copy(request.Header(), c.header)
	return request
}

// try is one try of a call. It returns the leader that the server named.
type try func(ctx context.Context, address string) (leader string, err error)

// retry repeats a try until it gets a definite answer or runs out of time.
func (c *Client) retry(ctx context.Context, p policy, do try) error {
	var (
		start    = time.Now()
		pause    = firstPause
		failed   failures
		reported = p.quiet
	)
	for ctx.Err() == nil {
		address := c.target(ctx, relearnAfter)
		failure := c.tryOnce(ctx, p, address, do)
		if failure == nil {
			return nil
		}
		// A long poll or an upload was in no trouble until now, however long it had taken.
		if p.extra > 0 && pause == firstPause {
			start = time.Now()
		}
		failed.add(address, failure)
		if errors.Is(failure, ErrRefused) {
			// These two refusals come before the request ID is looked up, so they settle nothing.
			if failed.inDoubt && (errors.Is(failure, ErrUnauthenticated) || errors.Is(failure, ErrVersionMismatch)) {
				return failed.final()
			}
			return failure
		}
		if ctx.Err() != nil {
			break
		}
		if !errors.Is(failure, ErrOverloaded) {
			c.routes.Failed(address)
		}
		if c.outOfTime(p, time.Since(start)) {
			return failed.final()
		}
		if !reported && c.config.OnTrouble != nil && c.routes.reached.Load() && time.Since(start) > troubleAfter {
			reported = true
			c.config.OnTrouble(failed.summary())
		}
		loop.Sleep(ctx, max(min(failure.retryAfter, 5*time.Second), pause/2+mathrand.N(pause/2)))
		pause = min(2*pause, maxPause)
	}
	if failed.inDoubt {
		final := failed.final()
		final.cause = ctx.Err()
		return final
	}
	if failed.answer != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), failed.answer)
	}
	return ctx.Err()
}

func (c *Client) outOfTime(p policy, spent time.Duration) bool {
	if !c.routes.reached.Load() {
		return spent > cmp.Or(c.config.RetryFor, firstContactFor)
	}
	return !p.forever && spent > cmp.Or(c.config.RetryFor, defaultRetryFor)
}

func (c *Client) tryOnce(parent context.Context, p policy, address string, do try) *Error {
	ctx, giveUp := context.WithCancelCause(parent)
	watched := make(chan struct{})
	watcher := time.AfterFunc(slowAfter, func() {
		defer close(watched)
		c.watchTry(ctx, address, tryLimit+p.extra)
		giveUp(errSilent)
	})
	var connected atomic.Bool
	leader, err := do(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}), address)
	if errors.Is(err, context.Canceled) || err != nil && errors.Is(err, context.Cause(ctx)) {
		err = cmp.Or(context.Cause(ctx), err)
	}
	giveUp(nil)
	if !watcher.Stop() {
		<-watched
	}
	if c.config.Pinned {
		leader = ""
	}
	if err == nil {
		c.routes.answered(address, leader)
		return nil
	}
	failure := classify(err, address, p.changes && connected.Load())
	// A server that the cluster named, and its certificate does not, is passed over for those that were configured.
	if errors.As(err, new(x509.HostnameError)) && !c.routes.IsSeed(address) {
		failure.Reason = api.Error_UNAVAILABLE
	}
	// A CA that did vouch for the cluster has been rotated, and the new one may be on its way to this machine.
	if errors.As(err, new(x509.UnknownAuthorityError)) && c.routes.reached.Load() {
		failure.Reason, failure.Message = api.Error_UNAVAILABLE, failure.Message+"; if the CA was rotated, put the new ca.pem at "+c.config.CAFile
	}
	if failure.answered {
		c.routes.answered(address, "")
	}
	if !p.changes && failure.Reason == api.Error_OUTCOME_UNKNOWN {
		failure.Reason = api.Error_UNAVAILABLE
	}
	return failure
}

// watchTry returns when a slow try has ended, or should be given up because its server is silent or cut
// off while another is not. A server that is merely busy keeps its calls.
func (c *Client) watchTry(ctx context.Context, address string, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := slowAfter; ctx.Err() == nil; pause = min(2*pause, maxCheckPause) {
		if !c.config.Pinned && c.suspect(ctx, address) {
			if c.target(ctx, checkEvery) != address {
				return
			}
			pause = checkEvery
		}
		loop.Sleep(ctx, pause)
	}
}

// failures gathers what the tries of one call met.
type failures struct {
	inDoubt bool
	// answer is the latest in a server's own words, which say more than a failed connection does.
	answer *Error
	silent map[string]string
}

func (f *failures) add(address string, failure *Error) {
	f.inDoubt = f.inDoubt || failure.Reason == api.Error_OUTCOME_UNKNOWN
	if failure.answered {
		f.answer = failure
		return
	}
	if f.silent == nil {
		f.silent = map[string]string{}
	}
	f.silent[address] = failure.Message
}

func (f *failures) summary() *Error {
	if f.answer != nil {
		return f.answer
	}
	return &Error{Reason: api.Error_UNAVAILABLE, Message: "no server answers (" + strings.Join(slices.Sorted(maps.Values(f.silent)), "; ") + ")"}
}

func (f *failures) final() *Error {
	if f.inDoubt {
		return &Error{Reason: api.Error_OUTCOME_UNKNOWN, Message: inDoubtPrefix + f.summary().Message}
	}
	return f.summary()
}
