// Package proc finds and signals the descendants of a process.
//
// A process can leave its parent, its session and its environment. So on Linux each attempt also has a Mark,
// kept in a resource limit that the kernel has ignored since 2.4 (RLIMIT_LOCKS). It is inherited through fork and
// exec, costs no privilege, and can be read from outside. It stops accidents, not a task that sets out to hide.
package proc

import (
	"errors"
	"hash/fnv"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Mark is inherited by all descendants of a process.
type Mark uint64

// Family is a set of marks, such as those of one data folder.
type Family uint64

// MaxSerial is the highest serial number in a family.
const MaxSerial = 1<<22 - 1

// NewFamily derives a family from a name. Its marks are far above any real limit.
func NewFamily(name string) Family {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return Family((hash.Sum64()>>2 | 1<<62) &^ MaxSerial)
}

// Mark gives one of the family's marks.
func (f Family) Mark(serial uint64) Mark { return Mark(uint64(f) | serial&MaxSerial) }

// Has reports whether m is one of the family's marks.
func (f Family) Has(m Mark) bool { return Family(m&^MaxSerial) == f }

// Process is a row of the process table.
type Process struct {
	PID, Parent, Threads int
	// Name is its program's, which it may have changed.
	Name string
	// Start tells two processes with one PID apart.
	Start uint64
	// Dead says that it only waits to be reaped.
	Dead bool
	// Waiting says that it is stopped, or sleeps on something other than a disk.
	Waiting bool
	// Forked says that it has yet to run a program of its own.
	Forked bool
}

// OpenFile is a plain file that a process has open.
type OpenFile struct {
	unix.Stat_t
	Path     string
	Writable bool
}

// Signal sends a signal to each process.
func Signal(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have gone; callers look again
	}
}

// Terminate asks processes to end, and wakes those that are stopped so that they can.
func Terminate(pids []int) {
	Signal(pids, syscall.SIGTERM)
	Signal(pids, syscall.SIGCONT)
}

// Select lists the living processes that match, and their descendants, but never this one.
func Select(match func(pid int) bool) (found []Process) {
	roots := slices.DeleteFunc(all(), func(pid int) bool { return pid == os.Getpid() || !match(pid) })
	for _, pid := range Descend(roots).PIDs {
		if p, ok := Lookup(pid); ok && !p.Dead && pid != os.Getpid() {
			found = append(found, p)
		}
	}
	return found
}

// IsBelow reports whether a process is one of roots or descends from one. It is unsure if one on the way has just ended.
func IsBelow(pid int, roots []int) (below, sure bool) {
	for len(roots) > 0 && pid > 0 && !slices.Contains(roots, pid) {
		p, found := Lookup(pid)
		if !found {
			return false, false
		}
		pid = p.Parent
	}
	return slices.Contains(roots, pid), true
}

// Tree is some processes with all that are below them.
type Tree struct {
	PIDs []int
	// Threads counts the places that they take in the process table.
	Threads int
}

// Descend gives the tree of roots.
func Descend(roots []int) (tree Tree) {
	if len(roots) == 0 {
		return tree
	}
	childrenOf, seen := childLister(), map[int]bool{}
	for queue := slices.Clip(roots); len(queue) > 0; queue = queue[1:] {
		if pid := queue[0]; !seen[pid] {
			children, threads := childrenOf(pid)
			seen[pid], queue = true, append(queue, children...)
			tree.PIDs, tree.Threads = append(tree.PIDs, pid), tree.Threads+threads
		}
	}
	return tree
}

// Children lists the children of a process.
func Children(pid int) []int {
	children, _ := childLister()(pid)
	return children
}

// childrenInTable reads the whole process table once, for a system that keeps no lists of children.
func childrenInTable() func(pid int) (children []int, threads int) {
	children, threads := map[int][]int{}, map[int]int{}
	for _, pid := range all() {
		if p, ok := Lookup(pid); ok {
			children[p.Parent], threads[pid] = append(children[p.Parent], pid), p.Threads
		}
	}
	return func(pid int) ([]int, int) { return children[pid], threads[pid] }
}

// Tracker follows the descendants of one process, for a parent that is no subreaper.
type Tracker struct {
	root int
	mark Mark
	seen map[int]uint64
}

// NewTracker follows root, which leads a process group and was started with mark.
func NewTracker(root int, mark Mark) *Tracker { return &Tracker{root: root, mark: mark} }

// Living lists the processes that are alive now, and that this one may signal.
func (t *Tracker) Living() []int {
	// A process that forks and exits during a look can hide both from it, so an empty one is repeated.
	for range 2 {
		found := Select(t.follows)
		t.seen = map[int]uint64{}
		var pids []int
		for _, p := range found {
			t.seen[p.PID] = p.Start
			if maySignal(p.PID) {
				pids = append(pids, p.PID)
			}
		}
		if len(pids) > 0 {
			return pids
		}
	}
	return nil
}

// follows is asked of every process on the machine, so system calls rule most out before any file is read.
func (t *Tracker) follows(pid int) bool {
	if group, err := syscall.Getpgid(pid); err == nil && group == t.root {
		return true
	}
	start, seen := t.seen[pid]
	marked := maySignal(pid) && MarkOf(pid) == t.mark
	if !seen && !marked {
		return false
	}
	// Another goroutine's child has the mark if it was started at the same instant as root.
	p, _ := Lookup(pid)
	return seen && start == p.Start || marked && p.Parent != os.Getpid()
}

func maySignal(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.EPERM) }

// ReadKernelFile reads a file of /proc or of a cgroup, or gives "". It runs for every thread of every task,
// so it avoids os.File, which would register each with the poller.
func ReadKernelFile(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text []byte
	var buffer [2048]byte
	for {
		n, _ := unix.Read(fd, buffer[:])
		if n <= 0 {
			return string(text)
		}
		text = append(text, buffer[:n]...)
	}
}
