//go:build upgrade

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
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

// replicasAgree waits until every server has the same state, to the byte.
func (r *rig) replicasAgree() {
	r.Helper()
	r.until("the servers are at one index", func() bool {
		byIndex := map[uint64]string{}
		for _, server := range r.Servers {
			config := r.ClientConfig()
			config.Servers, config.Pinned = []string{server.Address}, true
			pinned := must(client.New(config))(r)
			hash := must(pinned.HashState(r.ctx))(r)
			pinned.Close()
			if other, seen := byIndex[hash.Index]; seen && other != hash.Sha256 {
				r.Fatalf("at entry %d, the state of %s differs from another's", hash.Index, server.Name)
			}
			byIndex[hash.Index] = hash.Sha256
		}
		return len(byIndex) == 1
	})
}

func TestMembersAndClientsOfTheReleaseWorkBesideNewOnes(t *testing.T) {
	released, present := clustertest.Released(t), clustertest.Binary(t)
	admin := start(t, devcluster.Config{Servers: 3, Nodes: 2, Secure: true, ServerFlags: steady}, func(c *devcluster.Cluster) {
		c.Servers[0].Binary, c.Nodes[0].Binary = released, released
	})
	oldServer, newServer, oldNode := admin.Servers[0], admin.Servers[1], admin.Nodes[0]
	admin.command(0, "at version 1; s1 understands only version 1", "cluster", "upgrade")
	r := admin.as("etl")
	r.write("script", `echo "$WORD from $JOBTRACKER_NODE"`)
	r.write("in", "b\na\nb\n")

	for round, leader := range []*devcluster.Member{oldServer, newServer} {
		admin.command(0, "", "cluster", "transfer", leader.Name)
		key, keyed := fmt.Sprint("key", round), map[string]bool{}
		for i, program := range []string{released, present} {
			r.program = program
			for _, node := range r.Nodes {
				r.command(0, "hi from "+node.Name, "run", "--constraint", "name="+node.Name, "--env", "WORD=hi", "--file", "script", "--", "sh", "script")
			}
			r.command(3, "", "run", "--array", "1-4", "--", "sh", "-c", "echo oops >&2; exit 3")
			output := fmt.Sprint("out", round, i)
			r.command(0, "", "streaming", "-input", "in", "-output", output, "-mapper", "cat", "-reducer", "uniq -c", "-numReduceTasks", "2")
			if counts := slices.Sorted(slices.Values(append(r.words(output+"/part-00000"), r.words(output+"/part-00001")...))); !slices.Equal(counts, []string{"1", "2", "a", "b"}) {
				t.Errorf("the counts are %q", counts)
			}
			keyed[r.command(0, "", "submit", "--key", key, "--", "true")] = true
		}
		if len(keyed) != 1 {
			t.Errorf("one key made %v", keyed)
		}
		for _, server := range r.Servers {
			config := r.ClientConfig()
			config.Servers, config.Pinned, config.Token = []string{server.Address}, true, r.token
			pinned := must(client.New(config))(r)
			defer pinned.Close()
			strict := r.shell("true")
			strict.Submitter = &api.Submitter{Umask: new(uint32(0o077))}
			id := must(pinned.Submit(r.ctx, &api.SubmitJobRequest{Spec: strict}))(r).Job.Id
			if job := r.wait(id, api.Job_SUCCEEDED); job.Spec.GetSubmitter() != nil {
				t.Errorf("version 1 holds %v", job.Spec)
			}
			if _, err := pinned.Delete(r.ctx, &api.DeleteJobsRequest{Ids: []string{id}}); !errors.Is(err, client.ErrVersionMismatch) || !strings.Contains(err.Error(), "deleting jobs needs cluster version 2") {
				t.Errorf("through %s, with %s leading: %v", server.Name, leader.Name, err)
			}
		}
		admin.replicasAgree()
	}
	failed := strings.TrimSpace(r.command(0, "", "submit", "--", "false"))
	r.wait(failed, api.Job_FAILED)
	r.command(1, "moving a job that has ended needs cluster version 2", "job", "move", failed, "default")

	upgrade := func(member *devcluster.Member) {
		r.check(member.Stop(r.ctx))
		member.Binary = present
		r.check(r.Start(r.ctx))
	}
	upgrade(oldServer)
	admin.command(0, `(?s)1 node still on an older release.*: n1\n.*at version 2`, "cluster", "upgrade", "--finalize")
	r.command(0, "", "job", "move", failed, "default")
	waiting := strings.TrimSpace(r.command(0, "", "submit", "--constraint", "name=n1", "--", "true"))
	r.command(0, "n1 runs an older release, which does not understand accounts", "job", "why", waiting)
	upgrade(oldNode)
	r.wait(waiting, api.Job_SUCCEEDED)
	r.program = released
	r.command(0, "hi from", "run", "--env", "WORD=hi", "--file", "script", "--", "sh", "script")
	admin.replicasAgree()
}
