package raftnode

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

// changeTimeout bounds the wait for an earlier change of servers to commit.
const changeTimeout = 5 * time.Second

// RemoveServer takes the server with that name or ID out of the cluster for
// good. It refuses if those that remain and answer would be no majority.
func (n *Node) RemoveServer(ctx context.Context, name string) error {
	r := n.reign.Load()
	if r == nil {
		return ErrNotLeader
	}
	n.configurationMu.Lock()
	defer n.configurationMu.Unlock()
	s, err := n.serverNamed(name)
	if err != nil {
		return err
	}
	return n.remove(ctx, r, s.ID, n.answering(ctx, r.term))
}

// serverNamed prefers the voter, if its replacement already bears the same name.
func (n *Node) serverNamed(name string) (raft.Server, error) {
	var found raft.Server
	var names []string
	for _, s := range n.configuration() {
		names = append(names, datadir.NameOf(string(s.ID)))
		if string(s.ID) == name || datadir.NameOf(string(s.ID)) == name && (found.ID == "" || s.Suffrage == raft.Voter) {
			found = s
		}
	}
	if found.ID == "" {
		slices.Sort(names)
		return found, fmt.Errorf("%w %q; the servers are %q", ErrUnknownServer, name, slices.Compact(names))
	}
	return found, nil
}

func (n *Node) remove(ctx context.Context, r *reign, id raft.ServerID, answering map[raft.ServerID]bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !n.leads(r.term) {
		return ErrNotLeader
	}
	name := datadir.NameOf(string(id))
	rest := slices.DeleteFunc(slices.Clone(n.configuration()), func(s raft.Server) bool { return s.ID == id })
	if !n.hasQuorum(rest, func(id raft.ServerID) bool { return answering[id] }) {
		return fmt.Errorf("%w: without %s, the servers that answer would be no majority; first add a server, or bring back or remove one that is down", ErrRefused, name)
	}
	if err := classify(n.raft.RemoveServer(id, 0, changeTimeout).Error()); err != nil {
		return err
	}
	n.log.Info("removed a server", "server", name, "id", id)
	return nil
}

// configurationLoop keeps the list of servers right, from what they say of
// themselves. It never removes a server merely for being down.
func (n *Node) configurationLoop(r *reign) {
	for applicant := n.greeting(); ; {
		if err := n.admit(r, applicant); err != nil && r.ctx.Err() == nil {
			n.log.Warn("cannot change the list of servers yet", "server", datadir.NameOf(applicant.ID), "error", err)
			loop.Sleep(r.ctx, n.cfg.ElectionTimeout)
		}
		select {
		case applicant = <-n.applicants:
		case <-time.After(time.Second):
			applicant = n.greeting()
		case <-r.ctx.Done():
			return
		}
	}
}

// admit takes one step towards a server being a voter at its current address.
func (n *Node) admit(r *reign, applicant greeting) error {
	n.configurationMu.Lock()
	defer n.configurationMu.Unlock()
	id, name := raft.ServerID(applicant.ID), datadir.NameOf(applicant.ID)
	at := target(applicant.ID, applicant.Address)
	entry, listed := findServer(n.configuration(), id)
	switch {
	case !n.leads(r.term):
	case !listed && !applicant.WasVoter && n.obstacle(r, applicant) == "":
		// One that never got its vote has no entries that anyone counts on.
		for _, old := range n.predecessors(applicant) {
			if old.Suffrage != raft.Voter {
				if err := n.remove(r.ctx, r, old.ID, n.answering(r.ctx, r.term)); err != nil {
					return err
				}
			}
		}
		n.log.Info("adding a server, without a vote until it has caught up", "server", name, "address", applicant.Address)
		return n.raft.AddNonvoter(id, at, 0, changeTimeout).Error()
	case listed && entry.Address != at:
		n.log.Info("a server has moved", "server", name, "from", addressOf(entry.Address), "to", applicant.Address)
		return n.move(id, at).Error()
	case listed && entry.Suffrage != raft.Voter && applicant.Ready:
		return n.promote(r, applicant)
	}
	return nil
}

// move gives a server a new address. raft rewrites its record of that follower under a lock, and reads
// it without one after each append, so the answers to appends are held back until it has written.
func (n *Node) move(id raft.ServerID, to raft.ServerAddress) raft.Future {
	n.network.moving.Lock()
	defer n.network.moving.Unlock()
	moved := n.raft.AddNonvoter(id, to, 0, changeTimeout) // a voter stays one
	// This returns once raft's main loop has taken it, and so is done with the change.
	n.raft.Barrier(changeTimeout)
	return moved
}

// promote removes the dead predecessor first, so the majority needed never grows on its account.
func (n *Node) promote(r *reign, applicant greeting) error {
	id, committed := raft.ServerID(applicant.ID), n.raft.CommitIndex()
	answering := n.answering(r.ctx, r.term)
	if !answering[id] || n.peers.get(id, r.term).match+maxAppendEntries < committed {
		return nil
	}
	for _, old := range n.predecessors(applicant) {
		if answering[old.ID] {
			return nil // obstacle tells the applicant
		}
		if err := n.remove(r.ctx, r, old.ID, answering); err != nil {
			return err
		}
	}
	if err := n.raft.AddVoter(id, target(applicant.ID, applicant.Address), 0, changeTimeout).Error(); err != nil {
		return err
	}
	n.log.Info("a server has caught up and now votes", "server", datadir.NameOf(applicant.ID))
	return nil
}

// predecessors returns the other servers with an applicant's name or address.
func (n *Node) predecessors(applicant greeting) []raft.Server {
	var found []raft.Server
	for _, s := range n.configuration() {
		sameName := datadir.NameOf(string(s.ID)) == datadir.NameOf(applicant.ID)
		if string(s.ID) != applicant.ID && (sameName || addressOf(n.peers.locate(s.ID, s.Address)) == applicant.Address) {
			found = append(found, s)
		}
	}
	return found
}

// obstacle returns why an applicant cannot become a voter, or "".
func (n *Node) obstacle(r *reign, applicant greeting) string {
	predecessors := n.predecessors(applicant)
	for _, old := range predecessors {
		if old.ID == n.id || n.peers.answers(old.ID, r.term) {
			return fmt.Sprintf("server %s is running at %s; stop it, or give this one another --name and an empty data folder",
				datadir.NameOf(string(old.ID)), addressOf(old.Address))
		}
	}
	servers := n.configuration()
	if _, listed := findServer(servers, raft.ServerID(applicant.ID)); !listed && len(servers)-len(predecessors) >= maxServers {
		return fmt.Sprintf("the cluster already has %d servers, which is the limit", maxServers)
	}
	return ""
}
