package raftnode

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/daemon/datadir"
)

// A cluster is formed in two steps, each durable before anyone hears of it.
//
// A server that sees exactly Expect empty servers, and none with a cluster,
// promises to found one with that set. Once every server of the set has made
// the same promise, it writes the set as its first log entry. Two sets that
// share a server therefore cannot both be founded.

var keyPromise = []byte("Promise")

// founders is a sorted set of servers.
type founders []raft.ServerAddress

// clusterID is unique because the founders' IDs are.
func (f founders) clusterID() string {
	sum := sha256.Sum256(fmt.Append(nil, []raft.ServerAddress(f)))
	return hex.EncodeToString(sum[:8])
}

func (f founders) names() []string {
	var names []string
	for _, at := range f {
		names = append(names, serverAt(at, true).Name)
	}
	slices.Sort(names)
	return names
}

func (f founders) configuration() raft.Configuration {
	var c raft.Configuration
	for _, at := range f {
		id, _ := splitTarget(at)
		c.Servers = append(c.Servers, raft.Server{ID: raft.ServerID(id), Address: at, Suffrage: raft.Voter})
	}
	return c
}

// resumeForming loads what this server has promised, and repairs a founding
// that a crash cut short. It runs before raft starts.
func (n *Node) resumeForming() error {
	wasVoter, err := n.disk.Get(keyWasVoter)
	if err != nil {
		return err
	}
	n.wasVoter.Store(wasVoter != nil)
	saved, err := n.disk.Get(keyPromise)
	if err != nil || saved == nil {
		return err
	}
	var promise founders
	if err := json.Unmarshal(saved, &promise); err != nil {
		return n.cfg.Dir.Damaged(n.disk.path, err)
	}
	n.promise.Store(&promise)
	if n.cfg.Dir.ClusterID() != "" {
		return nil
	}
	if _, last := n.disk.bounds(); last > 0 {
		return n.cfg.Dir.SetClusterID(promise.clusterID())
	}
	// See docs/workarounds.md, "A bootstrap cut short cannot be repeated".
	// No vote is lost: without a cluster ID, no Raft message was ever accepted.
	return n.disk.SetUint64(keyTerm, 0)
}

// form takes one step towards having a cluster, and returns what it waits for.
func (n *Node) form(r round) string {
	var promise founders
	if p := n.promise.Load(); p != nil {
		promise = *p
	}
	if n.raft.LastIndex() > 0 {
		return n.enter(promise.clusterID()) // founded, but the ID could not be saved
	}
	var clusters []string
	for _, g := range r.answers {
		if g.ClusterID != "" && !slices.Contains(clusters, g.ClusterID) {
			clusters = append(clusters, g.ClusterID)
		}
	}
	switch {
	case len(clusters) > 1:
		slices.Sort(clusters)
		return fmt.Sprintf("a correct --join: it leads to more than one cluster, %q", clusters)
	case len(clusters) == 1 && promise != nil && clusters[0] == promise.clusterID():
		return n.found(promise)
	case len(clusters) == 1:
		return n.enter(clusters[0])
	case n.cfg.Expect == 0:
		return "a cluster to join (give --expect to form one)" + reasons(r.silent)
	}

	set := founders{n.network.LocalAddr()}
	for _, g := range r.answers {
		if g.Expect == 0 {
			continue // it will join afterwards
		}
		if g.Expect != n.cfg.Expect {
			return fmt.Sprintf("the servers to agree: %s has --expect %d, and this one %d", datadir.NameOf(g.ID), g.Expect, n.cfg.Expect)
		}
		set = append(set, target(g.ID, g.Address))
	}
	slices.Sort(set)
	if waitingFor := n.whyNotPromise(set, promise, r.silent); waitingFor != "" {
		return waitingFor
	}
	if !slices.Equal(set, promise) {
		saved, err := json.Marshal(set)
		if err == nil {
			err = n.disk.Set(keyPromise, saved)
		}
		if err != nil {
			return "the disk: " + err.Error()
		}
		n.promise.Store(&set)
	}
	for _, g := range r.answers {
		if g.Expect != 0 && !slices.Equal(g.Promise, set) {
			return fmt.Sprintf("%q to agree to form the cluster", set.names())
		}
	}
	return n.found(set)
}

// whyNotPromise returns what must happen before this server promises itself to set, or "".
func (n *Node) whyNotPromise(set, promise founders, silent []string) string {
	names := set.names()
	switch {
	case len(slices.Compact(set.names())) < len(names):
		return fmt.Sprintf("each server to have its own --name; they are %q", names)
	case len(set) < n.cfg.Expect:
		return fmt.Sprintf("%d servers to form a cluster; so far there are %q%s", n.cfg.Expect, names, reasons(silent))
	case len(set) > n.cfg.Expect:
		return fmt.Sprintf("exactly %d empty servers, as --expect says, but there are %q; start the others once the cluster has formed", n.cfg.Expect, names)
	case len(silent) >= len(set):
		return "more of the --join addresses to answer, since they may hold a cluster already" + reasons(silent)
	case promise != nil && !slices.Equal(promise.names(), names):
		// A promise passes to the same names, wiped or moved: they all say that they are empty.
		return fmt.Sprintf("%q, with which this server agreed to form a cluster; if they are gone for good, empty %s", promise.names(), n.cfg.Dir.Path())
	}
	return ""
}

func reasons(silent []string) string {
	if len(silent) == 0 {
		return ""
	}
	return "; " + strings.Join(silent, ", ")
}

func (n *Node) found(set founders) string {
	err := n.raft.BootstrapCluster(set.configuration()).Error()
	if n.health.closing.Err() != nil {
		return ""
	}
	if err != nil {
		_ = n.health.fail(fmt.Errorf("cannot form the cluster: %w", err))
		return ""
	}
	n.log.Info("formed a new cluster", "servers", set.names())
	return n.enter(set.clusterID())
}

func (n *Node) enter(clusterID string) string {
	if err := n.cfg.Dir.SetClusterID(clusterID); err != nil {
		return "the disk: " + err.Error()
	}
	n.cfg.Transport.SetClusterID(clusterID)
	close(n.formed)
	n.log.Info("this server belongs to a cluster", "cluster", clusterID)
	return ""
}
