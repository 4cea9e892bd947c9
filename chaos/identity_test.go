package chaos

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
)

// move restarts a member on the same port of another loopback address.
func (c *cluster) move(m *rig.Member) {
	c.t.Helper()
	m.Kill()
	_, port, _ := net.SplitHostPort(m.Address)
	m.Address = net.JoinHostPort("127.0.0.2", port)
	c.check(c.Start(c.ctx))
	c.await("the new address of "+m.Name+" is known", func() bool {
		return c.node(m.Name).GetAddress() == m.Address || slices.ContainsFunc(c.status().GetServers(), func(s *api.Server) bool { return s.GetAddress() == m.Address })
	})
}

func (c *cluster) swapAddresses(a, b *rig.Member) {
	c.t.Helper()
	a.Kill()
	b.Kill()
	a.Address, b.Address = b.Address, a.Address
	c.check(c.Start(c.ctx))
}

func TestMembersKeepTheirIdentityAtNewAddresses(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 1})
	finish := c.startTasks(2)
	c.move(c.Nodes[0])
	// In the end, no server is at an address that the node or the client was given.
	for _, m := range c.Servers {
		c.move(m)
		c.connect()
		c.fill(1)
	}
	finish()
	c.expectWhole()
}

func TestMembersThatSwapAddressesAreNotMistakenForEachOther(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 2})
	finish := c.startTasks(6)
	c.swapAddresses(c.Nodes[0], c.Nodes[1])
	leader, _ := c.leader()
	c.swapAddresses(leader, c.follower())
	c.fill(1)
	c.swapAddresses(c.follower(), c.Nodes[0])
	c.connect()
	finish()
	c.expectWhole()
}

// backUp copies the files of a member that does not run, and returns a function that puts them back.
func (c *cluster) backUp(m *rig.Member) (restore func()) {
	files := map[string][]byte{}
	c.check(filepath.WalkDir(m.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path], err = os.ReadFile(path)
		}
		return err
	}))
	return func() {
		c.check(os.RemoveAll(m.Dir))
		for path, data := range files {
			c.check(os.MkdirAll(filepath.Dir(path), 0o700))
			c.check(os.WriteFile(path, data, 0o600))
		}
	}
}

func TestAServerThatReturnsWithOldOrEmptyStateLosesNothing(t *testing.T) {
	c := startCluster(t, rig.Config{})
	c.fill(5)
	victim := c.follower()
	victim.Kill()
	restore := c.backUp(victim)
	c.check(c.Start(c.ctx))
	for _, regress := range []func(){restore, func() { c.check(os.RemoveAll(victim.Dir)) }} {
		c.fill(10)
		c.expectWhole()
		victim.Kill()
		regress()
		c.check(c.Start(c.ctx))
		c.fill(1)
		c.makeLeader(victim)
		c.expectWhole()
	}
}

func TestEmptyServersFormNoSecondClusterBesideOneWithState(t *testing.T) {
	c := startCluster(t, rig.Config{})
	c.fill(3)
	c.expectWhole()
	clusterID := c.status().GetClusterId()
	for _, m := range c.Servers[1:] {
		m.Kill()
		c.check(os.RemoveAll(m.Dir))
	}
	c.check(c.Revive())
	for _, m := range c.Servers[1:] {
		c.await(m.Name+" answers", func() bool { return m.About(c.ctx) != nil })
	}
	// Each refusal comes only after the server has waited many elections' time for a leader.
	for _, m := range size(c.Servers[2:], c.Servers) {
		if response, err := m.Direct().Submit(c.ctx, &api.SubmitJobRequest{Spec: heldJob("too few")}); err == nil {
			t.Errorf("%s acknowledged %v with no majority of the voters", m.Name, response)
		}
	}
	for _, m := range c.Servers {
		if about, err := m.Direct().Server(c.ctx); err != nil || about.GetClusterId() != clusterID && about.GetClusterId() != "" {
			t.Errorf("%s should be in cluster %s or none: %v, %v", m.Name, clusterID, about, err)
		}
	}
}

func TestANodeThatReturnsWithOldOrEmptyStateStartsNoAttemptTwice(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 1, NodeGrace: steadyElections * 2})
	node := c.Nodes[0]
	for _, stale := range []bool{true, false} {
		regress := func() { c.check(os.RemoveAll(node.Dir)) }
		if stale {
			// The copy knows nothing of the next start, nor of the attempts that are placed on it.
			node.Kill()
			c.check(node.KillTasks(c.ctx))
			regress = c.backUp(node)
			c.check(c.Start(c.ctx))
			c.expectSuccess(c.submit(command("true")))
		}
		before, gate := len(c.runs()), filepath.Join(t.TempDir(), "gate")
		id := c.submit(c.array(2, testtask.Task{For: testtask.Endless, Until: gate}))
		c.await("the tasks run", func() bool { return len(c.runs()) == before+2 })
		node.Kill()
		c.check(node.KillTasks(c.ctx))
		regress()
		c.check(os.WriteFile(gate, nil, 0o600))
		c.check(node.Start())
		c.expectSuccess(id)
		started := map[string]bool{}
		for _, run := range c.runs()[before:] {
			if started[run.Attempt] {
				t.Errorf("%s started twice (old state: %t)", run.Attempt, stale)
			}
			started[run.Attempt] = true
		}
		if len(started) != 4 {
			t.Errorf("each task should have had a second attempt (old state: %t): %v", stale, started)
		}
	}
}
