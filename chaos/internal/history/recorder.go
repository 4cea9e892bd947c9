package history

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Monotonic reads the clock that all processes of this machine share, and that nobody can set.
func Monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // which fails only for an unknown clock
	return time.Duration(now.Nano())
}

// Recorder builds a History from many goroutines.
type Recorder struct {
	origin time.Duration

	mu      sync.Mutex
	history History
}

// NewRecorder starts the run's clock.
func NewRecorder(setup Setup) *Recorder {
	return &Recorder{origin: Monotonic(), history: History{Format: Format, Setup: setup, Plans: map[string]Plan{}}}
}

// Origin returns the reading of Monotonic at the run's start.
func (r *Recorder) Origin() time.Duration { return r.origin }

// Now returns the run's time.
func (r *Recorder) Now() Time { return Monotonic() - r.origin }

// With lends the history, for a moment, to one caller at a time.
func (r *Recorder) With(use func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use(&r.history)
}

// AddCrash records that a member has ended without being asked to, or not cleanly.
func (r *Recorder) AddCrash(at Time, member string, err error) {
	r.With(func(h *History) { h.Crashes = append(h.Crashes, Crash{At: at, Member: member, Detail: err.Error()}) })
}

// History returns the record, once nothing writes to it any more.
func (r *Recorder) History() *History { return &r.history }
