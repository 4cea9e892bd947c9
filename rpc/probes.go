package rpc

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/raftnode"
)

const (
	// probeTimeout is short, since a caller who has found no leader is waiting to hear why.
	probeTimeout   = 300 * time.Millisecond
	probeCacheLife = time.Second
)

// probe asks servers to describe themselves, all at once. An answer is nil if none came in time, or if another server gave it.
func (s *Service) probe(ctx context.Context, servers []raftnode.Server, timeout time.Duration) []*api.GetServerResponse {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers := make([]*api.GetServerResponse, len(servers))
	var probes sync.WaitGroup
	for i, server := range servers {
		probes.Go(func() {
			if answer, _ := s.probeOne(ctx, server.Address); answer.GetServer().GetId() == server.ID {
				answers[i] = answer
				s.StoreReporter.Note(server.ID, answer.Store)
				if answer.Time != nil {
					s.clocks.Note(server.ID, answer.Time.AsTime())
				}
			}
		})
	}
	probes.Wait()
	return answers
}

func (s *Service) probeOne(ctx context.Context, address string) (*api.GetServerResponse, error) {
	return callServer[api.GetServerResponse](ctx, s.ownCall(), address, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerRequest{})
}

// probeCache is what the servers last said of themselves. Callers share it, so an outage brings no storm of probes.
type probeCache struct {
	mu      sync.Mutex
	taken   time.Time
	servers []*api.Server
}

// askServers returns every server as it describes itself, or as unreachable.
func (s *Service) askServers(ctx context.Context) []*api.Server {
	cache := &s.probeCache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if time.Since(cache.taken) < probeCacheLife {
		return cache.servers
	}
	// The answers serve other callers too, so this one's cancellation must not spoil them.
	cache.servers = s.describeServers(context.WithoutCancel(ctx), probeTimeout)
	cache.taken = time.Now()
	return cache.servers
}

// describeServers is askServers with no cache.
func (s *Service) describeServers(ctx context.Context, timeout time.Duration) []*api.Server {
	members := s.Raft.Servers()
	servers := make([]*api.Server, len(members))
	for i, answer := range s.probe(ctx, members, timeout) {
		member := members[i]
		servers[i] = cmp.Or(answer.GetServer(), &api.Server{Name: member.Name, Id: member.ID, Address: member.Address, State: "unreachable"})
		servers[i].Voter = member.Voter
	}
	return servers
}

// Rooms returns the room of this server, and of each other voter that answers and says.
// It asks the others too, since their answers keep the store's report and the comparison of clocks up to date.
func (s *Service) Rooms(ctx context.Context) (rooms []quota.Room) {
	others := slices.DeleteFunc(s.Raft.Servers(), func(server raftnode.Server) bool { return server.Address == s.Transport.Addr() })
	for i, answer := range s.probe(ctx, others, probeTimeout) {
		if others[i].Voter && answer.GetDiskSizeBytes() > 0 {
			rooms = append(rooms, quota.Room{Disk: answer.DiskRoomBytes, DiskSize: answer.DiskSizeBytes, Memory: answer.MemoryBytes})
		}
	}
	return append(rooms, s.Room())
}

// explainNoLeader says why a call found no leader, with the numbers.
func (c *call) explainNoLeader(ctx context.Context, last apiError) apiError {
	var voters int
	var silent, troubled []string
	for _, server := range c.askServers(ctx) {
		if !server.Voter {
			continue
		}
		voters++
		if server.State == "unreachable" {
			silent = append(silent, fmt.Sprintf("%s at %s", server.Name, server.Address))
		} else if server.Problem != "" {
			troubled = append(troubled, fmt.Sprintf("; %s: %s", server.Name, server.Problem))
		}
	}
	answering, needed := voters-len(silent), voters/2+1
	_, known := c.Raft.Leader()
	switch {
	case voters == 0:
		return fail(api.Error_NO_QUORUM, "no quorum: this server has not formed or joined a cluster yet; start the other servers, and see its log for what it awaits")
	case answering < needed:
		return fail(api.Error_NO_QUORUM, "no quorum: %d of %d servers answer, and %d are needed; bring back %s", answering, voters, needed, strings.Join(silent, " or "))
	case known:
		return fail(api.Error_UNAVAILABLE, "%v", last)
	}
	return fail(api.Error_NO_QUORUM, "no quorum: %d of %d servers answer, but they have elected no leader yet%s", answering, voters, strings.Join(troubled, ""))
}
