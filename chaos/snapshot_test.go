package chaos

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/network"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/raftnode"
)

const shortTrail = 4

// isolate also breaks connections, so that nothing waits in the proxies for the end of the cut.
func (c *cluster) isolate(m *rig.Member) *network.Fault {
	return c.Network.Impose(network.Rule{Cut: true, Reset: 1, Matches: network.Between(rig.Names(m), rig.Names(c.Members()...))})
}

// leaveBehind makes the other servers forget the entries that one has missed.
func (c *cluster) leaveBehind(m *rig.Member) {
	c.t.Helper()
	c.fill(5 * shortTrail)
	for _, other := range rig.Without(c.Servers, m) {
		c.check(other.Direct().TakeSnapshot(c.ctx))
	}
}

func TestADeposedLeaderCatchesUpUnderLoadDespiteSlowRestores(t *testing.T) {
	// Under load, the others snapshot many times during one restore.
	c := startCluster(t, rig.Config{SnapshotEntries: 16, TrailingEntries: shortTrail, ElectionTimeout: steadyElections / 2})
	for range size(1, 5) {
		deposed, _ := c.leader()
		before := c.counts(deposed)
		fault := c.isolate(deposed)
		var writers sync.WaitGroup
		for range 50 {
			writers.Go(func() {
				ctx, cancel := context.WithTimeout(c.ctx, steadyElections)
				defer cancel()
				if _, err := deposed.Direct().Submit(ctx, &api.SubmitJobRequest{Spec: heldJob("never committed")}); err == nil {
					t.Error("a leader that is cut off acknowledged a job")
				}
			})
		}
		writers.Wait()
		if c.counts(deposed).Steps[raftnode.StepLog] == before.Steps[raftnode.StepLog] {
			t.Fatal("the leader holds no uncommitted entry")
		}
		c.leaveBehind(deposed)

		c.setDisk(deposed, rig.Disk{Step: raftnode.StepRestore, Delay: size(time.Second, 4*time.Second)})
		fault.Lift()
		for caughtUp := false; !caughtUp; {
			c.fill(1)
			leader, _ := c.leader()
			written := leader.About(c.ctx).GetAppliedIndex()
			c.fill(5)
			caughtUp = written > 0 && deposed.About(c.ctx).GetAppliedIndex() >= written
			if installs := c.counts(deposed).Steps[raftnode.StepRestore] - before.Steps[raftnode.StepRestore]; installs > 3 || caughtUp && installs == 0 {
				t.Fatalf("%s has installed %d snapshots (caught up: %t)", deposed.Name, installs, caughtUp)
			}
		}
		c.setDisk(deposed, rig.Disk{})
		c.makeLeader(deposed)
		c.expectWhole()
	}
}

func TestARestoreThatBreaksAtAnyStepLeavesReplicasEqual(t *testing.T) {
	c := startCluster(t, rig.Config{TrailingEntries: shortTrail})
	keyed := &api.SubmitJobRequest{Spec: heldJob("keyed"), Key: "the key"}
	first, err := c.client.Submit(c.ctx, keyed)
	c.check(err)
	c.acknowledged = append(c.acknowledged, first.GetJob().GetId())

	for range size(1, 3) {
		// A write to the log follows the snapshot, to discard the entries that it replaces.
		for _, step := range []string{raftnode.StepSnapshotWrite, raftnode.StepSnapshotClose, raftnode.StepLog, raftnode.StepRestore} {
			for _, disk := range []rig.Disk{{Step: step, Fatal: true}, {Step: step, Full: true}} {
				victim := c.follower()
				fault := c.isolate(victim)
				c.leaveBehind(victim)
				before := c.setDisk(victim, disk)
				fault.Lift()
				if disk.Fatal || step == raftnode.StepRestore {
					if how := c.expectEnd(victim); !strings.Contains(how, "at the step "+step) && !strings.Contains(how, "cannot restore") {
						t.Fatalf("with %+v: %s", disk, how)
					}
					_, _ = victim.SetDisk(rig.Disk{}) // It holds from the next start.
					c.check(victim.Start())
				} else {
					c.await("a write has failed at "+step, func() bool { return c.counts(victim).DiskHits > before.DiskHits })
					c.setDisk(victim, rig.Disk{})
				}
				c.makeLeader(victim)
				if again, err := c.client.Submit(c.ctx, keyed); err != nil || !again.GetDuplicate() {
					t.Fatalf("after %+v, a repeated submission got %v, %v", disk, again, err)
				}
				c.expectWhole()
			}
		}
	}
}
