package cli

import (
	"context"
	"errors"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/units"
)

// showNodes passes the nodes to show. With no quorum it passes one server's own copy, whose figures of the hosts
// gossip keeps fresh, and fails all the same, as `status` does.
func (a *app) showNodes(ctx context.Context, c *client.Client, stale bool, show func([]*api.Node) error) error {
	nodes, err := c.Nodes(ctx, &api.ListNodesRequest{Stale: stale})
	if err == nil {
		return show(nodes)
	}
	if !errors.Is(err, client.ErrNoQuorum) {
		return err
	}
	nodes, _ = c.Nodes(ctx, &api.ListNodesRequest{Stale: true})
	if len(nodes) > 0 {
		a.notef("there is no leader, so this is one server's view, and may be stale")
		return errors.Join(err, show(nodes))
	}
	return err
}

// hostCells is a host's usage as text. All are empty if gossip has no figures.
type hostCells struct{ load, memory, disk, measured string }

func hostCellsOf(node *api.Node) hostCells {
	host := node.GetHost()
	if host == nil {
		return hostCells{}
	}
	return hostCells{
		load:     fmt.Sprintf("%.1f/%d", host.Load, host.Cpus),
		memory:   units.Bytes(host.FreeMemoryBytes),
		disk:     units.Bytes(host.FreeDiskBytes),
		measured: units.Duration(host.Age.AsDuration()) + " ago",
	}
}
