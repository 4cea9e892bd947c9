package proc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"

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
	return Mark(numberAfter(read(pid, "limits"), "Max file locks"))
}

// Table lists all processes.
func Table() []Process {
	var table []Process
	for _, pid := range numericNames("/proc") {
		if p, ok := Lookup(pid); ok {
			table = append(table, p)
		}
	}
	return table
}

// Lookup describes one process, if it exists.
func Lookup(pid int) (Process, bool) {
	stat := read(pid, "stat")
	// The name before these fields may hold anything, brackets too.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	const state, parent, group, threads, start = 0, 1, 2, 17, 19
	if len(fields) <= start {
		return Process{}, false
	}
	// A process whose first thread has exited shows as a zombie while its other threads run.
	dead := fields[state][0] == 'X' || fields[state][0] == 'Z' && number(fields[threads]) <= 1
	return Process{PID: pid, Parent: int(number(fields[parent])), Group: int(number(fields[group])),
		Start: number(fields[start]), Dead: dead}, true
}

// ownChildren lists the children of this process's first thread. It is nil if the kernel has no such lists.
var ownChildren = sync.OnceValue(func() *os.File {
	file, _ := os.Open("/proc/self/task/" + strconv.Itoa(os.Getpid()) + "/children")
	return file
})

// Adopted lists the orphans that this process has taken in as a subreaper, which the kernel gives to its first
// thread. It may list other children too. Reaping one during the call can hide another.
func Adopted() []int {
	file := ownChildren()
	if file == nil {
		return childrenInTable()(os.Getpid())
	}
	var first [1]byte
	if n, _ := file.ReadAt(first[:], 0); n == 0 {
		return nil
	}
	return numbers(read(os.Getpid(), "task/"+strconv.Itoa(os.Getpid())+"/children"))
}

// WithDescendants lists roots and all below them.
func WithDescendants(roots []int) []int {
	childrenOf := listedChildren
	if len(roots) > 0 && ownChildren() == nil {
		childrenOf = childrenInTable()
	}
	var all []int
	seen := map[int]bool{}
	for queue := roots[:len(roots):len(roots)]; len(queue) > 0; queue = queue[1:] {
		if pid := queue[0]; !seen[pid] {
			seen[pid], all = true, append(all, pid)
			queue = append(queue, childrenOf(pid)...)
		}
	}
	return all
}

func listedChildren(pid int) (children []int) {
	for _, thread := range numericNames("/proc/" + strconv.Itoa(pid) + "/task") {
		children = append(children, numbers(read(pid, "task/"+strconv.Itoa(thread)+"/children"))...)
	}
	return children
}

func childrenInTable() func(int) []int {
	children := map[int][]int{}
	for _, p := range Table() {
		children[p.Parent] = append(children[p.Parent], p.PID)
	}
	return func(pid int) []int { return children[pid] }
}

// Resident sums the memory of processes, and counts a page that they share once for each.
func Resident(pids []int) (total int64) {
	for _, pid := range pids {
		if fields := bytes.Fields(read(pid, "statm")); len(fields) > 1 {
			total += int64(number(fields[1])) * int64(os.Getpagesize())
		}
	}
	return total
}

// Proportional sums the memory of processes, and counts a shared page once. It is far slower than Resident.
func Proportional(pids []int) (total int64) {
	for _, pid := range pids {
		if rollup := read(pid, "smaps_rollup"); len(rollup) > 0 {
			total += int64(numberAfter(rollup, "Pss:")) << 10
		} else {
			total += Resident([]int{pid})
		}
	}
	return total
}

// OwnPeakResident is the most memory that this process has held.
func OwnPeakResident() int64 { return int64(numberAfter(read(os.Getpid(), "status"), "VmHWM:")) << 10 }

// read gives nothing for a process that has gone.
func read(pid int, name string) []byte {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var data []byte
	var buffer [2048]byte
	for {
		n, _ := unix.Read(fd, buffer[:])
		if n <= 0 {
			return data
		}
		data = append(data, buffer[:n]...)
	}
}

func numericNames(path string) (found []int) {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			found = append(found, n)
		}
	}
	return found
}

func number(text []byte) uint64 {
	n, _ := strconv.ParseUint(string(text), 10, 64)
	return n
}

func numbers(text []byte) (found []int) {
	for field := range bytes.FieldsSeq(text) {
		if n := number(field); n > 0 {
			found = append(found, int(n))
		}
	}
	return found
}

func numberAfter(text []byte, label string) uint64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	for field := range bytes.FieldsSeq(rest) {
		return number(field)
	}
	return 0
}
