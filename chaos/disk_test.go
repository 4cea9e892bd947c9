package chaos

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
)

func storePath(m *rig.Member) string { return filepath.Join(m.Dir, "raft", "raft.db") }

func (c *cluster) storeSize(m *rig.Member) int64 {
	info, err := os.Stat(storePath(m))
	c.check(err)
	return info.Size()
}

// flip changes one bit of a text wherever a file holds it.
func (c *cluster) flip(path, text string) {
	c.t.Helper()
	data, err := os.ReadFile(path)
	if c.check(err); !bytes.Contains(data, []byte(text)) {
		c.t.Fatalf("%s does not hold %q", path, text)
	}
	flipped := []byte(text)
	flipped[0] ^= 1
	c.check(os.WriteFile(path, bytes.ReplaceAll(data, []byte(text), flipped), 0o600))
}

// rebuild demands that a member refuses to start and names the damage, and then follows its advice.
func (c *cluster) rebuild(m *rig.Member, damaged string) {
	c.t.Helper()
	c.check(m.Start())
	if how := c.expectEnd(m); !strings.Contains(how, "exit status 1") || !strings.Contains(how, damaged+" is damaged") || !strings.Contains(how, "move "+m.Dir+" aside") {
		c.t.Fatalf("the damage to %s and its remedy should be named: %s", damaged, how)
	}
	c.check(os.Rename(m.Dir, filepath.Join(c.t.TempDir(), "damaged")))
	c.check(c.Start(c.ctx))
}

func TestADamagedFileIsNamedAndItsMemberRebuilt(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 1})
	const marker = "a name to look for"
	for _, damage := range []func(*rig.Member) string{
		func(m *rig.Member) string {
			c.check(os.Truncate(storePath(m), 9000))
			return storePath(m)
		},
		func(m *rig.Member) string {
			c.flip(storePath(m), marker)
			return storePath(m)
		},
		func(m *rig.Member) string {
			states, _ := filepath.Glob(filepath.Join(m.Dir, "raft", "snapshots", "*", "state.bin"))
			c.flip(states[0], marker)
			return filepath.Dir(states[0])
		},
	} {
		c.fill(20)
		c.submit(heldJob(marker))
		victim, _ := c.leader()
		c.check(victim.Direct().TakeSnapshot(c.ctx))
		victim.Kill()
		c.rebuild(victim, damage(victim))
		c.expectWhole()
	}
	node := c.Nodes[0]
	c.expectSuccess(c.submit(command("true")))
	node.Kill()
	state := filepath.Join(node.Dir, "node.db")
	c.check(os.Truncate(state, 0))
	c.check(node.KillTasks(c.ctx))
	c.rebuild(node, state)
	c.expectSuccess(c.submit(command("true")))
}

func TestAFullDiskIsNamedAndWorkedAround(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 2, ElectionTimeout: size(steadyElections/2, steadyElections)})
	finish := c.startTasks(2)
	namesDisk := func(m *rig.Member, problem string) bool {
		return strings.Contains(problem, m.Dir) && strings.Contains(problem, "no space left")
	}
	sick, _ := c.leader()
	c.setDisk(sick, rig.Disk{Full: true})
	c.expectSuccess(c.submit(command("true")))
	c.await("status names the server's disk", func() bool {
		return slices.ContainsFunc(c.status().GetServers(), func(s *api.Server) bool { return s.GetName() == sick.Name && namesDisk(sick, s.GetProblem()) })
	})
	healthy, _ := c.leader()
	for start := time.Now(); time.Since(start) < size(time.Second, 15*time.Second); {
		c.fill(1)
		if leader, _ := c.leader(); leader == sick || *full && leader != healthy {
			t.Fatalf("%s took over from %s, while the disk of %s is full", leader.Name, healthy.Name, sick.Name)
		}
	}
	c.setDisk(sick, rig.Disk{})
	c.expectWhole()

	node := c.Nodes[0]
	c.setDisk(node, rig.Disk{Full: true})
	c.await("status names the node's disk", func() bool {
		n := c.node(node.Name)
		return n.GetState() == "unhealthy" && namesDisk(node, n.GetReason())
	})
	id := c.submit(c.array(8, testtask.Task{}))
	c.expectEachRanOnce(id, 8)
	if slices.ContainsFunc(c.attempts(id), func(a *api.Attempt) bool { return a.GetNode() == node.Name }) {
		t.Errorf("%s got tasks while its disk was full", node.Name)
	}
	c.setDisk(node, rig.Disk{})
	back := command("true")
	back.Constraints = []*api.Constraint{{Label: "name", Values: []string{node.Name}}}
	c.expectSuccess(c.submit(back))
	finish()
}

func TestAnotherServerTakesOverFromAHungDisk(t *testing.T) {
	c := startCluster(t, rig.Config{})
	for range size(1, 5) {
		hung, _ := c.leader()
		before := c.setDisk(hung, rig.Disk{Hung: true})
		start := time.Now()
		c.fill(1)
		// The bound is for a machine with nothing else to do.
		if took := time.Since(start); *full && took > 10*time.Second {
			t.Errorf("the submission took %v", took)
		}
		if leader, _ := c.leader(); leader == hung || c.setDisk(hung, rig.Disk{}).DiskHits == before.DiskHits {
			t.Fatalf("%s should have been stuck in a write, and %s leads", hung.Name, leader.Name)
		}
		c.expectWhole()
	}
}

func TestAStallOfTheDiskCausesNoElection(t *testing.T) {
	// The stalls are as long as the election timeout, as 200 ms is by default.
	c := startCluster(t, rig.Config{ElectionTimeout: steadyElections})
	leader, term := c.leader()
	stalls := size(2, 10)
	c.setDisk(leader, rig.Disk{Delay: steadyElections})
	c.fill(stalls)
	if hits := c.setDisk(leader, rig.Disk{}).DiskHits; hits < int64(stalls) {
		t.Errorf("only %d writes stalled", hits)
	}
	if _, now := c.leader(); now != term {
		t.Errorf("the term went from %d to %d", term, now)
	}
}
