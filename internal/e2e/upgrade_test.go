//go:build upgrade

package e2e

import (
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/devcluster"
	"example.com/jobtracker/internal/devcluster/clustertest"
)

func TestARollingUpgradeCanGoBackToTheReleaseUntilItIsFinalized(t *testing.T) {
	present, next := clustertest.Released(t), clustertest.Binary(t)
	r := start(t, devcluster.Config{Binary: present, Servers: 3, Nodes: 1, ServerFlags: steady, NodeFlags: []string{"--cpus", "4"}})
	roll := func(binary string, members ...*devcluster.Member) {
		t.Helper()
		for _, member := range members {
			r.check(member.Stop(r.ctx))
			member.Binary = binary
			r.check(r.Start(r.ctx))
		}
	}
	work := func() { r.wait(r.submit(r.shell("true")), api.Job_SUCCEEDED) }
	long := r.startLongJob()
	s1, s2, s3 := r.Servers[0], r.Servers[1], r.Servers[2]

	roll(next, s1)
	r.command(0, "", "cluster", "transfer", s1.Name)
	work()
	r.command(1, "s2 understands only version 1", "cluster", "upgrade", "--finalize")
	r.command(1, "deleting jobs needs cluster version 2", "job", "delete", "999")
	r.command(1, "versions are mixed: .*dev on s1", "doctor")

	// The old build reads the entries and the snapshots that the new one has written.
	roll(next, s2, s3, r.Nodes[0])
	work()
	r.command(0, "", "cluster", "snapshot")
	work()
	r.command(0, "at version 1; --finalize raises it to 2", "cluster", "upgrade")
	roll(present, r.Members()...)
	work()

	roll(next, r.Members()...)
	r.check(s3.Stop(r.ctx))
	r.command(1, "s3 does not answer", "cluster", "upgrade", "--finalize")
	r.check(r.Start(r.ctx))
	r.command(0, "at version 2", "cluster", "upgrade", "--finalize")
	r.command(1, "does not exist", "job", "delete", "999")

	// An old build meets the new version first in the log, and then in a snapshot.
	for range 2 {
		r.check(s3.Stop(r.ctx))
		s3.Binary = present
		r.refuses(s3, "run the newer jobtracker here too")
		roll(next, s3)
		work()
		r.command(0, "", "cluster", "snapshot")
	}
	r.write("finish", "")
	r.wait(long, api.Job_SUCCEEDED)
	if attempts := r.words("attempts"); len(attempts) != 1 {
		t.Errorf("the task that ran throughout was started as %q", attempts)
	}
}
