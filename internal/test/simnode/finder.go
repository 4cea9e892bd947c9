package simnode

import (
	"context"
	"net/http"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	probeEvery    = 20 * time.Millisecond
	probePatience = 500 * time.Millisecond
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
	return &Finder{servers: servers, client: &http.Client{Timeout: probePatience, Transport: &http.Transport{DisableKeepAlives: true}}}
}

// leaderSince returns the address of a server that has said, since a time, that it leads.
func (f *Finder) leaderSince(ctx context.Context, since time.Time) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.found.Before(since) && ctx.Err() == nil {
		time.Sleep(probeEvery)
		for _, address := range f.servers {
			answer, _ := apiconnect.NewClusterServiceClient(f.client, "http://"+address).GetServer(ctx, &api.GetServerRequest{})
			if answer.GetServer().GetState() == "leader" {
				f.leader, f.found = address, time.Now()
				break
			}
		}
	}
	return f.leader
}
