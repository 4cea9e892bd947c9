package raftnode

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/daemon/datadir"
)

// State is a server's part in the cluster at one moment.
type State string

// The states of a server.
const (
	Forming   State = "forming" // it waits for a cluster to form or to be found
	Joining   State = "joining" // it has no vote yet
	Follower  State = "follower"
	Candidate State = "candidate"
	Leader    State = "leader"
	Aside     State = "aside"   // see Status.Problem
	Removed   State = "removed" // the cluster no longer counts it
)

// Server is an entry of the configuration.
type Server struct {
	ID, Name, Address string
	Voter             bool

	// Only the leader knows the rest, and only Status reports it.
	Reachable bool
	// Problem is why it does not follow: a network error, or its own Status.Problem.
	Problem string
	// MatchIndex is the last entry that it is known to hold.
	MatchIndex uint64
}

// Status describes this server. Its figures are read one by one.
type Status struct {
	ID, Name, Address, ClusterID string
	State                        State
	// Leader has an empty ID if none is known.
	Leader Server
	Term   uint64
	// AppliedIndex counts commands and changes of servers. It trails
	// CommitIndex by the empty entries with which a term starts.
	LastIndex, CommitIndex, AppliedIndex uint64
	// LastContact is zero if this server has heard no leader since it started.
	LastContact time.Time
	// Problem names a full, failing or hung disk, or a fatal error. It is empty if all is well.
	Problem string
	// Queued is the number of commands that wait for a place in the log.
	Queued  int
	Servers []Server
}

// Status answers from memory, even while the disk hangs.
func (n *Node) Status() Status {
	s := Status{
		ID: string(n.id), Name: n.cfg.Dir.Name(), Address: n.cfg.Transport.Addr(), ClusterID: n.cfg.Transport.ClusterID(),
		State: n.state(), Term: n.raft.CurrentTerm(), LastContact: n.LastContact(), Queued: n.queue.length(), Servers: n.Servers(),
		LastIndex: n.raft.LastIndex(), CommitIndex: n.raft.CommitIndex(), AppliedIndex: n.machine.applied.Load(),
	}
	s.Leader, _ = n.Leader()
	if err := n.health.problem(); err != nil {
		s.Problem = err.Error()
	} else if err := n.snapshotErr.Load(); err != nil {
		s.Problem = (*err).Error()
	}
	for i := range s.Servers {
		server := &s.Servers[i]
		if id := raft.ServerID(server.ID); id == n.id {
			server.Reachable, server.MatchIndex, server.Problem = true, s.LastIndex, s.Problem
		} else if s.State == Leader {
			f := n.peers.get(id, s.Term)
			server.Reachable, server.MatchIndex = n.peers.answers(id, s.Term), f.match
			if f.problem != nil {
				server.Problem = f.problem.Error()
			}
		}
	}
	return s
}

func (n *Node) state() State {
	switch state := n.raft.State(); {
	case n.health.problem() != nil:
		return Aside
	case n.cfg.Transport.ClusterID() == "":
		return Forming
	case n.serving.Load() != nil:
		return Leader
	case n.removed.Load():
		return Removed
	case state == raft.Candidate || state == raft.Leader:
		return Candidate
	case !n.isVoter():
		return Joining
	}
	return Follower
}

func (n *Node) configuration() []raft.Server {
	return n.raft.GetConfiguration().Configuration().Servers
}

func findServer(servers []raft.Server, id raft.ServerID) (raft.Server, bool) {
	if i := slices.IndexFunc(servers, func(s raft.Server) bool { return s.ID == id }); i >= 0 {
		return servers[i], true
	}
	return raft.Server{}, false
}

func (n *Node) isVoter() bool {
	self, found := findServer(n.configuration(), n.id)
	return found && self.Suffrage == raft.Voter
}

// Servers returns the latest configuration that this server knows, in order of name.
func (n *Node) Servers() []Server {
	var servers []Server
	for _, s := range n.configuration() {
		at := n.peers.locate(s.ID, s.Address)
		if s.ID == n.id {
			at = n.network.LocalAddr()
		}
		servers = append(servers, serverAt(at, s.Suffrage == raft.Voter))
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.ID, b.ID)) })
	return servers
}

func serverAt(at raft.ServerAddress, voter bool) Server {
	id, address := splitTarget(at)
	return Server{ID: id, Name: datadir.NameOf(id), Address: address, Voter: voter}
}

// Leader returns the leader, as far as this server knows. It names this server
// only while Propose and Barrier would be served.
func (n *Node) Leader() (leader Server, known bool) {
	if n.serving.Load() != nil {
		return serverAt(n.network.LocalAddr(), true), true
	}
	at, id := n.raft.LeaderWithID()
	if n.health.problem() != nil {
		// raft hears nothing while this server stands aside, but calls can still be forwarded.
		at, id = "", ""
		if heard := n.network.heard.Load(); heard != nil && time.Since(heard.at) < 2*n.cfg.ElectionTimeout {
			at = heard.from
		}
	}
	if at == "" || id == n.id {
		return Server{}, false
	}
	return serverAt(at, true), true
}

// LeaderChanged returns a channel that is closed when Leader's answer may have
// changed. Take it before calling Leader, and no change is missed.
func (n *Node) LeaderChanged() <-chan struct{} { return n.changed.Next() }

// waitForLeader blocks until a leader is known.
func (n *Node) waitForLeader(ctx context.Context) (Server, error) {
	for {
		changed := n.LeaderChanged()
		if leader, known := n.Leader(); known {
			return leader, nil
		}
		if !await(ctx, changed) {
			return Server{}, ctx.Err()
		}
	}
}

// LastContact returns when this server last heard from a leader: now if it
// leads, and zero if it has heard none since it started.
func (n *Node) LastContact() time.Time {
	if n.serving.Load() != nil {
		return time.Now()
	}
	if heard := n.network.heard.Load(); heard != nil {
		return heard.at
	}
	return time.Time{}
}

// reportLoop logs changes of leader.
func (n *Node) reportLoop(ctx context.Context) {
	var reported Server
	for {
		changed := n.changed.Next()
		if leader, known := n.Leader(); leader != reported {
			reported = leader
			if known {
				n.log.Info("the cluster has a leader", "leader", leader.Name, "term", n.raft.CurrentTerm())
			} else {
				n.log.Info("no leader is known", "term", n.raft.CurrentTerm())
			}
			n.changed.Notify()
		}
		// While this server stands aside, raft announces nothing.
		select {
		case <-changed:
		case <-time.After(n.cfg.ElectionTimeout):
		case <-ctx.Done():
			return
		}
	}
}
