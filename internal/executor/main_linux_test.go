package executor_test

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/proc"
)

const (
	limit = 60 * time.Second
	// spin is the CPU time that "hold" uses.
	spin = 100 * time.Millisecond
)

var mebibyte [1 << 20]byte

// TestMain also plays the supervisor, and tasks that a shell cannot.
func TestMain(m *testing.M) {
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == executor.SupervisorArg:
		os.Exit(executor.Supervise(args[1:]))
	case len(args) == 2 && args[0] == "shed-mark":
		proc.MarkSelf(1000)
		signal.Ignore(syscall.SIGTERM)
		announceAndSleep(args[1])
	case len(args) == 3 && args[0] == "hold":
		mebibytes, _ := strconv.Atoi(args[1])
		held, _ := syscall.Mmap(-1, 0, mebibytes<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		for i := 0; i < len(held); i += os.Getpagesize() {
			held[i] = 1
		}
		for usage := new(syscall.Rusage); time.Duration(usage.Utime.Nano()+usage.Stime.Nano()) < spin; runtime.Gosched() {
			_ = syscall.Getrusage(syscall.RUSAGE_SELF, usage)
		}
		announceAndSleep(args[2])
	case len(args) == 2 && args[0] == "memfd":
		mebibytes, _ := strconv.Atoi(args[1])
		fd, _ := unix.MemfdCreate("held", 0)
		for range mebibytes {
			_, _ = unix.Write(fd, mebibyte[:])
		}
		time.Sleep(2 * limit)
	default:
		// Under the race detector every helper process would otherwise linger for a second.
		os.Setenv("GORACE", "atexit_sleep_ms=0")
		os.Exit(m.Run())
	}
}

func announceAndSleep(file string) {
	_ = os.WriteFile(file, fmt.Appendln(nil, os.Getpid()), 0o600)
	time.Sleep(2 * limit)
}

func self(t *testing.T) string {
	binary, err := os.Executable()
	check(t, err)
	return binary
}

// escape is a script that leaves a process with no parent, session or environment of the task's, which ignores TERM.
func escape(pidFile string) string {
	return `(setsid env -i sh -c 'trap "" TERM; echo $$ > ` + pidFile + `; exec sleep 600' &)`
}

// waitFor is a script that waits until file has contents. Its writer could be killed between making and filling it.
func waitFor(file string) string { return "until [ -s " + file + " ]; do sleep 0.01; done" }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(3 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func contents(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func pidIn(t *testing.T, path string) int {
	t.Helper()
	eventually(t, path+" is written", func() bool { return strings.HasSuffix(contents(path), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(contents(path)))
	check(t, err)
	return pid
}

func alive(pid int) bool {
	p, ok := proc.Lookup(pid)
	return ok && !p.Dead
}
