package units

import (
	"fmt"
	"strings"
	"time"
)

// ParseMoment is ParseMomentIn for UTC.
func ParseMoment(text string, now time.Time) (start, end time.Time, err error) {
	return ParseMomentIn(text, now, time.UTC)
}

// ParseMomentIn reads an age such as 30d, a time, a date or a month. Those are in a zone unless they name an offset.
// A date or a month runs from start to end; for the others, the two are the same.
func ParseMomentIn(text string, now time.Time, zone *time.Location) (start, end time.Time, err error) {
	text = strings.TrimSpace(text)
	if age, err := ParseDuration(strings.TrimSuffix(text, " ago")); err == nil {
		return now.Add(-age), now.Add(-age), nil
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return inZone(date, zone), inZone(date.AddDate(0, 0, 1), zone), nil
	}
	if month, err := time.Parse("2006-01", text); err == nil {
		return inZone(month, zone), inZone(month.AddDate(0, 1, 0), zone), nil
	}
	withT := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if moment, err := time.Parse(layout+"Z07:00", withT); err == nil {
			return moment, moment, nil
		}
		if reading, err := time.Parse(layout, withT); err == nil {
			return inZone(reading, zone), inZone(reading, zone), nil
		}
	}
	return start, end, fmt.Errorf("%.32q is not a time; write an age such as 2h, or a date in %s such as 2026-01-31 or 2026-01-31 09:00", text, zone)
}

// inZone returns when a zone's clocks first show a reading, which is given in UTC, or else when they jump past it.
// time.Date would choose either side of a clock change.
func inZone(reading time.Time, zone *time.Location) time.Time {
	var instant time.Time
	for _, side := range []time.Duration{-day, day} {
		_, offset := reading.Add(side).In(zone).Zone()
		instant = reading.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := instant.Zone(); actual == offset {
			return instant
		}
	}
	_, change := instant.ZoneBounds()
	return change
}
