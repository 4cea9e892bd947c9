// Package rig is a throwaway cluster of real processes on which faults can be inflicted: every link runs through
// a proxy, and every member has hooks on its disk and its wall clock. No process outlives Close, nor the rig's owner.
package rig

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/network"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/server/devcluster"
)

const (
	pollEvery = 20 * time.Millisecond
	// askFor is how long a server may take to describe itself.
	askFor = 500 * time.Millisecond
)

// Config describes a rig. A setting of the servers that is zero keeps its default.
type Config struct {
	// Binary is the jobtracker program. Dir gets the data folders, and LogDir the logs.
	Binary, Dir, LogDir string
	Servers, Nodes      int
	NodeCPUs            float64
	// Secure gives the cluster credentials. Tasks still run as this process's user.
	Secure bool

	NodeGrace, ElectionTimeout       time.Duration
	SnapshotEntries, TrailingEntries uint64
}

// Rig is the cluster.
type Rig struct {
	Config         Config
	Network        *network.Network
	Servers, Nodes []*Member
	// OnCrash, if set, is called once for each member that has ended unasked.
	OnCrash func(member string, err error)

	cluster *devcluster.Cluster
}

// New prepares a rig, and starts no member. The caller must Close it.
func New(config Config) (*Rig, error) {
	cluster, err := devcluster.New(devcluster.Config{Binary: config.Binary, Dir: config.Dir, Servers: config.Servers, Nodes: config.Nodes, Secure: config.Secure})
	if err != nil {
		return nil, err
	}
	r := &Rig{Config: config, cluster: cluster}
	addresses := map[string]string{}
	for i, process := range cluster.Members() {
		m := &Member{Member: process, rig: r, server: i < config.Servers}
		process.LogPath, process.Launch = filepath.Join(config.LogDir, m.Name+".log"), m.launch
		addresses[m.Name] = m.Address
		if m.server {
			r.Servers = append(r.Servers, m)
		} else {
			r.Nodes = append(r.Nodes, m)
		}
	}
	if r.Network, err = network.New(addresses); err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return r, nil
}

// Close kills every member and task, and ends the proxies. It leaves the folders.
func (r *Rig) Close() error {
	err := r.cluster.Close()
	for _, m := range r.Members() {
		m.hangUp()
	}
	r.Network.Close()
	return err
}

// Start starts every member that does not run, and waits until all have joined.
func (r *Rig) Start(ctx context.Context) error {
	if err := r.Revive(); err != nil {
		return err
	}
	return r.cluster.WaitReady(ctx)
}

// Revive starts every member that does not run.
func (r *Rig) Revive() (err error) {
	for _, m := range r.Members() {
		if !m.Running() {
			err = errors.Join(err, m.Start())
		}
	}
	return err
}

// Members returns the servers and then the nodes.
func (r *Rig) Members() []*Member { return slices.Concat(r.Servers, r.Nodes) }

// Addresses returns the servers' addresses.
func (r *Rig) Addresses() []string { return r.cluster.Addresses() }

// Names returns the names of some members.
func Names(members ...*Member) []string {
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name
	}
	return names
}

// Without returns the members that are not among some others.
func Without(members []*Member, others ...*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return slices.Contains(others, m) })
}

// AskAll asks some members at once, and returns the answers in the members' order.
func AskAll[T any](members []*Member, ask func(*Member) T) []T {
	answers := make([]T, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() { answers[i] = ask(m) })
	}
	asking.Wait()
	return answers
}

// Client returns a client whose calls pass through the proxies. Servers defaults to all of them, and
// the token is used as it is given.
func (r *Rig) Client(config client.Config) (*client.Client, error) {
	if config.Servers == nil {
		config.Servers = r.Addresses()
	}
	config.Dial, config.CAFile = r.Network.Dial, r.cluster.ClientConfig().CAFile
	return client.New(config)
}

// Admin returns a client that retries, that may do anything, and that no network fault touches.
func (r *Rig) Admin() (*client.Client, error) { return client.New(r.cluster.ClientConfig()) }

// Environ is Admin for the command line.
func (r *Rig) Environ() []string { return r.cluster.Environ() }

// Leader waits until a server says that it leads, and returns the one with the highest term.
func (r *Rig) Leader(ctx context.Context) (leader *Member, term uint64, err error) {
	err = Await(ctx, func() error {
		for i, about := range AskAll(r.Servers, func(m *Member) *api.Server { return m.About(ctx) }) {
			if about.GetState() == "leader" && about.GetTerm() > term {
				leader, term = r.Servers[i], about.GetTerm()
			}
		}
		if leader == nil {
			return errors.New("no server leads")
		}
		return nil
	})
	return leader, term, err
}

// AwaitVoters waits until every server votes and follows one leader.
func (r *Rig) AwaitVoters(ctx context.Context) error {
	return Await(ctx, func() error {
		leader, _, err := r.Leader(ctx)
		if err != nil {
			return err
		}
		status, err := leader.Direct().Status(ctx, nil)
		if err != nil {
			return err
		}
		return r.CheckVoters(status)
	})
}

// CheckVoters says which server, if any, keeps the cluster from being whole.
func (r *Rig) CheckVoters(status *api.GetStatusResponse) error {
	for _, s := range status.GetServers() {
		if !s.GetVoter() || s.GetState() != "leader" && s.GetState() != "follower" || s.GetProblem() != "" {
			return fmt.Errorf("server %s is %s (voter: %t) %s", s.GetName(), s.GetState(), s.GetVoter(), s.GetProblem())
		}
	}
	if n := len(status.GetServers()); n != len(r.Servers) {
		return fmt.Errorf("the cluster has %d servers, not %d", n, len(r.Servers))
	}
	return nil
}

// Await is loop.Until at the rig's pace.
func Await(ctx context.Context, check func() error) error { return loop.Until(ctx, pollEvery, check) }
