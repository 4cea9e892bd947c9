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
	"syscall"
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
	PID, Parent, Group int
	// Start tells two processes with one PID apart.
	Start uint64
	// Dead says that it only waits to be reaped.
	Dead bool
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

// Select lists the living processes that match, and their descendants.
func Select(match func(Process) bool) []Process {
	children := map[int][]Process{}
	var found []Process
	for _, p := range Table() {
		switch {
		case p.Dead || p.PID == os.Getpid():
		case match(p):
			found = append(found, p)
		default:
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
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
		found := Select(func(p Process) bool {
			if start, seen := t.seen[p.PID]; p.Group == t.root || seen && start == p.Start {
				return true
			}
			// Another goroutine's child has the mark if it was started at the same instant as root.
			return p.Parent != os.Getpid() && MarkOf(p.PID) == t.mark
		})
		t.seen = map[int]uint64{}
		var pids []int
		for _, p := range found {
			if t.seen[p.PID] = p.Start; !errors.Is(syscall.Kill(p.PID, 0), syscall.EPERM) {
				pids = append(pids, p.PID)
			}
		}
		if len(pids) > 0 {
			return pids
		}
	}
	return nil
}
