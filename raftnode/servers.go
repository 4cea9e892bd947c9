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
	term := n.serving.Load()
	if term == nil {
		return ErrNotLeader
	}
	n.configurationMu.Lock()
	defer n.configurationMu.Unlock()
	s, err := n.serverNamed(name)
	if err != nil {
		return err
	}
	return n.remove(ctx, term, s.ID, n.answering(ctx, term.number))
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

func (n *Node) remove(ctx context.Context, term *leaderTerm, id raft.ServerID, answering map[raft.ServerID]bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !n.leads(term.number) {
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
func (n *Node) configurationLoop(term *leaderTerm) {
	joiner := n.greeting() // The leader's own address may have changed too.
	for {
		if err := n.admit(term, joiner); err != nil && term.ctx.Err() == nil {
			n.log.Warn("cannot change the list of servers yet", "server", datadir.NameOf(joiner.ID), "error", err)
			loop.Sleep(term.ctx, n.cfg.ElectionTimeout)
		}
		select {
		case joiner = <-n.joiners:
		case <-time.After(time.Second):
			joiner = n.greeting()
		case <-term.ctx.Done():
			return
		}
	}
}

// admit takes one step towards a server being a voter at its current address.
func (n *Node) admit(term *leaderTerm, joiner greeting) error {
	n.configurationMu.Lock()
	defer n.configurationMu.Unlock()
	id, name := raft.ServerID(joiner.ID), datadir.NameOf(joiner.ID)
	at := target(joiner.ID, joiner.Address)
	entry, listed := findServer(n.configuration(), id)
	switch {
	case !n.leads(term.number):
	case !listed && !joiner.WasVoter && n.obstacle(term, joiner) == "":
		// One that never got its vote has no entries that anyone counts on.
		for _, old := range n.predecessors(joiner) {
			if old.Suffrage != raft.Voter {
				if err := n.remove(term.ctx, term, old.ID, n.answering(term.ctx, term.number)); err != nil {
					return err
				}
			}
		}
		n.log.Info("adding a server, without a vote until it has caught up", "server", name, "address", joiner.Address)
		return n.raft.AddNonvoter(id, at, 0, changeTimeout).Error()
	case listed && entry.Address != at:
		n.log.Info("a server has moved", "server", name, "from", addressOf(entry.Address), "to", joiner.Address)
		return n.move(id, at).Error()
	case listed && entry.Suffrage != raft.Voter && joiner.Ready:
		return n.promote(term, joiner)
	}
	return nil
}

// move gives a server a new address, and holds back the answers to appends meanwhile
// (docs/workarounds.md, "Changing an address is a data race").
func (n *Node) move(id raft.ServerID, to raft.ServerAddress) raft.Future {
	n.network.moving.Lock()
	defer n.network.moving.Unlock()
	moved := n.raft.AddNonvoter(id, to, 0, changeTimeout) // a voter stays one
	// This returns once raft's main loop has taken it, and so is done with the change.
	n.raft.Barrier(changeTimeout)
	return moved
}

// promote removes the dead predecessor first, so the majority needed never grows on its account.
func (n *Node) promote(term *leaderTerm, joiner greeting) error {
	id, committed := raft.ServerID(joiner.ID), n.raft.CommitIndex()
	answering := n.answering(term.ctx, term.number)
	if !answering[id] || n.peers.get(id, term.number).match+maxAppendEntries < committed {
		return nil
	}
	for _, old := range n.predecessors(joiner) {
		if answering[old.ID] {
			return nil // obstacle tells the joiner
		}
		if err := n.remove(term.ctx, term, old.ID, answering); err != nil {
			return err
		}
	}
	if err := n.raft.AddVoter(id, target(joiner.ID, joiner.Address), 0, changeTimeout).Error(); err != nil {
		return err
	}
	n.log.Info("a server has caught up and now votes", "server", datadir.NameOf(joiner.ID))
	return nil
}

// predecessors returns the other servers with a joiner's name or address.
func (n *Node) predecessors(joiner greeting) []raft.Server {
	var found []raft.Server
	for _, s := range n.configuration() {
		sameName := datadir.NameOf(string(s.ID)) == datadir.NameOf(joiner.ID)
		if string(s.ID) != joiner.ID && (sameName || addressOf(n.peers.locate(s.ID, s.Address)) == joiner.Address) {
			found = append(found, s)
		}
	}
	return found
}

// obstacle returns why a joiner cannot become a voter, or "".
func (n *Node) obstacle(term *leaderTerm, joiner greeting) string {
	predecessors := n.predecessors(joiner)
	for _, old := range predecessors {
		if old.ID == n.id || n.peers.answers(old.ID, term.number) {
			return fmt.Sprintf("server %s is running at %s; stop it, or give this one another --name and an empty data folder",
				datadir.NameOf(string(old.ID)), addressOf(old.Address))
		}
	}
	servers := n.configuration()
	if _, listed := findServer(servers, raft.ServerID(joiner.ID)); !listed && len(servers)-len(predecessors) >= maxServers {
		return fmt.Sprintf("the cluster already has %d servers, which is the limit", maxServers)
	}
	return ""
}
