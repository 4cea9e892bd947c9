package executor

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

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
