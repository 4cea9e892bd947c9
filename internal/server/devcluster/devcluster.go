// Package devcluster runs a cluster of real processes on loopback, for `jobtracker dev`, the demo and tests.
// No process outlives Close, nor the process that made the cluster, however that ends.
package devcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/pki"
)

const maxMembers = 200

// Config describes a cluster.
type Config struct {
	// Binary is the jobtracker program.
	Binary string
	// Dir gets a data folder and a log for each member. A cluster that was there before is resumed.
	Dir            string
	Servers, Nodes int
	// FirstPort, if not 0, is where the search for free ports starts. Otherwise they are random.
	FirstPort int
	// Secure gives the cluster credentials, in Dir/credentials. Tasks still run as this process's user,
	// with its environment, unless OwnAccounts leaves that to the node managers' defaults.
	Secure, OwnAccounts bool
	// YARN makes every member answer Hadoop RPC too.
	YARN bool
	// ServerFlags and NodeFlags are the first value of each member's Flags.
	ServerFlags, NodeFlags []string
}

// Cluster is a set of members, named s1, s2, ... and n1, n2, ...
type Cluster struct {
	Servers, Nodes []*Member
	// Credentials is the folder that `jobtracker init` would have written, or "" if the cluster is not secure.
	Credentials string

	adminToken  string
	ownAccounts bool
	lock        *os.File
	reaper      *reaper
	close       func() error
}

// Start starts a cluster and waits until it is ready.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if err := c.Start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// New gives the members their addresses and folders, and starts none of them. The caller must Close it.
func New(config Config) (_ *Cluster, err error) {
	if config.Servers < 1 || config.Nodes < 0 || config.Servers > maxMembers-config.Nodes {
		return nil, fmt.Errorf("a cluster on one machine has at least 1 server and at most %d members, not %d servers and %d nodes", maxMembers, config.Servers, config.Nodes)
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	c := &Cluster{ownAccounts: config.OwnAccounts}
	if c.lock, err = lockDir(dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.lock.Close()
		}
	}()
	if config.Secure {
		if err := c.makeCredentials(filepath.Join(dir, "credentials")); err != nil {
			return nil, err
		}
	}
	add := func(members *[]*Member, role string, count int, flags []string) {
		for i := range count {
			name := role[:1] + strconv.Itoa(i+1)
			*members = append(*members, &Member{
				Name: name, Dir: filepath.Join(dir, name), LogPath: filepath.Join(dir, name+".log"),
				Binary: config.Binary, Flags: slices.Clone(flags), role: role, cluster: c,
			})
		}
	}
	add(&c.Servers, roleServer, config.Servers, config.ServerFlags)
	add(&c.Nodes, roleNode, config.Nodes, config.NodeFlags)
	if err := c.assignAddresses(dir, config); err != nil {
		return nil, err
	}
	if c.reaper, err = startReaper(config.Binary, c.Nodes); err != nil {
		return nil, err
	}
	c.close = sync.OnceValue(func() error {
		for _, member := range c.Members() {
			member.Kill()
		}
		return errors.Join(c.reaper.finish(), c.lock.Close())
	})
	return c, nil
}

// Close kills every member, and every task and supervisor. It leaves the folders.
func (c *Cluster) Close() error { return c.close() }

// Members returns the servers and then the nodes.
func (c *Cluster) Members() []*Member { return slices.Concat(c.Servers, c.Nodes) }

// Member returns the member with a name, or nil.
func (c *Cluster) Member(name string) *Member {
	for _, member := range c.Members() {
		if member.Name == name {
			return member
		}
	}
	return nil
}

// Addresses returns the servers' addresses.
func (c *Cluster) Addresses() []string {
	addresses := make([]string, len(c.Servers))
	for i, server := range c.Servers {
		addresses[i] = server.Address
	}
	return addresses
}

// Start starts every member that does not run, and waits until the cluster is ready.
func (c *Cluster) Start(ctx context.Context) error {
	for _, member := range c.Members() {
		if !member.Running() {
			if err := member.Start(); err != nil {
				return err
			}
		}
	}
	return c.WaitReady(ctx)
}

// WaitReady waits until there is a leader, every running server votes and every running node is connected.
// It fails at once if a member has ended by itself.
func (c *Cluster) WaitReady(ctx context.Context) error {
	_, err := c.await(ctx, func(status *api.GetStatusResponse) error {
		for _, member := range c.Members() {
			if member.Running() && !member.readyIn(status) {
				return fmt.Errorf("%s has not joined; its log is %s", member.Name, member.LogPath)
			}
		}
		return nil
	})
	return err
}

// Leader waits until a server leads, and returns it.
func (c *Cluster) Leader(ctx context.Context) (*Member, error) {
	status, err := c.await(ctx, func(status *api.GetStatusResponse) error {
		if c.Member(status.GetLeader()) == nil {
			return errors.New("no server leads")
		}
		return nil
	})
	return c.Member(status.GetLeader()), err
}

func (c *Cluster) await(ctx context.Context, check func(*api.GetStatusResponse) error) (*api.GetStatusResponse, error) {
	config := c.ClientConfig()
	config.RetryFor = -1
	caller, err := client.New(config)
	if err != nil {
		return nil, err
	}
	defer caller.Close()
	obstacle := errors.New("no server answers")
	for {
		for _, member := range c.Members() {
			if err := member.Crash(); err != nil {
				return nil, err
			}
		}
		status, err := caller.Status(ctx, nil)
		if err == nil {
			err = check(status)
		}
		if err == nil {
			return status, nil
		}
		if ctx.Err() == nil {
			obstacle = err
		}
		if !loop.Sleep(ctx, 20*time.Millisecond) {
			return nil, fmt.Errorf("the cluster is not ready: %w (%w)", obstacle, ctx.Err())
		}
	}
}

// makeCredentials keeps those of a cluster that is resumed.
func (c *Cluster) makeCredentials(dir string) (err error) {
	if err := pki.Init(dir, nil, pki.DefaultLife); err != nil && !errors.Is(err, pki.ErrExists) {
		return err
	}
	c.Credentials = dir
	c.adminToken, err = pki.ReadAdminToken(dir)
	return err
}

// ClientConfig returns what a client needs to call the cluster, as its first admin if it is secure.
func (c *Cluster) ClientConfig() client.Config {
	config := client.Config{Servers: c.Addresses(), Token: c.adminToken}
	if c.Credentials != "" {
		config.CAFile = filepath.Join(c.Credentials, pki.CAFile)
	}
	return config
}

// Environ is ClientConfig as variables, each NAME=VALUE.
func (c *Cluster) Environ() []string {
	config := c.ClientConfig()
	variables := []string{"JOBTRACKER_SERVERS=" + strings.Join(config.Servers, ",")}
	if config.CAFile != "" {
		variables = append(variables, "JOBTRACKER_CA="+config.CAFile, "JOBTRACKER_TOKEN="+config.Token)
	}
	return variables
}
