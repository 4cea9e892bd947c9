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

// fork starts process's program, inside group if there is one. It is the one place where a task's process is made.
func (t thread) fork(process *Process, files []uintptr, group *cgroup.Group) (pid int, err error) {
	err = t.do(func() (err error) {
		attr := &syscall.ProcAttr{Dir: process.Dir, Env: process.Env, Files: files, Sys: proc.Attributes(process.Account)}
		leave := func() error { return nil }
		if group != nil {
			if leave, err = group.Enter(attr.Sys); err != nil {
				return Fault(err)
			}
		}
		if process.SetsUmask {
			defer unix.Umask(unix.Umask(int(process.Umask)))
		}
		pid, err = syscall.ForkExec(process.Path, process.Argv, attr)
		if leaveErr := leave(); leaveErr != nil {
			if err == nil {
				proc.Signal([]int{-pid}, syscall.SIGKILL)
				reap(pid)
			}
			return Fault(leaveErr)
		}
		return err
	})
	return pid, err
}

// tryFork finds out whether this process can make another. The program cannot exist, so none runs.
func (t thread) tryFork(group *cgroup.Group) error {
	if _, err := t.fork(&Process{Path: os.DevNull + "/probe", Argv: []string{"probe"}}, nil, group); !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	return nil
}

// hasExited reports whether a child has exited. It leaves it unreaped, so that its ID cannot be reused.
func hasExited(pid int, options int) bool {
	var info unix.Siginfo
	err := ignoringInterrupts(func() error { return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT|options, nil) })
	return err != nil || info.Signo != 0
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
	err := ignoringInterrupts(func() error {
		_, err := syscall.Wait4(pid, &status, 0, &usage)
		return err
	})
	if err != nil {
		status = 255 << 8 // a status that is lost must not look like success
	}
	return status, usage
}

func ignoringInterrupts(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// thread runs functions on a thread that runs nothing else, and that ends when the channel is closed.
//
// Tasks are started from these alone, since the kernel kills a task when the thread that started it ends.
// None is the process's first. That keeps the first thread's children to the adopted orphans, and is what cgroup.Enter needs.
type thread chan func()

func newThread() thread {
	t := make(thread)
	go t.serve(func() {})
	return t
}

func (t thread) serve(locked func()) {
	runtime.LockOSThread()
	locked()
	if unix.Gettid() == os.Getpid() {
		defer runtime.UnlockOSThread()
		elsewhere := make(chan struct{})
		go t.serve(func() { close(elsewhere) })
		<-elsewhere
		return
	}
	// That makes the umask this thread's own. Where a container forbids it, the others share each task's for an instant.
	_ = unix.Unshare(unix.CLONE_FS)
	for work := range t {
		work()
	}
}

func (t thread) do(work func() error) error {
	result := make(chan error, 1)
	t <- func() { result <- work() }
	return <-result
}
