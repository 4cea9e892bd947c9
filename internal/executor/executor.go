package executor

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/executor/shortpath"
)

// DefaultGrace is the time between SIGTERM and SIGKILL for a job that names none.
const DefaultGrace = 10 * time.Second

// daemonGrace is the most time between SIGTERM and SIGKILL for processes that have outstayed their main one.
const daemonGrace = 2 * time.Second

// Process is a process to start. It crosses between versions of the binary, so fields are only ever added,
// and each addition raises the revision of the protocol.
type Process struct {
	ID   string // its attempt's
	Path string // absolute
	Argv []string
	Env  []string
	Dir  string

	CPUs        float64 // its weight under contention
	CapCPU      bool    // and also the most it may use
	MemoryBytes int64   // 0 for no limit
	// Timeout is 0 for no limit. Grace is the time between SIGTERM and SIGKILL.
	Timeout, Grace time.Duration
	// Processes bounds its processes and threads; 0 for no limit. They also count towards User's share of the machine's.
	Processes int64
	User      string

	// Account is who the process runs as; nil for the supervisor's own user.
	Account *syscall.Credential
	// Name is set for an account that the system does not know.
	Name *passwd.Entry
	// Umask counts only with SetsUmask. A pointer would not do, since gob drops one to zero.
	Umask     uint32
	SetsUmask bool
	// TempDir, if set, becomes its TMPDIR, under a short name.
	TempDir string

	LogDir   string
	LogBytes int64 // for each stream
	// StreamPaths, by api.LogStream, names the files to which the streams are also written. Prepare makes them absolute.
	StreamPaths [2]string
	// Piped makes it wait whenever it is far ahead of what Client.Consume has been told.
	// With EndsWhenRead, its end is not reported until all has been consumed, or it is stopped.
	Piped, EndsWhenRead bool
	// Stdin has the supervisor ask for its standard input, which is otherwise empty.
	Stdin bool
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
	// MeanMemoryBytes is 0 if it was not measured.
	MeanMemoryBytes int64

	// Logs is indexed by api.LogStream.
	Logs [2]LogSummary
	// MachineShort says that it was not at a limit of its own that it ran out of memory.
	MachineShort bool
	// Lost says that its supervisor died, so that Logs tells nothing.
	Lost bool
}

// LostExit is the Exit of an attempt whose supervisor died.
func LostExit() Exit {
	return Exit{Outcome: api.Attempt_NODE_FAULT, Run: time.Millisecond, Lost: true,
		Diagnostics: "the node's supervisor died, or the machine restarted, and the attempt's processes were killed"}
}

// Remark adds to the diagnostics.
func (e *Exit) Remark(text string) {
	if e.Diagnostics != "" && text != "" {
		e.Diagnostics += "; "
	}
	e.Diagnostics += text
}

// LogSummary describes one stream of an attempt that has ended.
type LogSummary struct {
	Written int64  // all that the attempt wrote
	Stored  int64  // what of it is on disk
	Tail    []byte // its last bytes, unless it succeeded
}

type nodeFault struct{ error }

// Fault marks an error as the node's own, so that the task is not blamed for it.
func Fault(err error) error { return nodeFault{err} }

func (f nodeFault) Unwrap() error { return f.error }

type taskFault struct{ error }

// Blame marks an error as the task's, whatever its cause would say.
func Blame(err error) error { return taskFault{err} }

func (f taskFault) Unwrap() error { return f.error }

// IsNodeFault reports whether err comes from the state of the node rather than from what the task asked for.
func IsNodeFault(err error) bool {
	var errno syscall.Errno
	if errors.As(err, new(taskFault)) {
		return false
	} else if errors.As(err, &errno) {
		switch errno {
		case syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.ESTALE,
			syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE:
			return true
		}
	}
	return errors.As(err, new(nodeFault))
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

// shortenTempDir gives process its TMPDIR. The caller removes the link.
func shortenTempDir(process *Process, tag string) (link shortpath.Link) {
	if process.TempDir != "" {
		link = shortpath.New(process.TempDir, tag)
		process.Env = append(slices.DeleteFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, "TMPDIR=") }), "TMPDIR="+link.Path())
	}
	return link
}

// retryWhileBusy repeats start while the program is open for writing, which one that was just copied is for an
// instant if another goroutine forked during the copy; and while the process table is full, until whoever filled it is stopped.
func retryWhileBusy(start func() error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := start()
		again := errors.Is(err, syscall.ETXTBSY) && pause < 200*time.Millisecond || errors.Is(err, syscall.EAGAIN) && pause < 3*time.Second
		if !again {
			return err
		}
		time.Sleep(pause)
	}
}

func cpuTime(usage *syscall.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
