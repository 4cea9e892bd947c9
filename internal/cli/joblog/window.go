package joblog

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
)

// maxWindow is how many tasks a server gives with a job.
const maxWindow = 256

// window moves over the indexes of an array, whose tasks start in order. It holds those of the tasks that are
// being followed and of the next to start, so neither a call nor the memory grows with the array.
type window struct {
	// started and next are in the window, and rest is beyond it. All three rise.
	started, next []int64
	rest          []*api.Array_Range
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

func (w *window) dropped(index int64) bool {
	return index < w.passed && !slices.Contains(w.started, index)
}
