package client

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	// probeTimeout is how long a server may take to describe itself before others are preferred.
	probeTimeout = 300 * time.Millisecond
	// checkEvery is how often a server with slow calls is checked, and how long it has to answer.
	checkEvery = 100 * time.Millisecond
	// relearnAfter bounds the age of the list of servers.
	relearnAfter = time.Minute
)

// routes is what a client knows of the servers, and which of them gets the next call.
type routes struct {
	*serverlist.List
	// plain says that there is no CA, so that only loopback addresses may be called.
	plain bool
	// reached says that some server has answered this client.
	reached atomic.Bool

	// surveying lets concurrent calls share one survey.
	surveying sync.Mutex

	mu       sync.Mutex
	surveyed time.Time
	checks   map[string]check
}

type check struct {
	at      time.Time
	suspect bool
}

func (r *routes) unusable(address string) bool { return r.plain && !isLoopback(address) }

// answered notes that a server spoke, and the leader that it named, if any.
func (r *routes) answered(address, leader string) {
	if r.unusable(leader) {
		leader = ""
	}
	r.reached.Store(true)
	r.Answered(address, leader)
}

// target returns the server for the next try, after a survey if the last is older than maxAge and none is under way.
func (c *Client) target(ctx context.Context, maxAge time.Duration) string {
	c.routes.mu.Lock()
	age := time.Since(c.routes.surveyed)
	c.routes.mu.Unlock()
	if age > maxAge && !c.config.Pinned && c.routes.surveying.TryLock() {
		defer c.routes.surveying.Unlock()
		c.survey(ctx)
	}
	return c.routes.Next()
}

// suspect reports whether a server is slow to describe itself, or knows no leader. Concurrent calls share the answer.
func (c *Client) suspect(ctx context.Context, address string) bool {
	c.routes.mu.Lock()
	last := c.routes.checks[address]
	due := time.Since(last.at) > checkEvery
	if due {
		c.routes.checks[address] = check{time.Now(), last.suspect}
	}
	c.routes.mu.Unlock()
	if !due {
		return last.suspect
	}
	suspect := c.probe(ctx, address, checkEvery).GetLeaderAddress() == ""
	if ctx.Err() != nil {
		return false
	}
	c.routes.mu.Lock()
	defer c.routes.mu.Unlock()
	c.routes.checks[address] = check{time.Now(), suspect}
	return suspect
}

func (c *Client) probe(ctx context.Context, address string, timeout time.Duration) *api.GetServerResponse {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	about, _, _ := send[api.GetServerResponse](ctx, c, address, apiconnect.ClusterServiceGetServerProcedure, "", &api.GetServerRequest{})
	return about
}

// survey asks all known servers about themselves at once, and turns to the best of them.
func (c *Client) survey(ctx context.Context) {
	current := c.routes.Next()
	ask := func(ctx context.Context, address string) (*api.GetServerResponse, error) {
		return c.probe(ctx, address, probeTimeout), nil
	}
	var best serverlist.Answer[*api.GetServerResponse]
	for _, answer := range serverlist.AskAll(ctx, c.routes.InOrder(), ask, leads) {
		if leads(answer.Value) {
			best = answer
			break
		}
		if rank(answer.Value, answer.Address == current) > rank(best.Value, best.Address == current) {
			best = answer
		}
	}
	if best.Value == nil || ctx.Err() != nil {
		return
	}
	c.routes.reached.Store(true)
	// A follower that names the current server as leader would only forward to it.
	if best.Value.LeaderAddress != current {
		c.routes.Prefer(best.Address)
	}
	if addresses := best.Value.ServerAddresses; len(addresses) > 0 {
		c.routes.Learn(slices.DeleteFunc(addresses, c.routes.unusable))
		c.routes.mu.Lock()
		defer c.routes.mu.Unlock()
		c.routes.surveyed = time.Now()
	}
}

func leads(about *api.GetServerResponse) bool { return about.GetServer().GetState() == "leader" }

// rank orders servers that do not lead: one that knows a leader, then the current one, then any that answers.
func rank(about *api.GetServerResponse, current bool) int {
	if about == nil {
		return 0
	}
	score := 1
	if current {
		score++
	}
	if about.GetLeaderAddress() != "" {
		score += 2
	}
	return score
}
