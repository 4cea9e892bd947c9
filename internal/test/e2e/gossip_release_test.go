//go:build upgrade

package e2e

import (
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestMembersOfTheReleaseGossipWithNewOnes(t *testing.T) {
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 2}, func(c *devcluster.Cluster) {
		c.Nodes[1].Binary = clustertest.Binary(t)
	})
	var nodes []*api.Node
	bothAlive := func() bool {
		nodes = must(r.client.Nodes(r.ctx, &api.ListNodesRequest{}))(r)
		return nodes[0].Gossip == "alive" && nodes[1].Gossip == "alive"
	}
	r.until("the old server hears both nodes", bothAlive)
	r.command(0, "n2 +ready", "node", "list")

	r.check(r.Servers[0].Stop(r.ctx))
	r.Servers[0].Binary = clustertest.Binary(t)
	r.check(r.Start(r.ctx))
	r.until("the new server hears both nodes", bothAlive)
	if nodes[0].Host != nil || nodes[1].GetHost().GetFreeMemoryBytes() == 0 {
		t.Errorf("only the new node should have figures: %v", nodes)
	}
}
