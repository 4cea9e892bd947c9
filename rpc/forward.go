package rpc

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/raftnode"
)

const (
	// leaderWait is how long a call waits for a leader: many elections' worth.
	leaderWait = 3 * time.Second
	// forwardLimit is past the longest poll.
	forwardLimit  = 20 * time.Second
	maxReplyBytes = 64 << 20
)

// tries decides whether a call that only the leader can answer is made again, and how it fails in the end.
// Before each try it sets the call's term, which is nil if the call must be forwarded.
type tries struct {
	*call
	// changes says that a try with no answer leaves the outcome in doubt, and inDoubt that one has.
	changes, inDoubt bool
	giveUp           time.Time
	backoff          time.Duration
	// These are taken before the term is read, so that no change during a try is missed.
	leaderChanged, termOpened <-chan struct{}
}

func (c *call) firstTry(changes bool) tries {
	t := tries{call: c, changes: changes, backoff: time.Millisecond}
	t.readTerm()
	return t
}

func (t *tries) readTerm() {
	t.leaderChanged, t.termOpened = t.Raft.LeaderChanged(), t.Leadership.Opened.Next()
	t.term = t.Leadership.Term()
}

// next takes the error of a try. It waits until another is worth making, or returns the call's error.
func (t *tries) next(ctx context.Context, err error) error {
	failure := classify(err)
	unknown := failure.detail.Reason == api.Error_OUTCOME_UNKNOWN
	t.inDoubt = t.inDoubt || unknown && t.changes
	if t.giveUp.IsZero() {
		t.giveUp = time.Now().Add(leaderWait)
	}
	// A request ID makes the state machine answer a repeat with the first result.
	safeToRepeat := failure.detail.Reason == api.Error_NOT_LEADER || unknown && (!t.changes || t.requestID != "")
	if !safeToRepeat {
		return t.final(failure)
	}
	wakeUp := t.leaderChanged
	if t.term == nil && t.Raft.Status().State == raftnode.Leader {
		wakeUp = t.termOpened // This server has been elected, and did not serve yet when the try began.
	} else if t.forwarded {
		return t.final(failure) // The server that forwarded the call looks for the leader.
	}
	if time.Now().After(t.giveUp) {
		return t.final(t.explainNoLeader(ctx, failure))
	}
	if !t.pause(ctx, wakeUp, t.backoff) {
		return t.final(failure)
	}
	t.backoff = min(2*t.backoff, 50*time.Millisecond)
	t.readTerm()
	return nil
}

// final puts the last try's failure in the class that is true of all tries together.
func (t *tries) final(failure apiError) error {
	switch {
	case t.inDoubt && failure.tryAgain():
		return fail(api.Error_OUTCOME_UNKNOWN, "%v", failure)
	case !t.inDoubt && failure.detail.Reason == api.Error_OUTCOME_UNKNOWN:
		return fail(api.Error_UNAVAILABLE, "%v", failure)
	}
	return failure
}

// hop is one try at the leader, by another server.
type hop struct {
	address string
	// connected says that the request may have arrived.
	connected atomic.Bool
	stop      func()
}

// beginHop returns the context in which to make a hop, which must be ended. A leader that hangs never
// answers, so the context ends when Raft stops believing in that leader.
func (c *call) beginHop(ctx context.Context) (context.Context, *hop, error) {
	leader, known := c.Raft.Leader()
	if c.forwarded || !known || leader.Address == c.Transport.Addr() {
		return nil, nil, raftnode.ErrNotLeader
	}
	ctx, cancel := context.WithCancel(ctx)
	h := &hop{address: leader.Address}
	h.stop = loop.Start(ctx, func(ctx context.Context) {
		defer cancel()
		for ctx.Err() == nil {
			changed := c.Raft.LeaderChanged()
			if now, _ := c.Raft.Leader(); now.ID != leader.ID {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	})
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { h.connected.Store(true) }}
	return httptrace.WithClientTrace(ctx, trace), h, nil
}

// end takes the error of the hop's request, and gives it a reason.
func (h *hop) end(err error) (leaderAddress string, _ error) {
	h.stop()
	if err != nil {
		return "", fromWire(err, h.address, h.connected.Load())
	}
	return h.address, nil
}

// callServer calls a method of another server, for c's caller.
func callServer[Res, Req any](ctx context.Context, c *call, address, procedure string, message *Req) (*Res, error) {
	url := c.Transport.URL(address) + procedure
	client, ok := c.clients.Load(url)
	if !ok {
		client, _ = c.clients.LoadOrStore(url, connect.NewClient[Req, Res](c.Transport.Client(), url, connect.WithReadMaxBytes(maxReplyBytes), connect.WithAcceptCompression("gzip", nil, nil)))
	}
	ctx, cancel := context.WithTimeout(ctx, forwardLimit)
	defer cancel()
	request := connect.NewRequest(message)
	c.writeHeaders(request.Header())
	response, err := client.(*connect.Client[Req, Res]).CallUnary(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
}
