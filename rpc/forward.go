package rpc

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/raftnode"
)

const (
	// headerForwarded marks a call that one server has passed on. It is never passed on again, so there are no loops.
	headerForwarded = "Jobtracker-Forwarded"
	// leaderWait is how long a call waits for a leader: many elections' worth.
	leaderWait = 3 * time.Second
	// forwardLimit is past the longest poll.
	forwardLimit  = 20 * time.Second
	maxReplyBytes = 64 << 20
)

// errand is a call that only the leader can answer.
type errand struct {
	// changes says that a try with no answer leaves the outcome in doubt.
	changes bool
	here    func(ctx context.Context) error
	there   func(ctx context.Context, address string) error
	// repeatable, if set, says whether the call can be made once more.
	repeatable func() bool
}

// atLeader runs an errand here or at the leader, holding it through an election. It returns the leader's address if it was forwarded.
func (c *call) atLeader(ctx context.Context, e errand) (leaderAddress string, err error) {
	var giveUp time.Time
	inDoubt := false
	for wait := time.Millisecond; ; wait = min(2*wait, 50*time.Millisecond) {
		changed, opened := c.Raft.LeaderChanged(), c.Leadership.Opened.Next()
		leaderAddress, err = c.tryLeader(ctx, e)
		if err == nil {
			return leaderAddress, nil
		}
		failure := classify(err)
		unknown := failure.detail.Reason == api.Error_OUTCOME_UNKNOWN
		inDoubt = inDoubt || unknown && e.changes
		if giveUp.IsZero() {
			giveUp = time.Now().Add(leaderWait)
		}
		// A request ID makes the state machine answer a repeat with the first result.
		again := failure.detail.Reason == api.Error_NOT_LEADER || unknown && (!e.changes || c.requestID != "")
		// By the term that the try saw, since one may have opened meanwhile.
		aboutToLead := again && c.term == nil && c.Raft.Status().State == raftnode.Leader
		if aboutToLead {
			changed = opened
		}
		if c.forwarded && !aboutToLead || e.repeatable != nil && !e.repeatable() {
			again = false
		} else if again && time.Now().After(giveUp) {
			again, failure = false, c.explainNoLeader(ctx, failure)
		}
		if again && c.pause(ctx, changed, wait) {
			continue
		}
		if inDoubt && failure.tryAgain() {
			failure = fail(api.Error_OUTCOME_UNKNOWN, "%v", failure)
		} else if !inDoubt && failure.detail.Reason == api.Error_OUTCOME_UNKNOWN {
			failure = fail(api.Error_UNAVAILABLE, "%v", failure)
		}
		return leaderAddress, failure
	}
}

func (c *call) tryLeader(ctx context.Context, e errand) (leaderAddress string, err error) {
	if c.term = c.Leadership.Term(); c.term != nil {
		if err := c.stillValid(c.principal); err != nil {
			return "", err
		}
		return "", e.here(ctx)
	}
	leader, known := c.Raft.Leader()
	if c.forwarded || !known || leader.Address == c.Transport.Addr() {
		return "", raftnode.ErrNotLeader
	}
	if e.changes && c.requestID == "" {
		c.requestID = rand.Text()
	}
	// A leader that hangs never answers, so the try ends when Raft stops believing in it.
	ctx, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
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
	}()
	var sent atomic.Bool
	err = e.there(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }}), leader.Address)
	cancel()
	<-watched
	if err != nil {
		return "", fromWire(err, leader.Address, sent.Load())
	}
	return leader.Address, nil
}

// pause waits for a signal or a time, and reports whether the call should go on.
func (s *Service) pause(ctx context.Context, signal <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-signal:
	case <-timer.C:
	case <-ctx.Done():
		return false
	case <-s.Stopping:
		return false
	}
	return true
}

// stampForwarded gives a call to the leader what it must know of the original.
func (c *call) stampForwarded(header http.Header) {
	header.Set(headerForwarded, "1")
	c.stampCaller(header)
	if c.requestID != "" {
		header.Set(api.HeaderRequestID, c.requestID)
	}
}

// callServer calls a method of another server.
func callServer[Res, Req any](ctx context.Context, c *call, address, procedure string, message *Req) (*Res, error) {
	url := c.Transport.URL(address) + procedure
	client, ok := c.forwarders.Load(url)
	if !ok {
		client, _ = c.forwarders.LoadOrStore(url, connect.NewClient[Req, Res](c.Transport.Client(), url, connect.WithReadMaxBytes(maxReplyBytes), connect.WithAcceptCompression("gzip", nil, nil)))
	}
	ctx, cancel := context.WithTimeout(ctx, forwardLimit)
	defer cancel()
	request := connect.NewRequest(message)
	c.stampForwarded(request.Header())
	response, err := client.(*connect.Client[Req, Res]).CallUnary(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
}
