package nodemanager

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	// Servers are asked often at first, since an election is over in a moment, and then ever less.
	firstProbeInterval = 20 * time.Millisecond
	fastProbingFor     = 3 * time.Second
	lastProbeInterval  = 500 * time.Millisecond
	// In a large cluster each node asks less often, so that together they ask a server at most 5,000 times a second.
	probeIntervalPerMember = 200 * time.Microsecond
	probeTimeout           = time.Second
	maxKnownServers        = 64
)

// leader is a server that claims to lead.
type leader struct {
	address string
	term    uint64
}

// gossiped gives the servers that gossip knows to be alive, and the number of all members.
func (l *link) gossiped() (servers []string, members int) {
	if gossip := l.m.gossip.Load(); gossip != nil {
		return gossip.Servers()
	}
	return nil, 0
}

// servers lists every address at which there may be a server, the leader's first.
func (l *link) servers() []string {
	gossiped, _ := l.gossiped()
	l.mu.Lock()
	defer l.mu.Unlock()
	var unique []string
	for _, address := range slices.Concat([]string{l.connected.address, l.caller}, gossiped, l.heard, l.m.cfg.Join) {
		if address != "" && !slices.Contains(unique, address) {
			unique = append(unique, address)
		}
	}
	return unique
}

// find returns the first server to say that it leads a term after the given one, or nothing if ctx ends.
// Each is asked by itself, so one that hangs delays no other.
func (l *link) find(ctx context.Context, afterTerm uint64) leader {
	ctx, cancel := context.WithCancel(ctx)
	var probes sync.WaitGroup
	defer probes.Wait()
	defer cancel()
	type answer struct {
		address string
		leader  leader
	}
	answers, asking := make(chan answer), map[string]bool{}
	_, members := l.gossiped()
	least := time.Duration(max(members, 1)) * probeIntervalPerMember
	began, next := time.Now(), time.NewTimer(rand.N(least))
	defer next.Stop()
	for {
		select {
		case <-ctx.Done():
			return leader{}
		case a := <-answers:
			if delete(asking, a.address); a.leader.address != "" && a.leader.term > afterTerm {
				return a.leader
			}
			continue
		case <-l.nudged:
		case <-next.C:
		}
		for _, address := range l.servers() {
			if !asking[address] {
				asking[address] = true
				probes.Go(func() {
					select {
					case answers <- answer{address, l.probe(ctx, address)}:
					case <-ctx.Done():
					}
				})
			}
		}
		next.Reset(max(least, min(firstProbeInterval+max(time.Since(began)-fastProbingFor, 0)/20, lastProbeInterval)))
	}
}

// probe asks a server about itself, and notes the others that it knows.
func (l *link) probe(ctx context.Context, address string) leader {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	t := l.m.transport
	response, err := apiconnect.NewClusterServiceClient(t.Client(), t.URL(address), callOptions).GetServer(ctx, &api.GetServerRequest{})
	if err != nil || response.ClusterId != t.ClusterID() {
		return leader{}
	}
	if others := append(response.ServerAddresses, response.LeaderAddress); len(others) > 1 || others[0] != "" {
		l.mu.Lock()
		l.heard = others[:min(len(others), maxKnownServers)]
		l.mu.Unlock()
	}
	if server := response.GetServer(); server.GetState() == "leader" {
		return leader{address, max(server.Term, 1)}
	}
	return leader{}
}
