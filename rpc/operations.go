package rpc

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/raftnode"
)

// versionTimeout is how long a server has to say which versions it understands.
const versionTimeout = 2 * time.Second

// transferLeadership is a local route, so that the server which was asked records the call in its audit log too.
func (c *call) transferLeadership(ctx context.Context, r *api.TransferLeadershipRequest) (*api.TransferLeadershipResponse, error) {
	return askLeader(ctx, c, apiconnect.ClusterServiceTransferLeadershipProcedure, handOver, (*call).stepDown, r)
}

func (c *call) stepDown(ctx context.Context, r *api.TransferLeadershipRequest) (*api.TransferLeadershipResponse, error) {
	if self := c.Raft.Status(); r.To == self.Name || r.To == self.ID {
		return &api.TransferLeadershipResponse{}, nil
	}
	return &api.TransferLeadershipResponse{}, c.Raft.TransferLeadership(ctx, r.To)
}

func (c *call) removeServer(ctx context.Context, r *api.RemoveServerRequest) (*api.RemoveServerResponse, error) {
	// A leader hands over first, and its successor removes it, so that the cluster is never without one.
	if self := c.Raft.Status(); r.Name == self.Name || r.Name == self.ID {
		if err := c.Raft.TransferLeadership(ctx, ""); err != nil {
			return nil, fmt.Errorf("%s leads, and cannot hand over: %w", self.Name, err)
		}
		return nil, raftnode.ErrNotLeader
	}
	return &api.RemoveServerResponse{}, c.Raft.RemoveServer(ctx, r.Name)
}

func (c *call) forgetNode(ctx context.Context, r *api.ForgetNodeRequest) (*api.ForgetNodeResponse, error) {
	_, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_ForgetNode{ForgetNode: &statepb.ForgetNode{Name: r.Name}}})
	return &api.ForgetNodeResponse{}, err
}

func (c *call) getUpgrade(ctx context.Context, _ *api.GetUpgradeRequest) (*api.GetUpgradeResponse, error) {
	return &api.GetUpgradeResponse{Upgrade: c.upgrade(ctx)}, nil
}

func (c *call) finalizeUpgrade(ctx context.Context, _ *api.FinalizeUpgradeRequest) (*api.FinalizeUpgradeResponse, error) {
	upgrade := c.upgrade(ctx)
	if len(upgrade.Obstacles) > 0 {
		return nil, fail(api.Error_WRONG_STATE, "the cluster stays at version %d: %s", upgrade.ClusterVersion, strings.Join(upgrade.Obstacles, "; "))
	}
	if upgrade.NewestVersion > upgrade.ClusterVersion {
		raise := &statepb.RaiseVersion{Version: upgrade.NewestVersion}
		if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_RaiseVersion{RaiseVersion: raise}}); err != nil {
			return nil, err
		}
		c.Log.Info("the upgrade is finalized", "cluster_version", raise.Version, "user", c.caller.User)
		upgrade.ClusterVersion = raise.Version
	}
	return &api.FinalizeUpgradeResponse{Upgrade: upgrade}, nil
}

// FoundersVersion returns the newest cluster version that all servers understand. One that does not answer
// is taken for one of this release: a cluster that is being founded has nothing to go back to.
func (s *Service) FoundersVersion(ctx context.Context) uint32 {
	version := uint32(fsm.FormatVersion)
	for _, server := range s.upgrade(ctx).Servers {
		version = min(version, cmp.Or(server.MaxClusterVersion, version))
	}
	return version
}

// upgrade asks each server afresh, since one may have gone back a moment ago.
func (s *Service) upgrade(ctx context.Context) *api.Upgrade {
	upgrade := &api.Upgrade{ClusterVersion: s.Machine.View().Meta().ClusterVersion, NewestVersion: fsm.FormatVersion}
	members := s.Raft.Servers()
	for i, answer := range s.probe(ctx, members, versionTimeout) {
		upgrade.Servers = append(upgrade.Servers, &api.Upgrade_Server{
			Name: members[i].Name, Voter: members[i].Voter, Version: answer.GetServer().GetVersion(), MaxClusterVersion: answer.GetMaxClusterVersion(),
		})
		upgrade.NewestVersion = max(upgrade.NewestVersion, answer.GetMaxClusterVersion())
	}
	for _, server := range upgrade.Servers {
		switch {
		case upgrade.NewestVersion == upgrade.ClusterVersion:
		case server.MaxClusterVersion == 0 && server.Voter:
			upgrade.Obstacles = append(upgrade.Obstacles, server.Name+" does not answer, so start it or remove it")
		// One that has no vote yet may get it at any moment.
		case server.MaxClusterVersion != 0 && server.MaxClusterVersion < upgrade.NewestVersion:
			upgrade.Obstacles = append(upgrade.Obstacles, fmt.Sprintf("%s understands only version %d, so upgrade it", server.Name, server.MaxClusterVersion))
		}
	}
	for node := range s.Machine.View().Nodes() {
		if node.Present() && len(ability.Missing(ability.All(), node.Info.Abilities)) > 0 {
			upgrade.OutdatedNodes = append(upgrade.OutdatedNodes, node.Info.Name)
		}
	}
	return upgrade
}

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
	cluster.Known = c.storeFindings(ctx)
	return doctor.Examine(ctx, cluster), nil
}
