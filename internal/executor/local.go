package executor

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/executor/proc"
)

// RunLocal runs a task under this process, in a temporary folder, and returns when none of its processes is left.
// Ending ctx stops it, with its grace. Its standard input is empty. It has this process's umask.
// Its memory is watched, and its CPU is not limited.
func RunLocal(ctx context.Context, task Task, stdout, stderr io.Writer) Exit {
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
	if ctx.Err() != nil {
		return Exit{Outcome: api.Attempt_KILLED, Diagnostics: stoppedOnOrder.diagnostics}
	} else if err != nil {
		return NotStarted(err)
	}

	defer shortenTempDir(&process, "").Remove()

	var copying sync.WaitGroup
	var writing sync.Mutex // the two writers may be one
	defer copying.Wait()
	var ends [2]*os.File
	for i, w := range []io.Writer{stdout, stderr} {
		if file, ok := w.(*os.File); ok {
			ends[i] = file
			continue
		}
		p, err := newPipe()
		if err != nil {
			return NotStarted(Fault(err))
		}
		ends[i] = os.NewFile(uintptr(p.writeEnd), "pipe")
		defer p.finish()
		defer ends[i].Close()
		copying.Go(func() {
			p.drain(func(data []byte) {
				writing.Lock()
				defer writing.Unlock()
				_, _ = w.Write(data) // a reader that has gone must not block the task
			})
		})
	}

	var cmd *exec.Cmd
	mark := proc.NewFamily(parent).Mark(1)
	err = retryWhileBusy(func() error {
		cmd = &exec.Cmd{Path: process.Path, Args: process.Argv, Env: process.Env, Dir: process.Dir, Stdout: ends[0], Stderr: ends[1],
			SysProcAttr: proc.Attributes(process.Account)}
		return proc.WithMark(mark, cmd.Start)
	})
	if err != nil {
		return NotStarted(explainStart(&process, err))
	}
	return awaitLocal(ctx, &process, cmd, proc.NewTracker(cmd.Process.Pid, mark))
}

func awaitLocal(ctx context.Context, process *Process, cmd *exec.Cmd, tree *proc.Tracker) Exit {
	began := time.Now()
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
		ended := time.Now()
		finishing, cancel := context.WithTimeout(ctx, timeToFinish(process, began))
		defer cancel()
		for pause := time.Millisecond; len(left) > 0 && finishing.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
			loop.Sleep(finishing, pause)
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
	return exit
}

func peakResident(usage *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return usage.Maxrss
	}
	return usage.Maxrss << 10
}
