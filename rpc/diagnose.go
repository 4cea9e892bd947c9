package rpc

import (
	"context"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/raftnode"
)

func (c *call) diagnose(ctx context.Context, r *api.DiagnoseRequest) (*api.DiagnoseResponse, error) {
	view, self := c.Machine.View(), c.Raft.Status()
	cluster := doctor.Cluster{
		Transport: c.Transport, Now: c.Leadership.Now, Examiner: self.Name, HasLeader: c.ready(), UpgradePending: view.Meta().ClusterVersion < fsm.FormatVersion,
	}
	if r.Now != nil {
		cluster.CallerAhead = r.Now.AsTime().Sub(c.Leadership.Now())
	}
	if !slices.ContainsFunc(self.Servers, func(s raftnode.Server) bool { return s.ID == self.ID }) {
		cluster.Members = append(cluster.Members, doctor.Member{ID: self.ID, Address: self.Address, Role: datadir.Server})
	}
	for _, server := range self.Servers {
		cluster.Members = append(cluster.Members, doctor.Member{ID: server.ID, Address: server.Address, Role: datadir.Server, Voter: server.Voter})
	}
	var nodes []doctor.Member
	for node := range view.Nodes() {
		if node.State != statepb.Node_LEFT {
			nodes = append(nodes, doctor.Member{ID: node.Info.Id, Address: node.Info.Address, Role: datadir.NodeManager})
		}
	}
	slices.SortFunc(nodes, func(a, b doctor.Member) int { return strings.Compare(datadir.NameOf(a.ID), datadir.NameOf(b.ID)) })
	cluster.Members = append(cluster.Members, nodes...)
	return doctor.Examine(ctx, cluster), nil
}
