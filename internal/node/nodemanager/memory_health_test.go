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

func TestWhatATaskLeavesInATmpfsIsNotBlamedOnOtherPrograms(t *testing.T) {
	t.Parallel()
	proc := t.TempDir()
	meminfo := filepath.Join(proc, "meminfo")
	const format = "MemTotal: 67108864 kB\nMemAvailable: %d kB\nShmem: %d kB\n"
	last := fmt.Sprintf(format, 60<<20, 0)
	check(t, os.WriteFile(meminfo, []byte(last), 0o600))
	// hold returns once the node has read these figures several times, from pipes that take the file's place.
	hold := func(availableKiB, sharedKiB int) {
		last = fmt.Sprintf(format, availableKiB, sharedKiB)
		for range 4 {
			check(t, syscall.Mkfifo(meminfo+".next", 0o600))
			check(t, os.Rename(meminfo+".next", meminfo))
			pipe, err := os.OpenFile(meminfo, os.O_WRONLY, 0)
			check(t, err)
			check(t, os.WriteFile(meminfo+".next", []byte(last), 0o600))
			check(t, os.Rename(meminfo+".next", meminfo))
			_, err = pipe.WriteString(last)
			check(t, errors.Join(err, pipe.Close()))
		}
	}
	_, s := connected(t, func(cfg *nodemanager.Config) { cfg.ProcDir = proc })
	g := newGate(t)
	id := s.start(shell("%s", g.wait()))
	s.sync()
	hold(100, 60<<20)
	g.open(t)
	s.end(id, api.Attempt_SUCCEEDED)
	hold(100, 60<<20)
	s.sync()
	s.wantNoProblemSoFar()

	// The files are deleted. With no task on the node, another program writes as much.
	hold(60<<20, 0)
	hold(100, 60<<20)
	s.awaitProblem("short of memory")
}
