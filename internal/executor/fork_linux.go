package executor

import (
	"errors"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/proc"
)

// fork starts spec's program, inside group if there is one. It is the one place where a task's process is made.
func fork(spec *Spec, files []uintptr, group *cgroup.Group) (pid int, err error) {
	onSideThread(func() {
		attr := &syscall.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: files, Sys: proc.Attributes(spec.Account)}
		leave := func() error { return nil }
		if group != nil {
			if leave, err = group.Enter(attr.Sys); err != nil {
				err = Fault(err)
				return
			}
		}
		if spec.SetsUmask {
			// That makes the umask this thread's own. Where a container forbids it, the others share it for an instant.
			_ = unix.Unshare(unix.CLONE_FS)
			defer unix.Umask(unix.Umask(int(spec.Umask)))
		}
		pid, err = syscall.ForkExec(spec.Path, spec.Argv, attr)
		if leaveErr := leave(); leaveErr != nil {
			if err == nil {
				proc.Signal([]int{-pid}, syscall.SIGKILL)
				reap(pid)
			}
			err = Fault(leaveErr)
		}
	})
	return pid, err
}

// tryFork finds out whether this process can make another. The program cannot exist, so none runs.
func tryFork(group *cgroup.Group) error {
	if _, err := fork(&Spec{Path: os.DevNull + "/probe", Argv: []string{"probe"}}, nil, group); !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	return nil
}

// onSideThread runs f on one thread that is not the process's first. That keeps the first thread's
// children to the adopted orphans, and is what cgroup.Enter needs.
func onSideThread(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		onSideThread(f)
	}()
	<-done
}

// hasExited reports whether a child has exited. It leaves it unreaped, so that its ID cannot be reused.
func hasExited(pid int, options int) bool {
	for {
		var info unix.Siginfo
		if err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT|options, nil); !errors.Is(err, unix.EINTR) {
			return err != nil || info.Signo != 0
		}
	}
}

// awaitExit waits in the poller if the kernel allows it, and otherwise holds a thread.
func awaitExit(pid int) {
	if fd, err := unix.PidfdOpen(pid, unix.O_NONBLOCK); err == nil {
		file := os.NewFile(uintptr(fd), "pidfd")
		defer file.Close()
		raw, err := file.SyscallConn()
		if err == nil && raw.Read(func(uintptr) bool { return hasExited(pid, unix.WNOHANG) }) == nil {
			return
		}
	}
	hasExited(pid, 0)
}

func reap(pid int) (status syscall.WaitStatus, usage syscall.Rusage) {
	for {
		_, err := syscall.Wait4(pid, &status, 0, &usage)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil {
			status = 255 << 8 // a status that is lost must not pass for success
		}
		return status, usage
	}
}
