package executor

import (
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/proc"
)

// reaper tells which attempt each of the supervisor's adopted children belongs to, and reaps them.
// Every living descendant of an attempt is below its main process or below one of these, so an attempt
// whose main process has exited and that has no orphan has no process at all.
type reaper struct {
	mu     sync.Mutex
	byMark map[proc.Mark]*processTree
}

// processTree is the processes of one attempt. The reaper's lock guards it.
type processTree struct {
	mark    proc.Mark
	main    int // 0 until it has started
	account *syscall.Credential
	// seen are its processes at the last look, which identifies one that has since shed its mark.
	seen map[int]bool
	// What its reaped orphans used.
	cpu  time.Duration
	peak int64
}

func newReaper() *reaper { return &reaper{byMark: map[proc.Mark]*processTree{}} }

func (o *reaper) isFree(mark proc.Mark) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byMark[mark] == nil
}

func (o *reaper) add(mark proc.Mark, account *syscall.Credential) *processTree {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byMark[mark] = &processTree{mark: mark, account: account}
	return o.byMark[mark]
}

func (o *reaper) started(l *processTree, main int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.main = main
}

// remove gives what the tree's orphans used.
func (o *reaper) remove(l *processTree) (cpu time.Duration, peak int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byMark, l.mark)
	return l.cpu, l.peak
}

// reap collects the orphans that have exited.
func (o *reaper) reap() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.orphansOf(nil, false)
}

// reach is how much a look at a tree takes in.
type reach int

const (
	withMain reach = iota
	// afterMain is for when the main process has exited.
	afterMain
	// withStrays adds orphans of unknown descent: they are better killed with the wrong attempt than left for ever.
	withStrays
)

// living lists the processes of a tree.
func (o *reaper) living(l *processTree, reach reach) proc.Tree {
	o.mu.Lock()
	roots := o.orphansOf(l, reach == withStrays)
	o.mu.Unlock()
	if reach == withMain {
		roots = append(roots, l.main)
	}
	tree := proc.Descend(roots)
	if len(roots) > 0 {
		seen := make(map[int]bool, len(tree.PIDs))
		for _, pid := range tree.PIDs {
			seen[pid] = true
		}
		o.mu.Lock()
		l.seen = seen
		o.mu.Unlock()
	}
	return tree
}

// processesOf lists the processes of the tree with a mark, for another goroutine than its attempt's.
func (o *reaper) processesOf(mark proc.Mark) []int {
	o.mu.Lock()
	var roots []int
	if l := o.byMark[mark]; l != nil && l.main != 0 {
		roots = append(o.orphansOf(l, false), l.main)
	}
	o.mu.Unlock()
	return proc.Descend(roots).PIDs
}

// orphansOf reaps all dead orphans, and lists those of l that live.
func (o *reaper) orphansOf(l *processTree, withUnknown bool) (found []int) {
	// One that is reaped may have left children since the list was read.
	for again := true; again && len(found) == 0; {
		again = false
		for _, pid := range proc.Adopted() {
			owner := o.ownerOf(pid)
			if owner != nil && (owner.main == pid || owner.main == 0) {
				continue
			}
			wanted := l != nil && (owner == l || owner == nil && withUnknown)
			var usage syscall.Rusage
			if reaped, _ := syscall.Wait4(pid, nil, syscall.WNOHANG|syscall.WALL, &usage); reaped == pid {
				again = again || wanted
				if owner != nil {
					owner.cpu, owner.peak = owner.cpu+cpuTime(&usage), max(owner.peak, peakResident(&usage))
				}
			} else if reaped == 0 && wanted {
				found = append(found, pid)
			}
		}
	}
	return found
}

func (o *reaper) ownerOf(pid int) *processTree {
	if owner := o.byMark[proc.MarkOf(pid)]; owner != nil && !o.isImpostor(pid, owner) {
		return owner
	}
	session, err := unix.Getsid(pid)
	for _, l := range o.byMark {
		if err == nil && l.main == session || l.seen[pid] {
			return l
		}
	}
	return nil
}

// isImpostor reports whether a process with a tree's mark runs as another tree's account. Any process can
// set its mark, and its memory must not count against another user's attempt.
func (o *reaper) isImpostor(pid int, l *processTree) bool {
	if l.account == nil || l.seen[pid] {
		return false
	}
	uid, found := proc.UserOf(pid)
	for _, other := range o.byMark {
		if found && uid != l.account.Uid && other.account != nil && other.account.Uid == uid {
			return true
		}
	}
	return false
}
