package fsm

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

func compareCounters(a, b *api.Counter) int {
	return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Name, b.Name))
}

// excessOfCounters names the limit that a win would take a job's counters past, or is empty.
func excessOfCounters(job *statepb.Job, counters []*api.Counter) string {
	// Once the outcome is decided, only the final stage can win, and may add its own few.
	if Ending(job) {
		return ""
	}
	sums := job.Status.Counters
	names := len(sums)
	for _, c := range counters {
		i, found := slices.BinarySearchFunc(sums, c, compareCounters)
		if !found {
			names++
		} else if overflows(sums[i].Value, c.Value) {
			return sentence.CounterOverflow
		}
	}
	if names > maxJobCounters {
		return fmt.Sprintf(sentence.TooManyCounters, maxJobCounters)
	}
	return ""
}

func overflows(a, b int64) bool {
	return b > 0 && a > math.MaxInt64-b || b < 0 && a < math.MinInt64-b
}

// addCounters adds to, or takes from, a job's sorted counters.
func (t *txn) addCounters(sums, counters []*api.Counter, sign int64) []*api.Counter {
	for _, c := range counters {
		i, found := slices.BinarySearchFunc(sums, c, compareCounters)
		if found {
			sums[i].Value += sign * c.Value
		} else if sign > 0 && (len(sums) < maxJobCounters || !t.atVersion1()) {
			sums = slices.Insert(sums, i, &api.Counter{Group: c.Group, Name: c.Name, Value: c.Value})
		}
	}
	return sums
}
