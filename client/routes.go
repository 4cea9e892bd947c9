package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	// probePatience is how long a server may take to describe itself before others are preferred.
	probePatience = 300 * time.Millisecond
	// checkEvery is how often a server with slow calls is checked, and how long it has to answer.
	checkEvery = 100 * time.Millisecond
	// shunFor keeps a client that cannot reach the leader from being sent back to it by every answer.
	shunFor = 5 * time.Second
	// relearnAfter bounds the age of the list of servers.
	relearnAfter = time.Minute
)

// routes is what a client knows of the servers, and which of them gets the next call.
type routes struct {
	plain bool
	seeds []string

	// surveying lets concurrent calls share one survey.
	surveying sync.Mutex

	mu       sync.Mutex
	known    []string
	current  string
	failedAt map[string]time.Time
	surveyed time.Time
	checks   map[string]check
	reached  bool
}

type check struct {
	at      time.Time
	suspect bool
}

func (r *routes) usable(address string) bool {
	return address != "" && (!r.plain || isLoopback(address))
}

func (r *routes) learn(addresses []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known = nil
	for _, address := range slices.Concat(r.seeds, addresses) {
		if r.usable(address) && !slices.Contains(r.known, address) {
			r.known = append(r.known, address)
		}
	}
}

func (r *routes) view() (current string, known []string, age time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current, r.known, time.Since(r.surveyed)
}

func (r *routes) everReached() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reached
}

// answered notes that a server spoke, and the leader that it named, if any.
func (r *routes) answered(address, leader string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reached = true
	delete(r.failedAt, address)
	if r.usable(leader) && time.Since(r.failedAt[leader]) > shunFor {
		r.current = leader
	}
}

// leave moves on from a server that failed a call, to the one whose last failure is oldest.
func (r *routes) leave(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failedAt[address] = time.Now()
	if r.current == address {
		r.current = slices.MinFunc(r.known, func(a, b string) int { return r.failedAt[a].Compare(r.failedAt[b]) })
	}
}

// target returns the server for the next try, after a survey if the last is older than maxAge and none is under way.
func (c *Client) target(ctx context.Context, maxAge time.Duration) string {
	current, _, age := c.routes.view()
	if age > maxAge && !c.config.Pinned && c.routes.surveying.TryLock() {
		defer c.routes.surveying.Unlock()
		c.survey(ctx)
		current, _, _ = c.routes.view()
	}
	return current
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

func (c *Client) probe(ctx context.Context, address string, patience time.Duration) *api.GetServerResponse {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	about, _, _ := send[api.GetServerResponse](ctx, c, address, apiconnect.ClusterServiceGetServerProcedure, "", &api.GetServerRequest{})
	return about
}

// survey asks all known servers about themselves at once, and turns to the best of them.
func (c *Client) survey(parent context.Context) {
	type answer struct {
		address string
		about   *api.GetServerResponse
	}
	current, known, _ := c.routes.view()
	ctx, cancel := context.WithCancel(parent)
	answers := make(chan answer, len(known))
	var probes sync.WaitGroup
	for _, address := range known {
		probes.Go(func() { answers <- answer{address, c.probe(ctx, address, probePatience)} })
	}
	var best answer
	for range known {
		a := <-answers
		if a.about.GetServer().GetState() == "leader" {
			best = a
			break
		}
		if rank(a.about, a.address == current) > rank(best.about, best.address == current) {
			best = a
		}
	}
	cancel()
	probes.Wait()
	if best.about == nil || parent.Err() != nil {
		return
	}
	if addresses := best.about.GetServerAddresses(); len(addresses) > 0 {
		c.routes.learn(addresses)
	}
	c.routes.mu.Lock()
	defer c.routes.mu.Unlock()
	c.routes.reached = true
	if len(best.about.GetServerAddresses()) > 0 {
		c.routes.surveyed = time.Now()
	}
	// A follower that names the current server as leader would only forward to it.
	if best.about.GetLeaderAddress() != current {
		c.routes.current = best.address
	}
}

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
