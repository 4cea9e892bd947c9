package executor_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

// supervised is a supervisor with one attempt at a time.
type supervised struct {
	*executor.Client
	t     *testing.T
	dir   string
	count int
}

// inEachMode runs a test under every way of enforcing limits that this machine and user allow.
func inEachMode(t *testing.T, test func(*testing.T, *supervised)) {
	t.Parallel()
	for _, mode := range []string{"cgroup2", "cgroup1", "watch"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			test(t, newSupervised(t, mode))
		})
	}
}

func newSupervised(t *testing.T, mode string) *supervised {
	dir := t.TempDir()
	client, err := executor.Attach(t.Context(), dir, mode)
	if err != nil && strings.Contains(err.Error(), "cannot enforce limits by cgroup") {
		t.Skip(err)
	}
	check(t, err)
	watchdog := time.AfterFunc(limit, func() { _ = executor.KillAll(context.Background(), dir) })
	t.Cleanup(func() {
		watchdog.Stop()
		check(t, executor.KillAll(context.Background(), dir))
		client.Close()
	})
	if client.Enforcement != mode {
		t.Fatalf("limits are enforced by %s", client.Enforcement)
	}
	return &supervised{Client: client, t: t, dir: dir}
}

func (s *supervised) start(script string, changes ...func(*executor.Process)) string {
	s.count++
	spec := executor.Process{ID: fmt.Sprint("attempt", s.count), Path: "/bin/sh", Argv: []string{"sh", "-c", script}, Dir: s.dir,
		Env: append(os.Environ(), "SELF="+self(s.t)), CPUs: 1, Grace: time.Hour, LogDir: filepath.Join(s.dir, "logs", fmt.Sprint(s.count)), LogBytes: 1 << 20}
	for _, change := range changes {
		change(&spec)
	}
	s.Start(spec)
	return spec.ID
}

func (s *supervised) exit(id string, want api.Attempt_Outcome) executor.Exit {
	s.t.Helper()
	event, err := s.Next()
	check(s.t, err)
	if event.ID != id || event.Exit == nil || event.Exit.Outcome != want {
		s.t.Fatalf("%s ended with %+v, want %s to end with %v", event.ID, event.Exit, id, want)
	}
	return *event.Exit
}

func (s *supervised) pid(file string) int { return pidIn(s.t, filepath.Join(s.dir, file)) }

func (s *supervised) release(file string) {
	check(s.t, os.WriteFile(filepath.Join(s.dir, file), []byte("\n"), 0o600))
}

func memory(bytes int64) func(*executor.Process) {
	return func(spec *executor.Process) { spec.MemoryBytes = bytes }
}

func grace(d time.Duration) func(*executor.Process) {
	return func(spec *executor.Process) { spec.Grace = d }
}

func TestStragglersGoWithTheirOwnAttemptOnly(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		neighbour := s.start(escape("neighbour") + "; sleep 600")
		id := s.start(escape("escaped")+"; "+waitFor("go"), grace(50*time.Millisecond))
		others, escaped := s.pid("neighbour"), s.pid("escaped")
		s.release("go")
		if s.exit(id, api.Attempt_SUCCEEDED); alive(escaped) || !alive(others) {
			t.Fatalf("its own straggler lives: %v; the other attempt's: %v", alive(escaped), alive(others))
		}
		s.Stop(neighbour, 0)
		if s.exit(neighbour, api.Attempt_KILLED); alive(others) {
			t.Error("a descendant outlived the kill")
		}
	})
}

func TestProcessThatShedsItsMarkIsKilled(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		id := s.start(`(setsid "$SELF" shed-mark escaped &); `+waitFor("escaped"), grace(0))
		if s.exit(id, api.Attempt_SUCCEEDED); alive(s.pid("escaped")) {
			t.Error("it outlived its attempt")
		}
	})
}

func TestKillOutrunsForking(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		// Each generation leaves its session, starts the next and exits. It stops by itself after 3,000.
		check(t, os.WriteFile(filepath.Join(s.dir, "hop"), []byte(`trap '' TERM; echo $$ >> hops; [ $1 -lt 3000 ] && setsid sh hop $(($1 + 1)) &`), 0o600))
		id := s.start("sh hop 0; sleep 600")
		hops := func() []string { return strings.Fields(contents(filepath.Join(s.dir, "hops"))) }
		eventually(t, "it has hopped a while", func() bool { return len(hops()) > 20 })
		s.Stop(id, 20*time.Millisecond)
		s.exit(id, api.Attempt_KILLED)
		atExit := len(hops())
		if s.exit(s.start("sleep 0.2"), api.Attempt_SUCCEEDED); len(hops()) != atExit || atExit > 3000 {
			t.Errorf("%d hops at the exit, and %d later", atExit, len(hops()))
		}
	})
}

func TestGraceLetsEveryProcessTidyUp(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		id := s.start(`sh -c 'trap "sleep 0.1; echo tidy > done; exit" TERM; echo $$ > child; kill -STOP $$; sleep 600' & wait`)
		child := s.pid("child")
		eventually(t, "the child has stopped itself", func() bool { return strings.Contains(contents(fmt.Sprintf("/proc/%d/stat", child)), ") T ") })
		s.Stop(id, time.Hour)
		if s.exit(id, api.Attempt_KILLED); contents(filepath.Join(s.dir, "done")) != "tidy\n" {
			t.Error("the child had no time to tidy up")
		}
	})
}

func TestStopAfterTheMainExitKeepsTheOutcome(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		id := s.start(escape("escaped") + "; " + waitFor("escaped") + "; echo $$ > main; exit 5")
		main := s.pid("main")
		eventually(t, "the main process exits", func() bool { return !alive(main) })
		s.Stop(id, 0)
		if exit := s.exit(id, api.Attempt_EXIT_CODE); exit.ExitCode != 5 {
			t.Errorf("it ended with %+v", exit)
		}
	})
}

func TestTimeLimitHoldsWithNoClient(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		id := s.start("trap '' TERM; sleep 600", grace(50*time.Millisecond), func(spec *executor.Process) { spec.Timeout = 200 * time.Millisecond })
		s.Close()
		eventually(t, "the supervisor exits", func() bool {
			pid, err := executor.SupervisorPID(s.dir)
			return err == nil && pid == 0
		})
		next, err := executor.Attach(t.Context(), s.dir, s.Enforcement)
		check(t, err)
		defer next.Close()
		if got := next.Attempts; len(got) != 1 || got[0].ID != id || got[0].Exit.Outcome != api.Attempt_TIME_LIMIT || got[0].Exit.Run < 200*time.Millisecond {
			t.Errorf("the next supervisor knows %+v", got)
		}
	})
}

func TestMemoryLimit(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		// Neither process is over the limit by itself, and the shell would go on and exit with 0.
		exit := s.exit(s.start(`"$SELF" hold 60 never & "$SELF" hold 60 never; wait`, memory(100<<20)), api.Attempt_OUT_OF_MEMORY)
		if !strings.Contains(exit.Diagnostics, "100 MiB") {
			t.Errorf("it ended with %+v", exit)
		}
		s.exit(s.start(`"$SELF" hold 2 never`, memory(1)), api.Attempt_OUT_OF_MEMORY)
		s.exit(s.start("kill -KILL $$", memory(100<<20)), api.Attempt_SIGNAL)
	})
}

func TestUsageIsRecorded(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		// The work is done by an orphan, for which the main process never waits.
		exit := s.exit(s.start(`("$SELF" hold 80 spun &); `+waitFor("spun"), memory(1<<30), grace(0)), api.Attempt_SUCCEEDED)
		if exit.PeakMemoryBytes < 80<<20 || exit.PeakMemoryBytes > 400<<20 || exit.CPU < spin {
			t.Errorf("it ended with %+v", exit)
		}
	})
}

func TestCgroupsHoldTheCPUSettingsAndAreRemoved(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		s.start("echo $$ > main; sleep 600", memory(64<<20), func(spec *executor.Process) { spec.CPUs, spec.CapCPU = 0.5, true })
		main := s.pid("main")
		var dirs []string
		for root := range strings.FieldsSeq(contents(filepath.Join(s.dir, "supervisor", "cgroups"))) {
			dirs = append(dirs, root)
		}
		for file, want := range map[string]map[string]string{
			"cgroup2": {"cpu.weight": "50", "cpu.max": "50000 100000"},
			"cgroup1": {"cpu.shares": "512", "cpu.cfs_quota_us": "50000"},
		}[s.Enforcement] {
			eventually(t, file+" is "+want, func() bool { return contents(filepath.Join(dirs[0], "attempt1", file)) == want+"\n" })
		}
		for _, root := range dirs {
			if members := strings.Fields(contents(filepath.Join(root, "attempt1", "cgroup.procs"))); !strings.Contains(fmt.Sprint(members), fmt.Sprint(main)) {
				t.Errorf("%s holds %v, and not %d", root, members, main)
			}
		}
		check(t, executor.KillAll(t.Context(), s.dir))
		for _, root := range dirs {
			if _, err := os.Stat(root); err == nil {
				t.Errorf("%s is left", root)
			}
		}
		if alive(main) {
			t.Error("the attempt is left")
		}
	})
}

func TestTaskInheritsOnlyItsStreams(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		exit := s.exit(s.start("cat; ls /proc/$$/fd; grep -E '^Sig(Ign|Blk)' /proc/self/status; exit 1"), api.Attempt_EXIT_CODE)
		// Signals 32 and 33 are the C library's own. Its posix_spawn, which make uses, leaves them ignored, and each program sets them afresh.
		clean := regexp.MustCompile(`^0 1 2 SigBlk: 0{16} SigIgn: 0{7}[01][08]0{7}$`)
		if got := strings.Join(strings.Fields(string(exit.Logs[0].Tail)), " "); !clean.MatchString(got) {
			t.Errorf("the task has %s", got)
		}
	})
}

func TestTerminatedSupervisorStopsItsAttempts(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		id := s.start(escape("escaped")+"; sleep 600", grace(10*time.Millisecond))
		escaped := s.pid("escaped")
		pid, err := executor.SupervisorPID(s.dir)
		check(t, err)
		check(t, syscall.Kill(pid, syscall.SIGTERM))
		eventually(t, "the supervisor exits", func() bool { return !alive(pid) })
		if alive(escaped) {
			t.Error("a descendant is left")
		}
		next, err := executor.Attach(t.Context(), s.dir, s.Enforcement)
		check(t, err)
		defer next.Close()
		if got := next.Attempts; len(got) != 1 || got[0].ID != id || got[0].Exit.Outcome != api.Attempt_NODE_FAULT {
			t.Errorf("the next supervisor knows %+v", got)
		}
	})
}

func TestARunIsNeverCountedShorterThanItWas(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		id := s.start("", func(p *executor.Process) {
			p.Argv[2] = "date +%s%N >times; date +%s%N >>times"
		})
		exit := s.exit(id, api.Attempt_SUCCEEDED)
		times, err := os.ReadFile(filepath.Join(s.dir, "times"))
		check(t, err)
		var first, last time.Duration
		_, err = fmt.Sscan(string(times), &first, &last)
		check(t, err)
		if exit.Run < last-first {
			t.Errorf("it ran for at least %v, and %v is counted", last-first, exit.Run)
		}
	})
}
