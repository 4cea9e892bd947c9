package executor_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/passwd"
)

// asAccount runs attempts under an ID that nothing else on the machine uses, in a folder that all may write.
func (s *supervised) asAccount(id uint32) func(*executor.Process) {
	if _, err := exec.LookPath("bash"); os.Geteuid() != 0 || err != nil {
		s.t.Skip("it needs root, and bash")
	}
	check(s.t, os.Chmod(filepath.Dir(s.dir), 0o755))
	check(s.t, os.Chmod(s.dir, 0o777))
	id += 2_100_000_000 + uint32(os.Getpid())*8
	return func(spec *executor.Process) { spec.Account = &syscall.Credential{Uid: id, Gid: id} }
}

func TestAnAccountThatIsOutOfProcessesIsNoFaultOfTheNodes(t *testing.T) {
	t.Parallel()
	s := newSupervised(t, "watch")
	etl, analyst := s.asAccount(1), s.asAccount(2)
	s.start("sleep 600 & sleep 600 & echo $$ >busy; wait", etl)
	s.pid("busy")
	pid, err := executor.SupervisorPID(s.dir)
	check(t, err)
	check(t, unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 2, Max: 2}, nil))
	if exit := s.exit(s.start("true", etl), api.Attempt_START_FAILED); !strings.Contains(exit.Diagnostics, "ulimit -u") {
		t.Errorf("it ended with %+v", exit)
	}
	s.exit(s.start("true", analyst), api.Attempt_SUCCEEDED)
}

func TestAProcessWithAnotherUsersMarkIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	s := newSupervised(t, "watch")
	id := s.start("bash -c 'ulimit -x' >mark; "+waitFor("marked"), s.asAccount(3))
	s.start(fmt.Sprintf(`%s; (setsid bash -c 'ulimit -S -x $(cat mark); sleep 0.1; echo $$ >marked; exec sleep 600' &); sleep 600`, waitFor("mark")), s.asAccount(4))
	if exit := s.exit(id, api.Attempt_SUCCEEDED); exit.Diagnostics != "" {
		t.Errorf("it ended with %+v", exit)
	}
}

// The kernel kills a task when the thread that started it ends, and the thread of an attempt with a name ends with it.
func TestAttemptsWithNamesEndNoOthers(t *testing.T) {
	t.Parallel()
	s := newSupervised(t, "watch")
	etl, analyst := s.asAccount(5), s.asAccount(6)
	if s.Naming != passwd.Private {
		t.Skip("it needs the right to mount")
	}
	named := func(spec *executor.Process) {
		spec.Name = &passwd.Entry{Name: "jt-analyst", ID: spec.Account.Uid, Home: "/"}
	}
	var others []int
	for i := range 10 {
		s.start(fmt.Sprintf("echo $$ >pid%d; exec sleep 600", i), etl)
		others = append(others, s.pid(fmt.Sprint("pid", i)))
		for range 3 {
			s.exit(s.start("true", analyst, named), api.Attempt_SUCCEEDED)
		}
	}
	for _, pid := range others {
		if !alive(pid) {
			t.Errorf("process %d of another attempt has been killed", pid)
		}
	}
}
