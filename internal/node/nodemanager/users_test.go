package nodemanager_test

import (
	"path/filepath"
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/node/nodemanager"
)

func TestTheNodeItselfRefusesUsersThatItWasNotGiven(t *testing.T) {
	t.Parallel()
	_, s := connected(t, func(c *nodemanager.Config) { c.Tasks.OnlyUsers = []string{"etl", "batch"} })
	if !slices.Equal(s.hello.Node.OnlyUsers, []string{"batch", "etl"}) {
		t.Errorf("it announces %q", s.hello.Node.OnlyUsers)
	}
	ran := filepath.Join(t.TempDir(), "ran")
	end := s.runAs("analyst", command("touch", ran), api.Attempt_NODE_FAULT)
	if wantText(t, end.Diagnostics, "takes only the jobs of batch, etl"); exists(ran) || end.RunMillis > 0 {
		t.Errorf("it ran, or may have: %v", end)
	}
	s.run(command("true"), api.Attempt_SUCCEEDED)
}
