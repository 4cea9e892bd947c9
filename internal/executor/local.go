package executor

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/executor/proc"
)

// RunLocal runs a task under this process, in a temporary folder, and returns when none of its processes is left.
// Ending ctx stops it, with its grace. It has this process's umask.
// Its memory is watched, and its CPU is not limited.
func RunLocal(ctx context.Context, task Task, stdout, stderr io.Writer) (exit Exit) {
	parent, err := os.MkdirTemp("", "jobtracker-")
	if err == nil {
		parent, err = filepath.Abs(parent)
	}
	if err != nil {
		return NotStarted(Fault(err))
	}
	defer func() { _ = RemoveAll(parent) }() // the system clears what is left of a temporary folder
	dir := filepath.Join(parent, "task")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Mkdir(TempDir(dir), 0o700)); err != nil {
		return NotStarted(Fault(err))
	}
	task.Umask = umask.Current()
	process, err := Prepare(ctx, task, dir)
	if err == nil && task.Prepared != nil {
		err = task.Prepared(dir)
	}
	if ctx.Err() != nil {
		return Exit{Outcome: api.Attempt_KILLED, Diagnostics: stoppedOnOrder.diagnostics}
	} else if err != nil {
		return NotStarted(err)
	}

	defer shortenTempDir(&process, "").Remove()
	// This runs once its streams are closed, since those may go to files in its folder.
	defer func() {
		if exit.Outcome != api.Attempt_SUCCEEDED || task.Succeeded == nil {
			return
		}
		if err := task.Succeeded(dir); err != nil {
			exit.Outcome, exit.ExitCode, exit.Diagnostics = api.Attempt_EXIT_CODE, 1, err.Error()
		}
	}()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	streams := &localStreams{fail: fail}
	defer streams.close(ctx, &exit)
	for i, w := range []io.Writer{stdout, stderr} {
		if err := streams.openOutput(api.LogStream(i), w, process.StreamPaths[i]); err != nil {
			return NotStarted(err)
		}
	}
	var stdin io.Reader
	if task.Input != nil {
		if err := streams.openInput(ctx, task.Input); err != nil {
			return NotStarted(err)
		}
		stdin = streams.stdin
	}

	var cmd *exec.Cmd
	var began time.Time
	mark := proc.NewFamily(parent).Mark(1)
	err = retryWhileBusy(func() error {
		cmd = &exec.Cmd{Path: process.Path, Args: process.Argv, Env: process.Env, Dir: process.Dir,
			Stdin: stdin, Stdout: streams.outputs[0], Stderr: streams.outputs[1], SysProcAttr: proc.Attributes(process.Account)}
		began = time.Now()
		return proc.WithMark(mark, cmd.Start)
	})
	if err != nil {
		return NotStarted(explainStart(&process, err))
	}
	return awaitLocal(ctx, &process, cmd, began, proc.NewTracker(cmd.Process.Pid, mark), &streams.waited)
}

func awaitLocal(ctx context.Context, process *Process, cmd *exec.Cmd, began time.Time, tree *proc.Tracker, waited *stopwatch) Exit {
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	var timeout <-chan time.Time
	if process.Timeout > 0 {
		timeout = time.After(process.Timeout)
	}
	// Looking now and then finds descendants while they still have parents, where marks do not exist.
	look := time.NewTicker(time.Second)
	if process.MemoryBytes > 0 {
		look.Reset(200 * time.Millisecond)
	}
	defer look.Stop()
	var stopped stopReason
	var waitErr error
	running := true
	for running && !stopped.isSet() {
		select {
		case waitErr = <-exited:
			running = false
		case <-ctx.Done():
			stopped = stoppedOnOrder
		case <-timeout:
			stopped = overTime(process.Timeout)
		case <-look.C:
			if pids := tree.Living(); process.MemoryBytes > 0 && holdMoreThan(pids, process.MemoryBytes) {
				stopped = overMemory(process.MemoryBytes)
				proc.Signal(pids, syscall.SIGKILL)
			}
		}
	}

	left, grace, daemons := tree.Living(), process.Grace, ""
	if !running {
		ended, timeLeft := time.Now(), timeToFinish(process, began, waited)
		for pause := time.Millisecond; len(left) > 0 && ctx.Err() == nil && timeLeft() > 0; pause = min(2*pause, 50*time.Millisecond) {
			loop.Sleep(ctx, min(pause, timeLeft()))
			left = tree.Living()
		}
		grace, daemons = min(grace, daemonGrace), describeLeftovers(left, time.Since(ended))
	}
	deadline := time.Now().Add(grace)
	proc.Terminate(left)
	for pause := time.Millisecond; len(left) > 0; pause = min(2*pause, 50*time.Millisecond) {
		if !time.Now().Before(deadline) {
			proc.Signal(left, syscall.SIGKILL)
		}
		time.Sleep(pause)
		left = tree.Living()
	}
	if running {
		waitErr = <-exited
	}
	if cmd.ProcessState == nil {
		return NotStarted(Fault(waitErr))
	}
	exit := exitOf(process, cmd.ProcessState.Sys().(syscall.WaitStatus), stopped)
	exit.Remark(daemons)
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	exit.Run, exit.CPU, exit.PeakMemoryBytes = time.Since(began), cpuTime(usage), peakResident(usage)
	explainTimeLimit(&exit, waited)
	return exit
}

func peakResident(usage *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return usage.Maxrss
	}
	return usage.Maxrss << 10
}
