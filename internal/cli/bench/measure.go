// Package bench puts a bounded load on a cluster through the SDK, and times it. It serves both
// `jobtracker bench` and the comparison with other systems, whose loads go through the same loops.
package bench

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Summary is the middle and the range of some samples.
type Summary struct {
	Median  float64 `json:"median"`
	Min     float64 `json:"min"`
	Max     float64 `json:"max"`
	Samples int     `json:"samples"`
}

// Summarize returns the zero Summary if there are no samples.
func Summarize(samples []float64) Summary {
	n := len(samples)
	if n == 0 {
		return Summary{}
	}
	sorted := slices.Sorted(slices.Values(samples))
	return Summary{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Samples: n}
}

// Over returns the ratio of the medians. Its range is the widest that any two samples give.
func (s Summary) Over(other Summary) Summary {
	return Summary{Median: s.Median / other.Median, Min: s.Min / other.Max, Max: s.Max / other.Min, Samples: min(s.Samples, other.Samples)}
}

// Figure writes a measured number with as many digits as a reader needs.
func Figure(value float64) string {
	decimals := 0
	for limit := 100.0; value != 0 && value < limit && value > -limit && decimals < 3; limit /= 10 {
		decimals++
	}
	text := strconv.FormatFloat(value, 'f', decimals, 64)
	if decimals > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	for comma := len(text) - 3; value >= 999.5 && comma > 0; comma -= 3 {
		text = text[:comma] + "," + text[comma:]
	}
	return text
}

// Millis times some work.
func Millis(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return time.Since(start).Seconds() * 1000, err
}

// Load is a closed loop: each caller makes its next call when the last has been answered.
type Load struct {
	Callers int
	// No call starts once Calls have, or after For.
	Calls int
	For   time.Duration
}

// Run returns how many calls were made, and how many a second. The first error ends it.
// It always waits for the calls that have started.
func (l Load) Run(ctx context.Context, call func(caller int) error) (calls int, perSecond float64, err error) {
	var begun, done atomic.Int64
	group, running := errgroup.WithContext(ctx)
	start := time.Now()
	for caller := range l.Callers {
		group.Go(func() error {
			for running.Err() == nil && time.Since(start) < l.For && begun.Add(1) <= int64(l.Calls) {
				if err := call(caller); err != nil {
					return err
				}
				done.Add(1)
			}
			return context.Cause(ctx)
		})
	}
	err = group.Wait()
	return int(done.Load()), float64(done.Load()) / time.Since(start).Seconds(), err
}

// Latency makes up to some calls, one after another and within a time, and summarizes their milliseconds.
func Latency(ctx context.Context, calls int, within time.Duration, call func() error) (Summary, error) {
	var samples []float64
	_, _, err := Load{Callers: 1, Calls: calls, For: within}.Run(ctx, func(int) error {
		took, err := Millis(call)
		samples = append(samples, took)
		return err
	})
	return Summarize(samples), err
}
