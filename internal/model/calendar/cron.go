package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/model/describe"
)

// A day here is a date on the zone's own clock, counted from 1970-01-01.

const (
	// longestGapDays is more than lies between two leap days, which is the longest that a line can wait.
	longestGapDays = 8*366 + 3
	maxLineBytes   = 1024
	// wildcard is the bit that the parser sets in a field of *.
	wildcard = 1 << 63
)

const cronFields = "minute, hour, day of the month, month and weekday, as in '30 2 * * mon-fri'"

// parseLine takes from the library only which values each field has. Its own search for the next time runs a repeated one
// twice and a skipped one never (docs/workarounds.md, "Clock changes lose and double times").
func parseLine(text string) (*cron.SpecSchedule, error) {
	fields := strings.Fields(strings.ToLower(text))
	switch {
	case len(text) > maxLineBytes:
		return nil, fmt.Errorf("a cron line is at most %d bytes", maxLineBytes)
	case strings.Contains(text, "="):
		return nil, errors.New("a cron line holds no setting; give its time zone by itself, as in --tz Europe/Berlin")
	case strings.HasPrefix(text, "@every"):
		return nil, errors.New("an interval is no cron line; give it by itself, as in --every 1h")
	case len(fields) == 1 && strings.HasPrefix(text, "@"):
	case len(fields) != 5:
		return nil, fmt.Errorf("the cron line %.80q has %s, and needs 5: %s", text, describe.Plural(len(fields), "field"), cronFields)
	default:
		fields[4] = sundayAsZero(fields[4])
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil && len(fields) == 1 {
		return nil, fmt.Errorf("%.80q is not a cron line; the names are @hourly, @daily, @weekly, @monthly and @yearly", text)
	} else if err != nil {
		return nil, blameField(text, fields)
	}
	line := parsed.(*cron.SpecSchedule)
	if slices.Contains([]uint64{line.Minute, line.Hour, line.Dom, line.Month, line.Dow}, 0) {
		return nil, fmt.Errorf("the cron line %.80q has an empty field; it needs %s", text, cronFields)
	}
	return line, nil
}

func blameField(text string, fields []string) error {
	allowed := []string{"minute is from 0 to 59", "hour is from 0 to 23", "day of the month is from 1 to 31", "month is from 1 to 12, or jan to dec", "weekday is from 0 to 7, or sun to sat"}
	for i, field := range fields {
		alone := strings.Fields("* * * * *")
		alone[i] = field
		if _, err := cron.ParseStandard(strings.Join(alone, " ")); err != nil {
			return fmt.Errorf("the cron line %.80q cannot have %.32q there: a %s, in forms such as 5, 1-5, 1,3 or */2", text, strings.Fields(text)[i], allowed[i])
		}
	}
	return fmt.Errorf("%.80q is not a cron line; it needs %s", text, cronFields)
}

var endsOnSunday = lazy.Regexp(`^(\w+)-(?:7|sun)(?:/(\d+))?$`)

// sundayAsZero rewrites the weekdays for the library, in which the week has no day 7.
func sundayAsZero(field string) string {
	parts := strings.Split(field, ",")
	for i, part := range parts {
		match := endsOnSunday().FindStringSubmatch(part)
		if part == "7" || part == "7-7" {
			parts[i] = "0"
		} else if match != nil && part != "sun-sun" {
			first, err := strconv.Atoi(match[1])
			if err != nil {
				first = slices.Index([]string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}, match[1])
			}
			step, _ := strconv.Atoi(cmp.Or(match[2], "1")) // The library refuses a bad one.
			parts[i] = fmt.Sprintf("%s-6/%d", match[1], step)
			if step > 0 && (7-first)%step == 0 {
				parts[i] += ",0"
			}
		}
	}
	return strings.Join(parts, ",")
}

func countBits(field uint64) int64 { return int64(bits.OnesCount64(field &^ wildcard)) }

func hasBit(field uint64, value int64) bool { return field>>value&1 == 1 }

// matchesDay takes either the day of the month or the weekday, if the line restricts both.
func (c *Calendar) matchesDay(day int64) bool {
	date := time.Unix(day*secondsPerDay, 0).UTC()
	_, month, dayOfMonth := date.Date()
	inMonth, inWeek := hasBit(c.line.Dom, int64(dayOfMonth)), hasBit(c.line.Dow, int64(date.Weekday()))
	if !hasBit(c.line.Month, int64(month)) {
		return false
	} else if (c.line.Dom|c.line.Dow)&wildcard != 0 {
		return inMonth && inWeek
	}
	return inMonth || inWeek
}

func (c *Calendar) matchesSomeDay() bool {
	const leapYear = 2 * 365 // 1972
	for day := range int64(366) {
		if c.matchesDay(leapYear + day) {
			return true
		}
	}
	return false
}

func (c *Calendar) offsetAt(instant int64) int64 {
	_, offset := c.Time(instant).Zone()
	return int64(offset)
}

// offsetsAround returns the zone's offsets before and after all instants that a day may have. No zone changes twice between them.
func (c *Calendar) offsetsAround(day int64) (before, after int64) {
	return c.offsetAt((day - 1) * secondsPerDay), c.offsetAt((day + 2) * secondsPerDay)
}

// slotsOn returns a day's slots in order.
func (c *Calendar) slotsOn(day int64) (slots []int64) {
	if !c.matchesDay(day) {
		return nil
	}
	before, after := c.offsetsAround(day)
	change := int64(Never)
	if start := (day - 1) * secondsPerDay; before != after {
		change = start + int64(sort.Search(3*secondsPerDay, func(i int) bool { return c.offsetAt(start+int64(i)) == after }))
	}
	followsRealTime := c.line.Hour&wildcard != 0
	for minute := range int64(24 * 60) {
		if !hasBit(c.line.Hour, minute/60) || !hasBit(c.line.Minute, minute%60) {
			continue
		}
		onClock := day*secondsPerDay + minute*60
		occursBefore, occursAfter := onClock-before < change, onClock-after >= change
		if occursBefore {
			slots = append(slots, onClock-before)
		}
		if occursAfter && (!occursBefore || followsRealTime) {
			slots = append(slots, onClock-after)
		}
		if !occursBefore && !occursAfter && !followsRealTime {
			slots = append(slots, change)
		}
	}
	slices.Sort(slots)
	return slices.Compact(slots)
}
