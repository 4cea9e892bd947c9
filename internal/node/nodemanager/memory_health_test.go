package nodemanager_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/node/nodemanager"
)

func TestAHostThatIsShortOfMemorySaysSoAndItsTasksRunOn(t *testing.T) {
	t.Parallel()
	proc := t.TempDir()
	setAvailable := func(kibibytes int) {
		check(t, os.WriteFile(filepath.Join(proc, "next"), fmt.Appendf(nil, "MemTotal: 67108864 kB\nMemAvailable: %d kB\n", kibibytes), 0o600))
		check(t, os.Rename(filepath.Join(proc, "next"), filepath.Join(proc, "meminfo")))
	}
	setAvailable(60 << 20)
	_, s := connected(t, func(cfg *nodemanager.Config) { cfg.ProcDir = proc })
	g := newGate(t)
	id := s.start(shell("%s", g.wait()))
	s.sync()
	s.awaitProblem("")
	setAvailable(1000)
	s.awaitProblem("short of memory")
	g.open(t)
	s.end(id, api.Attempt_SUCCEEDED)
}
