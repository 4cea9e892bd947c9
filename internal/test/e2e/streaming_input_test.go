package e2e

import (
	"os"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestWhatChangesAfterAJobIsPlannedFailsItByName(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, NodeFlags: []string{"--cpus", "1"}})
	id := r.count(r.gate("mapping", "open"), "", "mapreduce.map.maxattempts=1")
	r.until("the first map runs", func() bool { return len(r.words("mapping")) > 0 })
	r.check(os.Truncate(r.path("in/3"), 9))
	r.write("open", "")
	if failure := r.wait(id, api.Job_FAILED).Failure; !strings.Contains(failure.Diagnostics, "changed") || !strings.Contains(failure.StderrTail, r.path("in/3")) {
		t.Errorf("the failure is %v", failure)
	}
	if _, err := os.Stat(r.path("out")); err == nil {
		t.Error("the output folder is left")
	}
}
