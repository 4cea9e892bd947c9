package nodemanager

import (
	"context"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	// In a large cluster each node asks less often, so that together they ask a server at most 5,000 times a second.
	probeIntervalPerMember = 200 * time.Microsecond
	probeTimeout           = time.Second
	maxKnownServers        = 64
)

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
	return serverlist.Merge([]string{l.connection().address}, l.known.InOrder(gossiped...))
}

// find returns the first server to say that it leads a term after the given one, or nothing if ctx ends.
func (l *link) find(ctx context.Context, afterTerm uint64) serverlist.Leader {
	_, members := l.gossiped()
	search := serverlist.Search{Servers: l.servers, TermLed: l.termLed, LeastPause: time.Duration(max(members, 1)) * probeIntervalPerMember, Wake: l.nudged}
	return search.After(ctx, afterTerm)
}

// termLed asks a server about itself, and notes the others that it knows.
func (l *link) termLed(ctx context.Context, address string) uint64 {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	t := l.m.transport
	response, err := apiconnect.NewClusterServiceClient(t.Client(), t.URL(address), callOptions).GetServer(ctx, &api.GetServerRequest{})
	if err != nil || response.ClusterId != t.ClusterID() {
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
