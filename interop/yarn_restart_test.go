//go:build interop

package interop

import "testing"

// The counters show that no task ran twice, and that no fetch failed of the output stored before the restart.
func TestYARNNodeManagersRestarted(t *testing.T) {
	c := startYARN(t, yarnOptions{})
	run := c.newCount()
	run.gate = gate(t.TempDir())
	r := c.launch(c.mapReduce(run))
	c.await(run.gate, r)
	for _, node := range c.Nodes {
		check(t, node.Restart())
	}
	check(t, c.WaitReady(t.Context()))
	run.gate.open(t)
	job := c.finish(mapReduce, r, run.output)
	checkCounters(t, r)
	if masters := c.attempts(t.Context(), job.Id, "master"); len(masters) != 1 {
		t.Errorf("the master's attempts: %v", masters)
	}
}
