package executor

import (
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// stopwatch sums the time during which any of an attempt's streams has waited for its reader.
type stopwatch struct {
	mu      sync.Mutex
	waiting int
	since   time.Time
	earlier time.Duration
}

func (s *stopwatch) start() (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == 0 {
		s.since = time.Now()
	}
	s.waiting++
	return s.stop
}

func (s *stopwatch) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting--
	if s.waiting == 0 {
		s.earlier += time.Since(s.since)
	}
}

func (s *stopwatch) total() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting > 0 {
		return s.earlier + time.Since(s.since)
	}
	return s.earlier
}

// timeToFinish is for the moment at which an attempt's main process exits. Its result tells how long the others may still
// go on. Their wait for the reader does not count, or a pause would cut off the tee that passes on the last output.
func timeToFinish(process *Process, began time.Time, waited *stopwatch) (left func() time.Duration) {
	ended, waitedBefore := time.Now(), waited.total()
	return func() time.Duration {
		grace := process.Grace - time.Since(ended) + waited.total() - waitedBefore
		if process.Timeout > 0 {
			return min(grace, process.Timeout-time.Since(began))
		}
		return grace
	}
}

// explainTimeLimit says so if much of an attempt's time was not its own doing.
func explainTimeLimit(exit *Exit, waited *stopwatch) {
	if total := waited.total(); exit.Outcome == api.Attempt_TIME_LIMIT && total > exit.Run/10 {
		exit.Remark("it spent " + units.Duration(total.Round(10*time.Millisecond)) + " waiting for the reader of its output")
	}
}
