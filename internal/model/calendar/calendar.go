// Package calendar works out a schedule's slots, which are times in seconds since 1970.
//
// A time that a clock change skips is a slot at the first instant after the gap, and one that it repeats is a
// slot at its first occurrence. A line with * for its hour follows real time instead.
package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// Never is later than every slot.
const Never = math.MaxInt64

const (
	secondsPerDay = 24 * 60 * 60
	maxEvery      = 366 * 24 * time.Hour
)

// Calendar is a checked timing. It is safe for concurrent use.
type Calendar struct {
	// Timing is in its one spelling, so two that mean the same are equal unless their cron lines differ.
	Timing *api.Timing
	zone   *time.Location
	// every is 0 for a cron line.
	every int64
	line  *cron.SpecSchedule
}

// New says what is wrong with a timing, or returns its calendar.
func New(timing *api.Timing) (*Calendar, error) {
	switch {
	case (timing.GetCron() == "") == (timing.GetEvery() == nil):
		return nil, errors.New("a schedule needs either a cron line or an interval, such as --cron '30 2 * * *' or --every 1h")
	case timing.Every != nil && timing.TimeZone != "":
		return nil, errors.New("an interval follows real time, and has no time zone; for a time of day, use a cron line")
	case timing.Every != nil:
		return newInterval(timing.Every)
	}
	zone, err := Zone(timing.TimeZone)
	if err != nil {
		return nil, err
	}
	text := strings.Join(strings.Fields(timing.Cron), " ")
	line, err := parseLine(text)
	if err != nil {
		return nil, err
	}
	c := &Calendar{Timing: &api.Timing{Cron: text, TimeZone: zone.String()}, zone: zone, line: line}
	if !c.matchesSomeDay() {
		return nil, fmt.Errorf("the cron line %q never matches, since none of its months has such a day", text)
	}
	return c, nil
}

func newInterval(every *durationpb.Duration) (*Calendar, error) {
	if every.Nanos != 0 || every.Seconds < 1 || every.AsDuration() > maxEvery {
		return nil, fmt.Errorf("an interval is whole seconds, from 1s to %s, not %s", units.Duration(maxEvery), every.AsDuration())
	}
	return &Calendar{Timing: &api.Timing{Every: every}, zone: time.UTC, every: every.Seconds}, nil
}

// Time returns a slot in the calendar's zone.
func (c *Calendar) Time(slot int64) time.Time { return time.Unix(slot, 0).In(c.zone) }

// Format writes a slot in RFC 3339.
func (c *Calendar) Format(slot int64) string { return c.Time(slot).Format(time.RFC3339) }

// MostPerHour returns how many slots an hour has at most, and at least 1.
func (c *Calendar) MostPerHour() int64 {
	if c.line != nil {
		return countBits(c.line.Minute)
	}
	return (3600 + c.every - 1) / c.every
}

// Next returns the first slot after a time.
func (c *Calendar) Next(after int64) int64 {
	if c.line == nil {
		return (floorDiv(after, c.every) + 1) * c.every
	}
	first := floorDiv(after, secondsPerDay) - 1
	for day := first; day < first+longestGapDays; day++ {
		slots := c.slotsOn(day)
		if i, _ := slices.BinarySearch(slots, after+1); i < len(slots) {
			return slots[i]
		}
	}
	return Never
}

// Latest returns the last slot that is not after a time.
func (c *Calendar) Latest(until int64) int64 {
	if c.line == nil {
		return floorDiv(until, c.every) * c.every
	}
	last := floorDiv(until, secondsPerDay) + 1
	for day := last; day > last-longestGapDays; day-- {
		slots := c.slotsOn(day)
		if i, _ := slices.BinarySearch(slots, until+1); i > 0 {
			return slots[i-1]
		}
	}
	return -Never
}

// Count returns how many slots lie from one time up to and including another. It costs by the days, not by the slots.
func (c *Calendar) Count(from, to int64) (count int64) {
	if to < from {
		return 0
	} else if c.line == nil {
		return floorDiv(to, c.every) - floorDiv(from-1, c.every)
	}
	first, last := floorDiv(from, secondsPerDay), floorDiv(to, secondsPerDay)
	counted := from - 1
	for day := first - 1; day <= last+1; day++ {
		if !c.matchesDay(day) {
			continue
		}
		if before, after := c.offsetsAround(day); before == after && first+1 < day && day < last-1 {
			count += countBits(c.line.Hour) * countBits(c.line.Minute)
			continue
		}
		// A gap at midnight moves one day's slot onto the next day's first.
		for _, slot := range c.slotsOn(day) {
			if counted < slot && slot <= to {
				count, counted = count+1, slot
			}
		}
	}
	return count
}

// Upcoming yields the slots after a time.
func (c *Calendar) Upcoming(after int64, count int) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for range count {
			after = c.Next(after)
			if after == Never || !yield(after) {
				return
			}
		}
	}
}

func floorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}

// Describe puts a timing into a few words.
func Describe(timing *api.Timing) string {
	if timing.GetEvery() != nil {
		return "every " + units.Duration(timing.Every.AsDuration())
	}
	return timing.GetCron() + " " + cmp.Or(timing.GetTimeZone(), "UTC")
}
