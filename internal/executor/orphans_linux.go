package executor

import (
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/proc"
)

// orphanage tells which attempt each of the supervisor's adopted children belongs to, and reaps them.
// Every living descendant of an attempt is below its main process or below one of these, so an attempt
// whose main process has exited and that has no orphan has no process at all.
type orphanage struct {
	mu     sync.Mutex
	byMark map[proc.Mark]*lineage
}

// lineage is the processes of one attempt. The orphanage's lock guards it.
type lineage struct {
	mark proc.Mark
	main int // 0 until it has started
	// seen are its processes at the last look, which identifies one that has since shed its mark.
	seen map[int]bool
	// What its reaped orphans used.
	cpu  time.Duration
	peak int64
}

func newOrphanage() *orphanage { return &orphanage{byMark: map[proc.Mark]*lineage{}} }

func (o *orphanage) isFree(mark proc.Mark) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byMark[mark] == nil
}

func (o *orphanage) add(mark proc.Mark) *lineage {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byMark[mark] = &lineage{mark: mark}
	return o.byMark[mark]
}

func (o *orphanage) started(l *lineage, main int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.main = main
}

// remove gives what the lineage's orphans used.
func (o *orphanage) remove(l *lineage) (cpu time.Duration, peak int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byMark, l.mark)
	return l.cpu, l.peak
}

// reap collects the orphans that have exited.
func (o *orphanage) reap() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.orphansOf(nil, false)
}

// living lists the processes of a lineage. Once its main process has exited, orphans of unknown descent count
// as its own: they are better killed with the wrong attempt than left for ever.
func (o *orphanage) living(l *lineage, mainRuns bool) []int {
	o.mu.Lock()
	roots := o.orphansOf(l, !mainRuns)
	o.mu.Unlock()
	if mainRuns {
		roots = append(roots, l.main)
	}
	if len(roots) == 0 {
		return nil
	}
	pids := proc.Descend(roots).PIDs
	seen := make(map[int]bool, len(pids))
	for _, pid := range pids {
		seen[pid] = true
	}
	o.mu.Lock()
	l.seen = seen
	o.mu.Unlock()
	return pids
}

// orphansOf reaps all dead orphans, and lists those of l that live.
func (o *orphanage) orphansOf(l *lineage, withUnknown bool) (found []int) {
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
				if again = again || wanted; owner != nil {
					owner.cpu, owner.peak = owner.cpu+cpuTime(&usage), max(owner.peak, peakResident(&usage))
				}
			} else if reaped == 0 && wanted {
				found = append(found, pid)
			}
		}
	}
	return found
}

func (o *orphanage) ownerOf(pid int) *lineage {
	if owner := o.byMark[proc.MarkOf(pid)]; owner != nil {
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
