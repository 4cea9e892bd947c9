package executor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

func TestMemoryInAMemfdCounts(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		s.exit(s.start(`exec "$SELF" memfd 200`, memory(100<<20)), api.Attempt_OUT_OF_MEMORY)
	})
}

func TestProcessLimit(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		limited := func(spec *executor.Process) { spec.Processes, spec.Grace = 40, 0 }
		// The outer shell takes no notice of a refusal.
		exit := s.exit(s.start("sh -c 'for i in $(seq 80); do sleep 600 & done; wait'; true", limited), api.Attempt_SIGNAL)
		if !strings.Contains(exit.Diagnostics, "limit of 40 processes") || exit.ExitCode == 0 {
			t.Errorf("it ended with %+v", exit)
		}
		s.exit(s.start("for i in $(seq 30); do sleep 0.3 & done; wait; for i in $(seq 80); do /bin/true; done", limited), api.Attempt_SUCCEEDED)
	})
}

func TestAKillOfTheMachinesFailsTheAttempt(t *testing.T) {
	inEachMode(t, func(t *testing.T, s *supervised) {
		// A limit above the attempt's group stands for the machine's.
		limited := false
		for root := range strings.FieldsSeq(contents(filepath.Join(s.dir, "supervisor", "cgroups"))) {
			for _, file := range []string{"memory.limit_in_bytes", "memory.max"} {
				if contents(filepath.Join(root, file)) != "" {
					check(t, os.WriteFile(filepath.Join(root, file), []byte("64M"), 0))
					_, _ = os.WriteFile(root+"/memory.swappiness", []byte("0"), 0), os.WriteFile(root+"/memory.swap.max", []byte("0"), 0)
					limited = true
				}
			}
		}
		if !limited {
			t.Skip("there is no cgroup to set a limit on")
		}
		for _, limit := range []int64{0, 1 << 30} {
			if exit := s.exit(s.start(`"$SELF" hold 200 never; true`, memory(limit)), api.Attempt_OUT_OF_MEMORY); !strings.Contains(exit.Diagnostics, "machine ran short") {
				t.Errorf("it ended with %+v", exit)
			}
			s.exit(s.start("true"), api.Attempt_SUCCEEDED)
		}
	})
}

// If a child were left out, the kernel would kill other tasks' small processes before it.
func TestEveryProcessOfATaskWithNoMemoryIsOfferedToTheKernel(t *testing.T) {
	t.Parallel()
	s := newSupervised(t, "watch")
	for i := range 8 {
		s.start(fmt.Sprintf("sleep 600 & echo $! >child%d; wait", i))
		score := fmt.Sprintf("/proc/%d/oom_score_adj", s.pid(fmt.Sprint("child", i)))
		eventually(t, "the child's score is raised", func() bool { return contents(score) == "500\n" })
	}
}

func TestRunLocalLetsHelpersFinishAndNamesDaemons(t *testing.T) {
	t.Parallel()
	var stdout strings.Builder
	task := executor.Task{Process: executor.Process{Argv: []string{"sh", "-c", `(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; sleep 0.1; echo late) &`}, Grace: time.Hour}}
	if exit := executor.RunLocal(t.Context(), task, &stdout, &stdout); stdout.String() != "late\n" || exit.Diagnostics != "" {
		t.Errorf("it ended with %+v, and wrote %q", exit, &stdout)
	}
	task = executor.Task{Process: executor.Process{Argv: []string{"sh", "-c", `sleep 600 & until grep -q sleep /proc/$!/comm; do :; done`}, Grace: 50 * time.Millisecond}}
	if exit := executor.RunLocal(t.Context(), task, &stdout, &stdout); exit.Outcome != api.Attempt_SUCCEEDED || !strings.Contains(exit.Diagnostics, `"sleep"`) {
		t.Errorf("it ended with %+v", exit)
	}
}

func TestRunLocalGivesAShortTMPDIRAndThreadVariables(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("long", 20))
	check(t, os.Mkdir(long, 0o700))
	t.Setenv("TMPDIR", long)
	var stdout strings.Builder
	executor.RunLocal(t.Context(), executor.Task{Process: executor.Process{Argv: []string{"sh", "-c", `[ ${#TMPDIR} -le 40 ] && touch $TMPDIR/file && echo $OMP_NUM_THREADS`}, CPUs: 2}}, &stdout, &stdout)
	if stdout.String() != "2\n" {
		t.Errorf("it wrote %q", &stdout)
	}
}
