package mapreduce

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"example.com/jobtracker/api"
)

const (
	maxTaskCounters     = 450 // of a task's commands, which leaves room under an attempt's 500 for ours
	maxCounterNameBytes = 256 // of a group, and of a name
)

var (
	errTooManyCounters = fmt.Errorf("the task has more than the limit of %d counters", maxTaskCounters)
	errCounterName     = fmt.Errorf("a counter's group or name is over the limit of %d bytes", maxCounterNameBytes)
	errCounterOverflow = errors.New("a counter has passed the limit of a signed 64-bit number")
)

// Counters holds values by group, then by name.
type Counters map[string]map[string]int64

// Add adds n to one counter.
func (c Counters) Add(group, name string, n int64) {
	if c[group] == nil {
		c[group] = map[string]int64{}
	}
	c[group][name] += n
}

// Merge adds all of other.
func (c Counters) Merge(other Counters) {
	for group, names := range other {
		for name, n := range names {
			c.Add(group, name, n)
		}
	}
}

// List returns the counters by group and name.
func (c Counters) List() (list []*api.Counter) {
	for _, group := range slices.Sorted(maps.Keys(c)) {
		for _, name := range slices.Sorted(maps.Keys(c[group])) {
			list = append(list, &api.Counter{Group: group, Name: name, Value: c[group][name]})
		}
	}
	return list
}

func wraps(value, n int64) bool { return (value+n < value) != (n < 0) }

func (c Counters) distinct() (count int) {
	for _, names := range c {
		count += len(names)
	}
	return count
}

// addReported is Add for a command's counters, which have limits.
func (c Counters) addReported(group, name string, n int64) error {
	var err error
	switch value, seen := c[group][name]; {
	case max(len(group), len(name)) > maxCounterNameBytes:
		err = errCounterName
	case !seen && c.distinct() == maxTaskCounters:
		err = errTooManyCounters
	case wraps(value, n):
		err = errCounterOverflow
	default:
		c.Add(group, name, n)
		return nil
	}
	return fmt.Errorf("%w, at %.100q in %.100q; count such things in the output", err, name, group)
}

// counterName spells out the bytes that are not UTF-8, so that names which differ in them stay apart.
func counterName(raw []byte) string {
	if utf8.Valid(raw) {
		return string(raw)
	}
	var name strings.Builder
	for len(raw) > 0 {
		c, size := utf8.DecodeRune(raw)
		if c == utf8.RuneError && size == 1 {
			fmt.Fprintf(&name, `\x%02x`, raw[0])
		} else {
			name.WriteRune(c)
		}
		raw = raw[size:]
	}
	return name.String()
}
