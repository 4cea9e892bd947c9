package rpc

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	probeTimeout   = 300 * time.Millisecond
	probeCacheLife = time.Second
)

// probeCache is what the servers last said of themselves. Callers share one, so an outage brings no storm of probes.
type probeCache struct {
	mu      sync.Mutex
	taken   time.Time
	servers []*api.Server
}

// askServers returns every server as it describes itself, or as unreachable.
func (c *call) askServers(ctx context.Context) []*api.Server {
	c.probeCache.mu.Lock()
	defer c.probeCache.mu.Unlock()
	if time.Since(c.probeCache.taken) < probeCacheLife {
		return c.probeCache.servers
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	members := c.Raft.Servers()
	servers := make([]*api.Server, len(members))
	var probes sync.WaitGroup
	for i, member := range members {
		probes.Go(func() {
			answer, _ := callServer[api.GetServerResponse](ctx, c.ownCall(), member.Address, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerRequest{})
			if servers[i] = answer.GetServer(); servers[i].GetId() != member.ID {
				servers[i] = &api.Server{Name: member.Name, Id: member.ID, Address: member.Address, State: "unreachable"}
			}
			servers[i].Voter = member.Voter
		})
	}
	probes.Wait()
	c.probeCache.taken, c.probeCache.servers = time.Now(), servers
	return servers
}

// Rooms returns the room of this server, and of each other voter that answers and says.
func (s *Service) Rooms(ctx context.Context) []quota.Room {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	members := s.Raft.Servers()
	rooms := make([]quota.Room, len(members))
	var probes sync.WaitGroup
	for i, member := range members {
		if member.Voter && member.Address != s.Transport.Addr() {
			probes.Go(func() {
				answer, _ := callServer[api.GetServerResponse](ctx, s.ownCall(), member.Address, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerRequest{})
				rooms[i] = quota.Room{Disk: answer.GetDiskRoomBytes(), DiskSize: answer.GetDiskSizeBytes(), Memory: answer.GetMemoryBytes()}
			})
		}
	}
	probes.Wait()
	return append(slices.DeleteFunc(rooms, func(room quota.Room) bool { return room.DiskSize == 0 }), s.Room())
}

// explainNoLeader says why a call found no leader, with the numbers.
func (c *call) explainNoLeader(ctx context.Context, last apiError) apiError {
	var voters int
	var silent, troubled []string
	for _, server := range c.askServers(ctx) {
		if !server.Voter {
			continue
		}
		if voters++; server.State == "unreachable" {
			silent = append(silent, fmt.Sprintf("%s at %s", server.Name, server.Address))
		} else if server.Problem != "" {
			troubled = append(troubled, fmt.Sprintf("; %s: %s", server.Name, server.Problem))
		}
	}
	answering, needed := voters-len(silent), voters/2+1
	switch _, known := c.Raft.Leader(); {
	case voters == 0:
		return fail(api.Error_NO_QUORUM, "no quorum: this server has not formed or joined a cluster yet; start the other servers, and see its log for what it awaits")
	case answering < needed:
		return fail(api.Error_NO_QUORUM, "no quorum: %d of %d servers answer, and %d are needed; bring back %s", answering, voters, needed, strings.Join(silent, " or "))
	case known:
		return fail(api.Error_UNAVAILABLE, "%v", last)
	}
	return fail(api.Error_NO_QUORUM, "no quorum: %d of %d servers answer, but they have elected no leader yet%s", answering, voters, strings.Join(troubled, ""))
}
