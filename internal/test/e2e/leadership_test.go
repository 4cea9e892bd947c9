package e2e

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/simnode"
)

var outage = flag.Duration("outage", 8*time.Second, "how long the quorum is lost for in the test of many nodes")

func TestEveryTermWorksAndLeavesNoGoroutine(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	var early float64
	for term := range 50 {
		to := r.Servers[term%2]
		r.until("leadership has moved", func() bool {
			return r.client.TransferLeadership(r.ctx, &api.TransferLeadershipRequest{To: to.Name}) == nil && r.leader() == to
		})
		if r.wait(r.submit(r.shell("true")), api.Job_SUCCEEDED); term == 5 {
			early = r.metric(r.Servers[0], "go_goroutines")
		}
	}
	// A leak of one for each term of its own would come to 22.
	r.until(fmt.Sprintf("the goroutines are back near %v", early), func() bool { return early > 0 && r.metric(r.Servers[0], "go_goroutines") <= early+10 })
}

func TestACleanStopHandsLeadershipOver(t *testing.T) {
	// A stop takes less than this timeout, so only a handover gives a new leader by its end.
	r := start(t, devcluster.Config{Servers: 3, ServerFlags: []string{"--election-timeout", "2s"}})
	old := r.leader()
	r.check(old.Stop(r.ctx))
	for _, server := range r.Servers {
		if server != old && r.metric(server, "jobtracker_raft_is_leader") == 1 {
			return
		}
	}
	t.Error("no other server led when the old leader had stopped")
}

func TestNoStormFollowsAPausedLeaderOrALostQuorum(t *testing.T) {
	const nodes, grace = 500, 6 * time.Second
	r := start(t, devcluster.Config{Servers: 3, ServerFlags: []string{"--node-grace", grace.String()}})
	ctx, stop := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	cluster, client := must(r.client.Server(r.ctx))(r).ClusterId, simnode.NewClient()
	defer client.CloseIdleConnections()
	finder := simnode.NewFinder(r.Addresses())
	fleet := make([]*simnode.Node, nodes)
	for i := range fleet {
		fleet[i] = &simnode.Node{Name: fmt.Sprint("sim", i), ClusterID: cluster, Finder: finder, Capacity: &api.Resources{Cpus: 1}, Client: client, Endless: true}
		running.Go(func() { fleet[i].Run(ctx) })
	}
	spec := r.shell("true")
	spec.Array = array(nodes)
	id := r.submit(spec)
	settle := func() {
		r.until("every node is ready and busy", func() bool {
			leader, err := r.Leader(r.ctx)
			return err == nil && r.metric(leader, `jobtracker_nodes{state="ready"}`) == nodes && r.job(id).Stages[0].Running == nodes
		})
	}
	settle()

	// The waits are the faults themselves.
	leader := r.leader()
	r.check(leader.Pause())
	time.Sleep(grace + time.Second)
	r.check(leader.Resume())
	settle()
	leader = r.leader()
	for _, server := range r.Servers {
		if server != leader {
			server.Kill()
		}
	}
	time.Sleep(*outage)
	r.check(r.Start(r.ctx))
	settle()

	if attempts := r.job(id).Stages[0].Attempts; attempts != nodes {
		t.Errorf("%d tasks have had %d attempts", nodes, attempts)
	}
	r.until("each node has started one task", func() bool {
		for _, node := range fleet {
			if node.Starts.Load() != 1 {
				return false
			}
		}
		return true
	})
}
