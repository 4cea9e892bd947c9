package proc

import (
	"errors"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Attributes starts a process in a session of its own, to be killed if this one dies.
func Attributes(account *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, Credential: account}
}

var marking sync.Mutex

// WithMark calls start, and gives the mark to any process that it starts. Calls take turns, because
// limits belong to the whole process. Where the limit cannot be set, the process has no mark.
func WithMark(mark Mark, start func() error) error {
	marking.Lock()
	defer marking.Unlock()
	var old unix.Rlimit
	if unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(mark), Max: unix.RLIM_INFINITY}, &old) == nil {
		defer func() { _ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &old, nil) }() // it was valid a moment ago
	}
	return start()
}

// MarkSelf gives this process a mark, where the limit can be set.
func MarkSelf(mark Mark) {
	_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(mark), Max: unix.RLIM_INFINITY}, nil)
}

// MarkOf gives the mark of a process, also of a dead one that is not yet reaped.
func MarkOf(pid int) Mark {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); !errors.Is(err, unix.EPERM) {
		return Mark(limit.Cur)
	}
	// Another user's limits can still be read as text.
	limits, _ := read(pid, procfs.Proc.Limits)
	return Mark(limits.FileLocks)
}

// system is /proc. What cannot be read there is of a process that has gone, so errors give zero values.
var system = sync.OnceValue(func() procfs.FS {
	fs, _ := procfs.NewDefaultFS()
	return fs
})

func read[T any](pid int, file func(procfs.Proc) (T, error)) (content T, found bool) {
	process, err := system().Proc(pid)
	if err == nil {
		content, err = file(process)
	}
	return content, err == nil
}

func all() []int {
	processes, _ := system().AllProcs()
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.PID
	}
	return pids
}

// forkedFlag is the kernel's PF_FORKNOEXEC.
const forkedFlag = 0x40

// Lookup describes one process, if it exists.
func Lookup(pid int) (Process, bool) {
	stat, found := read(pid, procfs.Proc.Stat)
	if !found {
		return Process{}, false
	}
	// A process whose first thread has exited shows as a zombie while its other threads run.
	dead := stat.State == "X" || stat.State == "Z" && stat.NumThreads <= 1
	return Process{PID: pid, Parent: stat.PPID, Threads: stat.NumThreads, Name: stat.Comm, Start: stat.Starttime, Dead: dead,
		Waiting: stat.State == "T" || stat.State == "S", Forked: stat.Flags&forkedFlag != 0}, true
}

func childrenFile(pid, thread int) string {
	return "/proc/" + strconv.Itoa(pid) + "/task/" + strconv.Itoa(thread) + "/children"
}

// ownChildren lists the children of this process's first thread. It is nil if the kernel has no such lists.
var ownChildren = sync.OnceValue(func() *os.File {
	file, _ := os.Open(childrenFile(os.Getpid(), os.Getpid()))
	return file
})

// Adopted lists the orphans that this process has taken in as a subreaper, which the kernel gives to its first
// thread. It may list other children too. Reaping one during the call can hide another.
func Adopted() []int {
	file := ownChildren()
	if file == nil {
		children, _ := childrenInTable()(os.Getpid())
		return children
	}
	var first [1]byte
	if n, _ := file.ReadAt(first[:], 0); n == 0 {
		return nil
	}
	return readChildren(file.Name())
}

func childLister() func(pid int) (children []int, threads int) {
	if ownChildren() == nil {
		return childrenInTable()
	}
	return func(pid int) (children []int, _ int) {
		// Most processes have one thread, which the folder's count of links tells without a listing.
		var folder unix.Stat_t
		if unix.Stat("/proc/"+strconv.Itoa(pid)+"/task", &folder) == nil && folder.Nlink == 3 {
			return readChildren(childrenFile(pid, pid)), 1
		}
		threads, _ := system().AllThreads(pid)
		for _, thread := range threads {
			children = append(children, readChildren(childrenFile(pid, thread.PID))...)
		}
		return children, len(threads)
	}
}

// readChildren reads a file that procfs does not know.
func readChildren(path string) (children []int) {
	for field := range strings.FieldsSeq(ReadKernelFile(path)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			children = append(children, pid)
		}
	}
	return children
}

// UserOf gives the real user ID of a process.
func UserOf(pid int) (uid uint32, found bool) {
	status, found := read(pid, procfs.Proc.NewStatus)
	return uint32(status.UIDs[0]), found
}

// TableSize is how many processes and threads the machine, or this process's account, may have.
func TableSize() int64 {
	size := int64(math.MaxInt32)
	for _, name := range []string{"kernel.pid_max", "kernel.threads-max"} {
		if values, _ := system().SysctlInts(name); len(values) == 1 {
			size = min(size, int64(values[0]))
		}
	}
	if limit := new(unix.Rlimit); os.Geteuid() != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, limit) == nil {
		size = int64(min(uint64(size), limit.Cur))
	}
	return size
}
