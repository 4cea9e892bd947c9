//go:build upgrade

package e2e

import (
	"compress/gzip"
	"os"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestStreamingJobsCrossFromTheReleaseAndBack(t *testing.T) {
	released, next := clustertest.Released(t), clustertest.Binary(t)
	r := start(t, devcluster.Config{Binary: released, Servers: 1, Nodes: 1, NodeFlags: []string{"--cpus", "1"}})
	roll := func(member *devcluster.Member, binary string) {
		r.check(member.Stop(r.ctx))
		member.Binary = binary
		r.check(r.Start(r.ctx))
	}
	roll(r.Servers[0], next)
	// cross has one build plan a job and run its first map, and the other do the rest.
	cross := func(planner, mapper string) string {
		for _, name := range []string{"out", "open", "mapping"} {
			r.check(os.RemoveAll(r.path(name)))
		}
		roll(r.Nodes[0], planner)
		id := r.count(r.gate("mapping", "open"), "")
		r.until("the first map runs", func() bool { return len(r.words("mapping")) > 0 })
		roll(r.Nodes[0], mapper)
		r.write("open", "")
		return id
	}
	r.wantCounted(r.wait(cross(released, next), api.Job_SUCCEEDED))
	r.wantCounted(r.wait(cross(next, released), api.Job_SUCCEEDED))

	// The release would take this file for text, so neither order may succeed.
	var packed strings.Builder
	r.check(gzip.NewWriter(&packed).Close())
	r.write("in/packed", packed.String())
	for _, builds := range [][2]string{{released, next}, {next, released}} {
		if job := r.wait(cross(builds[0], builds[1]), api.Job_FAILED); !strings.Contains(job.Diagnostics, "upgrade") {
			t.Errorf("the job failed with: %s", job.Diagnostics)
		}
	}

	r.command(5, "version 2", "streaming", "-D", "fs.permissions.umask-mode=077", "-input", "in", "-output", "other")
	r.command(5, "version 2", "streaming", "-D", "mapred.max.split.size=100", "-input", "in", "-output", "other")
}
