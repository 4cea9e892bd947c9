// Package executor runs the processes of one attempt, and knows when the last of them has gone.
//
// A Task is made ready with Prepare, which gives a Spec. A node runs Specs under its supervisor, a process
// of the same binary that outlives the node manager (Attach, Supervise, KillAll). The local runner runs a
// Task inside its own process (RunLocal). Either way a stop is SIGTERM, a grace period and then SIGKILL, for
// every descendant; and when the main process exits, the rest are stopped too.
package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/launch"
	"example.com/jobtracker/internal/units"
)

// DefaultGrace is the time between SIGTERM and SIGKILL for a job that names none.
const DefaultGrace = 10 * time.Second

// stragglerGrace is the most that processes get after their main process has exited by itself.
const stragglerGrace = 2 * time.Second

// Spec is a process to start. It crosses between versions of the binary, so fields are only ever added.
type Spec struct {
	ID   string
	Path string // absolute
	Argv []string
	Env  []string
	Dir  string

	CPUs        float64 // its weight under contention
	CapCPU      bool    // and also the most it may use
	MemoryBytes int64   // 0 for no limit
	Timeout     time.Duration
	Grace       time.Duration

	// Account is who the process runs as; nil for the supervisor's own user.
	Account *syscall.Credential

	LogDir   string
	LogBytes int64 // for each stream
	// Note is the caller's own, and is handed back to whoever adopts the attempt.
	Note []byte
}

// Exit is how an attempt ended.
type Exit struct {
	Outcome api.Attempt_Outcome
	// ExitCode is as a shell gives it: 128 plus the number of a signal, 127 for a missing program, 126 for any
	// other that would not start.
	ExitCode    int
	Signal      int
	Diagnostics string

	Run, CPU        time.Duration
	PeakMemoryBytes int64

	// Logs is indexed by api.LogStream.
	Logs [2]LogSummary
}

// LogSummary describes one stream of an attempt that has ended.
type LogSummary struct {
	Written int64  // all that the attempt wrote
	Stored  int64  // what of it is on disk
	Tail    []byte // its last bytes, unless it succeeded
}

// NodeFault marks an error as the node's own, so that the task is not blamed for it.
type NodeFault struct{ error }

// Fault wraps err as a NodeFault.
func Fault(err error) error { return NodeFault{err} }

func (f NodeFault) Unwrap() error { return f.error }

// IsNodeFault reports whether err comes from the state of the node rather than from what the task asked for.
func IsNodeFault(err error) bool {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		switch errno {
		case syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.ESTALE,
			syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE:
			return true
		}
	}
	return errors.As(err, new(NodeFault))
}

// NotStarted is the Exit of an attempt that err kept from starting.
func NotStarted(err error) Exit {
	exit := Exit{Outcome: api.Attempt_START_FAILED, ExitCode: 126, Diagnostics: err.Error()}
	if IsNodeFault(err) {
		exit.Outcome = api.Attempt_NODE_FAULT
	} else if errors.Is(err, fs.ErrNotExist) {
		exit.ExitCode = 127
	}
	return exit
}

// verdict is why an attempt was stopped. The zero value says that it was not.
type verdict struct {
	outcome     api.Attempt_Outcome
	diagnostics string
}

var stoppedOnOrder = verdict{api.Attempt_KILLED, "stopped on order"}

func overTime(limit time.Duration) verdict {
	return verdict{api.Attempt_TIME_LIMIT, "ran past its time limit of " + units.Duration(limit) + "; raise it with --timeout"}
}

func overMemory(limit int64) verdict {
	return verdict{api.Attempt_OUT_OF_MEMORY, "needed more than its memory limit of " + units.Bytes(limit) + "; raise it with --memory"}
}

// judge gives the Exit of a main process that ended with status.
func judge(spec *Spec, status syscall.WaitStatus, stopped verdict) Exit {
	exit := Exit{Outcome: api.Attempt_SUCCEEDED, ExitCode: status.ExitStatus()}
	switch {
	case status.Signaled():
		signal := status.Signal()
		exit.Outcome, exit.Signal, exit.ExitCode = api.Attempt_SIGNAL, int(signal), 128+int(signal)
		exit.Diagnostics = fmt.Sprintf("ended by signal %d (%s)", int(signal), signal)
		if name := unix.SignalName(signal); name != "" {
			exit.Diagnostics = fmt.Sprintf("ended by %s (%s)", name, signal)
		}
	case exit.ExitCode != 0:
		exit.Outcome, exit.Diagnostics = api.Attempt_EXIT_CODE, fmt.Sprintf("exited with status %d", exit.ExitCode)
		if exit.ExitCode == 126 || exit.ExitCode == 127 {
			// The hint quotes the program's first line, so it is read with the task's rights, or not at all.
			_ = As(spec.Account, func() error {
				if hint := launch.Diagnose(spec.Path, spec.Dir); hint != "" {
					exit.Diagnostics += ": " + hint
				}
				return nil
			})
		}
	}
	if stopped != (verdict{}) {
		exit.Outcome, exit.Diagnostics = stopped.outcome, stopped.diagnostics
	}
	return exit
}

// retryWhileBusy repeats start while the program is open for writing. A program that was just copied is, for
// an instant, if another goroutine forked during the copy.
func retryWhileBusy(start func() error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		if err := start(); !errors.Is(err, syscall.ETXTBSY) || pause > 200*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}

func cpuTime(usage *syscall.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
