package nodemanager_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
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

func TestATaskThatTakesTheHostsMemoryLeavesItsNodeInService(t *testing.T) {
	t.Parallel()
	proc := t.TempDir()
	meminfo := filepath.Join(proc, "meminfo")
	check(t, os.WriteFile(meminfo, []byte("MemTotal: 32768 kB\nMemAvailable: 32768 kB\n"), 0o600))
	n, s := connected(t, func(cfg *nodemanager.Config) { cfg.ProcDir = proc })
	g := newGate(t)
	id := s.start(shell(`held=$(head -c 20000000 /dev/zero | tr '\0' x); echo >ready; %s`, g.wait()))
	eventually(t, "the task has its memory", func() bool { return exists(n.path("work", id, "ready")) })

	// As a pipe, the file lets the test count the checks.
	check(t, syscall.Mkfifo(meminfo+".next", 0o600))
	check(t, os.Rename(meminfo+".next", meminfo))
	const full = "MemTotal: 32768 kB\nMemAvailable: 100 kB\n"
	for range 5 {
		pipe, err := os.OpenFile(meminfo, os.O_WRONLY, 0)
		check(t, err)
		check(t, syscall.Mkfifo(meminfo+".next", 0o600))
		check(t, os.Rename(meminfo+".next", meminfo))
		_, err = pipe.WriteString(full)
		check(t, errors.Join(err, pipe.Close()))
	}
	pipe, err := os.OpenFile(meminfo, os.O_WRONLY, 0)
	check(t, err)
	check(t, os.WriteFile(meminfo+".next", []byte(full), 0o600))
	check(t, os.Rename(meminfo+".next", meminfo))
	check(t, pipe.Close())
	s.sync()
	s.wantNoProblemSoFar()

	g.open(t)
	s.end(id, api.Attempt_SUCCEEDED)
	s.awaitProblem("short of memory")
}
