package joblog

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
)

// maxWindow is how many tasks a server gives with a job.
const maxWindow = 256

// maxUnread is how many tasks a pipe's progress may name.
const maxUnread = 512

// window moves over the indexes of an array, whose tasks start in order. It holds those of the tasks that are
// being followed and of the next to start, so neither a call nor the memory grows with the array.
type window struct {
	// started and next are in the window, and rest is beyond it. All three rise.
	started, next []int64
	rest          []*api.Array_Range
	// aside has the started tasks that wait for another attempt, and take turns in the window.
	aside []int64
	// passed is past the highest index that has started.
	passed int64
	// stalled says that the window last had no room for any task that is yet to be seen.
	stalled bool
}

// newWindow takes no array for a single command, and only to follow one task alone.
func newWindow(array *api.Array, only *int64) *window {
	switch {
	case only != nil:
		return &window{next: []int64{*only}}
	case array == nil:
		return &window{next: []int64{0}}
	case array.GetLines() != nil:
		return &window{rest: []*api.Array_Range{{First: 1, Last: array.GetLines().GetCount()}}}
	}
	return &window{rest: proto.CloneOf(array).GetRanges()}
}

// fill fills the window, and returns what it holds.
func (w *window) fill() []int64 {
	room := maxWindow - len(w.started)
	if len(w.next)+len(w.rest) > 0 {
		room /= 2
	}
	returning := min(room, len(w.aside))
	w.started, w.aside = append(w.started, w.aside[:returning]...), w.aside[returning:]
	slices.Sort(w.started)
	// Those that no longer fit go back.
	for len(w.started)+len(w.next) > maxWindow {
		last := w.next[len(w.next)-1]
		w.next, w.rest = w.next[:len(w.next)-1], slices.Insert(w.rest, 0, &api.Array_Range{First: last, Last: last})
	}
	for len(w.started)+len(w.next) < maxWindow && len(w.rest) > 0 {
		r := w.rest[0]
		w.next = append(w.next, r.First)
		r.First += cmp.Or(r.Step, 1)
		if r.First > r.Last {
			w.rest = w.rest[1:]
		}
	}
	w.stalled = len(w.next) == 0 && len(w.rest) > 0
	return slices.Concat(w.started, w.next)
}

// advance takes the tasks of the window that have started, and reports whether some beyond it may have too.
func (w *window) advance(tasks []*api.Task) (cutShort bool) {
	moved := false
	for _, task := range tasks {
		if len(w.next) > 0 && task.GetIndex() == w.next[0] {
			w.started, w.next, w.passed, moved = append(w.started, w.next[0]), w.next[1:], w.next[0]+1, true
		}
	}
	return moved && len(w.next) == 0 && len(w.rest) > 0
}

// drop makes room, once a task needs no more following.
func (w *window) drop(index int64) {
	w.started = slices.DeleteFunc(w.started, func(started int64) bool { return started == index })
}

// setAside is for a task that waits for another attempt. If such tasks filled the window, later ones
// could take all of the cluster's room, and wait there for a reader that never came to them.
func (w *window) setAside(index int64) {
	if w.stalled {
		w.drop(index)
		w.aside = append(w.aside, index)
	}
}

func (w *window) dropped(index int64) bool {
	return index < w.passed && !slices.Contains(w.started, index) && !slices.Contains(w.aside, index)
}

// progress names the tasks that have been dropped.
func (w *window) progress() *api.ReadProgress {
	unread := slices.Concat(w.started, w.aside)
	slices.Sort(unread)
	if len(unread) > maxUnread {
		return &api.ReadProgress{Below: unread[maxUnread], Except: unread[:maxUnread]}
	}
	return &api.ReadProgress{Below: w.passed, Except: unread}
}
