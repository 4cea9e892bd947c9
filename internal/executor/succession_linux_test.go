package executor_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

// withSuccessor runs a test on a supervisor that has followed another, for want of another way of enforcing limits.
// Each of the two has an attempt, which is named for it and has a process that has left its family.
func withSuccessor(t *testing.T, test func(t *testing.T, s *supervised, ids map[string]string)) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		if s.Enforcement == "watch" {
			t.Skip("it is the successor's way")
		}
		ids := map[string]string{}
		for _, name := range []string{"earlier", "later"} {
			ids[name] = s.start(escape(name+".escaped")+"; echo $PPID >"+name+"; "+waitFor(name+".go")+"; echo last words; exit 7", grace(0))
			s.pid(name + ".escaped")
			s.reattach()
		}
		if s.pid("earlier") == s.pid("later") || s.Enforcement != "watch" || len(s.Attempts) != 2 {
			t.Fatalf("supervisors %d and %d give %+v", s.pid("earlier"), s.pid("later"), s.Inventory)
		}
		test(t, s, ids)
	})
}

func (s *supervised) reattach() {
	s.Close()
	var err error
	s.Client, err = executor.Attach(s.t.Context(), s.dir, "watch")
	check(s.t, err)
	s.t.Cleanup(s.Close)
}

func TestASuccessorAnswersForTheEarlierSupervisorUntilThatExits(t *testing.T) {
	withSuccessor(t, func(t *testing.T, s *supervised, ids map[string]string) {
		s.AwaitOutput(ids["earlier"], api.LogStream_STDOUT, -1)
		if event, err := s.Next(); err != nil || event.ID != ids["earlier"] || event.Exit != nil {
			t.Fatalf("got %+v, %v", event, err)
		}
		s.Stop(ids["earlier"], 0)
		s.exit(ids["earlier"], api.Attempt_KILLED)
		eventually(t, "the lock passes on", func() bool {
			pid, _ := executor.SupervisorPID(s.dir)
			return pid == s.pid("later") && !alive(s.pid("earlier"))
		})
		if s.reattach(); len(s.Attempts) != 2 {
			t.Errorf("it knows %+v", s.Attempts)
		}
		s.release("later.go")
		s.exit(ids["later"], api.Attempt_EXIT_CODE)
	})
}

func TestADeadPredecessorTakesOnlyItsOwnAttemptsAlong(t *testing.T) {
	withSuccessor(t, func(t *testing.T, s *supervised, ids map[string]string) {
		check(t, syscall.Kill(s.pid("earlier"), syscall.SIGKILL))
		if exit := s.exit(ids["earlier"], api.Attempt_NODE_FAULT); !exit.Lost || alive(s.pid("earlier.escaped")) || !alive(s.pid("later.escaped")) {
			t.Errorf("at %+v, its process lives: %v; the other attempt's: %v", exit, alive(s.pid("earlier.escaped")), alive(s.pid("later.escaped")))
		}
		s.release("later.go")
		s.exit(ids["later"], api.Attempt_EXIT_CODE)
	})
}

func TestADeadSuccessorTakesOnlyItsOwnAttemptsAlong(t *testing.T) {
	withSuccessor(t, func(t *testing.T, s *supervised, ids map[string]string) {
		check(t, syscall.Kill(s.pid("later"), syscall.SIGKILL))
		eventually(t, "it is dead", func() bool { return !alive(s.pid("later")) })
		if s.reattach(); len(s.Attempts) != 1 || alive(s.pid("later.escaped")) || !alive(s.pid("earlier.escaped")) {
			t.Errorf("with %+v, its process lives: %v; the other attempt's: %v", s.Attempts, alive(s.pid("later.escaped")), alive(s.pid("earlier.escaped")))
		}
		s.release("earlier.go")
		if exit := s.exit(ids["earlier"], api.Attempt_EXIT_CODE); string(exit.Logs[0].Tail) != "last words\n" {
			t.Errorf("it ended with %+v", exit)
		}
		roots := contents(filepath.Join(s.dir, "supervisor", "cgroups"))
		check(t, executor.KillAll(t.Context(), s.dir))
		for root := range strings.FieldsSeq(roots) {
			if _, err := os.Stat(root); err == nil {
				t.Errorf("%s is left", root)
			}
		}
	})
}
