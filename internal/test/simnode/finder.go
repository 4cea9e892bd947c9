package simnode

import (
	"context"
	"net/http"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	probeEvery   = 20 * time.Millisecond
	probeTimeout = 500 * time.Millisecond
)

// Finder finds the leader for many nodes at once. Real nodes each ask for themselves, on machines of their own.
type Finder struct {
	servers []string
	client  *http.Client

	mu     sync.Mutex
	leader string
	found  time.Time
}

// NewFinder returns a finder among some servers.
func NewFinder(servers []string) *Finder {
	return &Finder{servers: servers, client: &http.Client{Timeout: probeTimeout, Transport: &http.Transport{DisableKeepAlives: true}}}
}

// leaderSince returns the address of a server that has said, since a time, that it leads.
func (f *Finder) leaderSince(ctx context.Context, since time.Time) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.found.Before(since) {
		search := serverlist.Search{Servers: func() []string { return f.servers }, TermLed: f.termLed, LeastPause: probeEvery}
		f.leader, f.found = search.After(ctx, 0).Address, time.Now()
	}
	return f.leader
}

func (f *Finder) termLed(ctx context.Context, address string) uint64 {
	answer, _ := apiconnect.NewClusterServiceClient(f.client, "http://"+address).GetServer(ctx, &api.GetServerRequest{})
	if answer.GetServer().GetState() != "leader" {
		return 0
	}
	return max(answer.Server.Term, 1)
}
