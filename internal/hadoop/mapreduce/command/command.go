// Package command runs one mapper, combiner or reducer: it feeds the command, drains it, and judges its
// end by Hadoop's rules.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor/launch"
)

// Spec describes a run. Feed, Drain and Log run at once, each in its own goroutine.
type Spec struct {
	Line string // see Split; it has at least one word
	Dir  string
	Env  []string // of repeated names, the last wins
	// OwnGroup gives the command a process group, which is killed at its end. Without it, the caller's own
	// supervisor must kill what the command leaves behind.
	OwnGroup bool
	// Timeout is how long the command may move no byte while Activity stands still; 0 is no limit.
	Timeout  time.Duration
	Activity *atomic.Uint64
	// IgnoreStatus says that a non-zero exit is no failure, so the output is still wanted.
	IgnoreStatus bool

	Feed  func(stdin io.Writer) error
	Drain func(stdout io.Reader) error
	Log   func(stderr io.Reader) error
}

// Outcome is how a command ended.
type Outcome struct {
	Status int    // 128 plus the number of the signal, if one ended it
	Signal string // that signal's description
	Hint   string // the likely cause of a non-zero status
	Unread bool   // it left input unread, but little enough to be forgiven
	// LeftRunning says that a descendant still held stderr when its grace ran out.
	LeftRunning bool
}

// The errors of Run that are the command's doing.
var (
	ErrNotStarted = errors.New("the command could not be started")
	ErrSilent     = errors.New("the command read and wrote nothing for too long; have it print reporter:status: lines, or raise mapreduce.task.timeout")
	ErrBrokenPipe = errors.New("the command ended without reading its input (broken pipe). As in Hadoop, that is forgiven " +
		"only for the last 128 KiB; read to the end, as in: sh -c 'head; cat >/dev/null'")
)

// How long stderr may stay open, in a descendant, after the command and its output have ended. A helper, as in
// tee >(gzip >side.gz), may have counters or side files to finish, which matter only if the command succeeded.
const (
	graceAfterSuccess = 10 * time.Second
	graceAfterFailure = time.Second
)

// Run runs the command. A non-zero exit is an Outcome, not an error.
func Run(parent context.Context, spec Spec) (Outcome, error) {
	if parent.Err() != nil {
		return Outcome{}, context.Cause(parent)
	}
	pipes, err := openPipes(spec.Activity)
	if err != nil {
		return Outcome{}, err
	}
	defer pipes.close()
	words := Split(spec.Line)
	program, err := findProgram(words[0], spec.Dir, spec.Env)
	var cmd *exec.Cmd
	if err == nil {
		cmd, err = start(program, words[1:], spec, pipes)
	}
	if err != nil {
		if program == "" || program == filepath.Join(spec.Dir, words[0]) {
			program = words[0]
		}
		return Outcome{}, fmt.Errorf("%w: %w", ErrNotStarted, launch.Explain(err, program, spec.Dir))
	}
	pipes.closeChildEnds()

	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	feedErr := supervise(ctx, cancel, cmd, spec, pipes)
	outcome := outcomeOf(cmd.ProcessState)
	killed := ctx.Err() != nil && outcome.Status == 128+int(syscall.SIGKILL)
	switch {
	case parent.Err() != nil, killed, feedErr != nil && !errors.Is(feedErr, ErrBrokenPipe):
		return Outcome{}, context.Cause(ctx)
	case outcome.Status != 0 && !spec.IgnoreStatus: // it explains a broken pipe or a cut-off output
		outcome.Hint = hint(program, words, spec.Dir)
		return outcome, nil
	case ctx.Err() != nil:
		return Outcome{}, context.Cause(ctx)
	case feedErr != nil, pipes.stdin.broken():
		return Outcome{}, ErrBrokenPipe
	}
	outcome.Unread = pipes.stdin.consumed() < pipes.stdin.offered
	outcome.LeftRunning = pipes.stderr.closing != nil
	return outcome, nil
}

func start(program string, args []string, spec Spec, pipes *pipes) (*exec.Cmd, error) {
	for tries := 1; ; tries++ {
		cmd := &exec.Cmd{
			Path: program, Args: append([]string{program}, args...), Dir: spec.Dir, Env: spec.Env,
			Stdin: pipes.childEnds[0], Stdout: pipes.childEnds[1], Stderr: pipes.childEnds[2],
			SysProcAttr: &syscall.SysProcAttr{Setpgid: spec.OwnGroup},
		}
		switch err := cmd.Start(); {
		case errors.Is(err, syscall.ENOEXEC) && program != "/bin/sh":
			// Java hands a script with no #! line to the shell, and jobs rely on that.
			program, args = "/bin/sh", cmd.Args
		case errors.Is(err, syscall.ETXTBSY) && tries < 100:
			// Another thread forked while the script was being written, and has yet to exec.
			time.Sleep(5 * time.Millisecond)
		default:
			return cmd, err
		}
	}
}

// supervise serves the command's pipes until it has ended. Any failure on our side cancels ctx, which kills it.
func supervise(ctx context.Context, cancel context.CancelCauseFunc, cmd *exec.Cmd, spec Spec, pipes *pipes) (feedErr error) {
	var helpers, drain, log sync.WaitGroup
	finished := make(chan struct{})
	helpers.Go(func() {
		if feedErr = spec.Feed(&pipes.stdin); feedErr != nil && !errors.Is(feedErr, ErrBrokenPipe) {
			cancel(feedErr)
		}
		pipes.stdin.file.Close()
	})
	drain.Go(func() {
		if err := spec.Drain(&pipes.stdout); err != nil {
			cancel(err)
		}
	})
	log.Go(func() {
		if err := spec.Log(&pipes.stderr); err != nil {
			cancel(err)
		}
	})
	helpers.Go(func() {
		if watch(ctx, finished, spec, pipes) {
			cancel(ErrSilent)
		}
		// A failure to kill means that nothing is left to kill.
		if spec.OwnGroup {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		} else {
			_ = cmd.Process.Kill()
		}
		pipes.stdout.endAfter(0)
		pipes.stderr.endAfter(graceAfterFailure)
	})

	grace := graceAfterSuccess
	if spec.Timeout > 0 {
		grace = min(grace, spec.Timeout/2) // the wait must not pass for silence
	}
	if err := cmd.Wait(); cmd.ProcessState == nil {
		cancel(err)
	} else if err != nil && !spec.IgnoreStatus {
		pipes.stdout.endAfter(0)
		grace = min(grace, graceAfterFailure)
	}
	drain.Wait()
	pipes.stdin.abandon()
	pipes.stderr.endAfter(grace)
	log.Wait()
	close(finished)
	helpers.Wait()
	return feedErr
}

// watch returns when the run is finished or cancelled, or reports that the command is silent. It counts
// ticks rather than time, so that a pause of this whole process is not blamed on the command.
func watch(ctx context.Context, finished <-chan struct{}, spec Spec, pipes *pipes) (silent bool) {
	const ticksToTimeout = 10
	var ticks <-chan time.Time
	if spec.Timeout > 0 {
		ticker := time.NewTicker(spec.Timeout / ticksToTimeout)
		defer ticker.Stop()
		ticks = ticker.C
	}
	type state struct {
		activity uint64
		waiting  int64
	}
	var last state
	for quiet := 0; quiet < ticksToTimeout; {
		select {
		case <-ctx.Done():
			return false
		case <-finished:
			return false
		case <-ticks:
		}
		if now := (state{spec.Activity.Load(), waitingBytes(pipes.stdin.readEnd)}); now != last {
			last, quiet = now, 0
		} else {
			quiet++
		}
	}
	return true
}

func outcomeOf(state *os.ProcessState) Outcome {
	if state == nil {
		return Outcome{}
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Outcome{Status: 128 + int(status.Signal()), Signal: fmt.Sprint("signal: ", status.Signal())}
	}
	return Outcome{Status: state.ExitCode()}
}
