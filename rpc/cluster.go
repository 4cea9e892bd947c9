package rpc

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
)

// ServerAddresses returns those of all servers, this one's too.
func (s *Service) ServerAddresses() (addresses []string) {
	for _, server := range s.Raft.Servers() {
		addresses = append(addresses, server.Address)
	}
	return addresses
}

func (c *call) getServer(context.Context, *api.GetServerRequest) (*api.GetServerResponse, error) {
	var served uint64
	if c.term != nil {
		served = c.term.Number()
	}
	status := c.Raft.Status()
	self := &api.Server{
		Name: status.Name, Id: status.ID, Address: status.Address, State: serverState(status, served), Version: version.Version,
		Term: status.Term, AppliedIndex: status.AppliedIndex, Problem: status.Problem, YarnAddress: c.YARNAddress, CertificateExpireTime: c.ownExpiry(),
	}
	for _, server := range status.Servers {
		self.Voter = self.Voter || server.ID == status.ID && server.Voter
	}
	room := c.Room()
	return &api.GetServerResponse{
		DiskRoomBytes: room.Disk, DiskSizeBytes: room.DiskSize, MemoryBytes: room.Memory, Store: c.StoreReporter.Own(),
		Server: self, ClusterId: status.ClusterID, LeaderAddress: status.Leader.Address, ServerAddresses: c.ServerAddresses(),
		MinProtocol: minProtocol, MaxProtocol: api.ProtocolVersion, MaxClusterVersion: fsm.FormatVersion, Time: timestamppb.New(c.Leadership.Now()),
	}, nil
}

// serverState takes the term in which this server answers as the leader, or 0.
func serverState(status raftnode.Status, served uint64) string {
	switch {
	// A leader that wakes from a pause learns of the next term before its own has been wound up.
	case served != 0 && served == status.Term:
		return "leader"
	case status.State == raftnode.Candidate || status.State == raftnode.Leader:
		return "candidate"
	case status.State == raftnode.Follower || status.State == raftnode.Aside:
		return "follower"
	}
	return "starting"
}

func (c *call) getStatus(ctx context.Context, _ *api.GetStatusRequest) (*api.GetStatusResponse, error) {
	p, status := c.presenter(), c.Raft.Status()
	meta := p.View.Meta()
	response := &api.GetStatusResponse{
		ClusterId: status.ClusterID, Leader: status.Leader.Name, Nodes: p.Nodes(),
		Submissions: meta.Submissions, SubmissionOutcomes: meta.SubmissionsByOutcome, Jobs: p.JobCounts(),
		Capacity: p.View.Capacity().API(), Used: p.View.QueueUse("", "").Used.API(), Cursor: p.Cursor(), StagedFiles: int64(p.View.FileCount()),
	}
	for _, node := range response.Nodes {
		c.addGossip(node)
	}
	if c.term != nil {
		response.Servers = c.followers(status)
	} else {
		response.Servers = c.askServers(ctx)
	}
	response.Store, response.Schedules = c.StoreReporter.Report(response.Servers, c.caller.User), c.scheduleSummary()
	var voters, sound int32
	for _, server := range response.Servers {
		if !server.Voter {
			continue
		}
		voters++
		if server.State != "unreachable" && server.Problem == "" {
			sound++
		}
	}
	response.FailuresTolerated = max(sound-(voters/2+1), 0)
	return response, nil
}

// followers returns the servers as their leader sees them.
func (s *Service) followers(status raftnode.Status) (servers []*api.Server) {
	for _, peer := range status.Servers {
		member := s.Member(peer.ID)
		server := &api.Server{Name: peer.Name, Id: peer.ID, Address: peer.Address, State: "follower", Voter: peer.Voter, Version: member.Version, Term: status.Term, AppliedIndex: peer.MatchIndex, Problem: peer.Problem}
		server.CertificateExpireTime, server.YarnAddress = expiryOf(member), member.YARNAddress
		switch {
		case peer.ID == status.ID:
			server.CertificateExpireTime, server.YarnAddress = s.ownExpiry(), s.YARNAddress
			server.State, server.Version, server.AppliedIndex, server.Problem = "leader", version.Version, status.AppliedIndex, status.Problem
		case !peer.Reachable:
			server.State, server.Term = "unreachable", 0
		case !peer.Voter:
			server.State = "starting"
		}
		servers = append(servers, server)
	}
	return servers
}

func (c *call) addGossip(node *api.Node) *api.Node {
	member := c.Member(node.Id)
	node.Gossip, node.CertificateExpireTime = cmp.Or(string(member.State), "unknown"), expiryOf(member)
	if usage := member.Host; !usage.MeasuredAt.IsZero() {
		// An age and not a time, so that the caller's clock does not matter.
		node.Host = &api.HostUsage{
			FreeMemoryBytes: usage.FreeMemoryBytes, FreeDiskBytes: usage.FreeDiskBytes, Load: usage.Load, Cpus: usage.CPUs,
			Age: durationpb.New(time.Since(usage.MeasuredAt).Truncate(time.Second)),
		}
	}
	return node
}

func (s *Service) ownExpiry() *timestamppb.Timestamp {
	if !s.secure() {
		return nil
	}
	return timestamppb.New(s.Credentials().Expires)
}

func expiryOf(member membership.Member) *timestamppb.Timestamp {
	if member.CertificateExpires == 0 {
		return nil
	}
	return &timestamppb.Timestamp{Seconds: member.CertificateExpires}
}

func (c *call) listNodes(_ context.Context, r *api.ListNodesRequest) (*api.ListNodesResponse, error) {
	p, response := c.presenter(), &api.ListNodesResponse{}
	slices.Sort(r.Names)
	for _, node := range p.Nodes() {
		if _, named := slices.BinarySearch(r.Names, node.Name); named || len(r.Names) == 0 {
			if r.WithJobs {
				node.Jobs = p.JobsOn(node.Id)
			}
			response.Nodes = append(response.Nodes, c.addGossip(node))
		}
	}
	return response, nil
}

func (c *call) drainNode(ctx context.Context, r *api.DrainNodeRequest) (*api.DrainNodeResponse, error) {
	if len(r.Reason) > maxReasonBytes {
		return nil, fail(api.Error_TOO_LARGE, "a reason is at most %d bytes", maxReasonBytes)
	}
	drain := &statepb.DrainNode{Name: r.Name, Reason: cmp.Or(r.Reason, "drained by "+c.caller.User)}
	if r.Deadline != nil {
		drain.DeadlineMillis = new(r.Deadline.AsDuration().Milliseconds())
	}
	node, err := c.changeNode(ctx, r.Name, &statepb.Command{Kind: &statepb.Command_DrainNode{DrainNode: drain}})
	return &api.DrainNodeResponse{Node: node}, err
}

func (c *call) resumeNode(ctx context.Context, r *api.ResumeNodeRequest) (*api.ResumeNodeResponse, error) {
	node, err := c.changeNode(ctx, r.Name, &statepb.Command{Kind: &statepb.Command_ResumeNode{ResumeNode: &statepb.ResumeNode{Name: r.Name}}})
	return &api.ResumeNodeResponse{Node: node}, err
}

func (c *call) changeNode(ctx context.Context, name string, command *statepb.Command) (*api.Node, error) {
	if _, err := c.commit(ctx, command); err != nil {
		return nil, err
	}
	p := c.presenter()
	if node := p.View.NodeNamed(name); node != nil {
		return c.addGossip(p.Node(node)), nil
	}
	return &api.Node{Name: name}, nil
}

func (c *call) listQueues(_ context.Context, r *api.ListQueuesRequest) (*api.ListQueuesResponse, error) {
	p := c.presenter()
	response := p.Queues()
	for _, status := range response.Queues {
		queue := p.View.Queues().Get(status.Name)
		status.MaySubmit, status.MayAdminister = queue.TakesJobsOf(c.caller), queue.AdministeredBy(c.caller)
	}
	if r.WithWaitingShare {
		p.AddWaitingShares(response.Queues)
	}
	return response, nil
}

func (c *call) applyQueues(ctx context.Context, r *api.ApplyQueuesRequest) (*api.ApplyQueuesResponse, error) {
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_ApplyQueues{ApplyQueues: r}})
	return &api.ApplyQueuesResponse{Changes: result.GetChanges()}, err
}

func (c *call) takeSnapshot(context.Context, *api.TakeSnapshotRequest) (*api.TakeSnapshotResponse, error) {
	return &api.TakeSnapshotResponse{}, c.Raft.Snapshot()
}

func (c *call) hashState(context.Context, *api.HashStateRequest) (*api.HashStateResponse, error) {
	view := c.Machine.View()
	sum, err := view.Hash()
	return &api.HashStateResponse{Index: view.Meta().Index, Sha256: hex.EncodeToString(sum)}, err
}
