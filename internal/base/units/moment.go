package units

import (
	"fmt"
	"strings"
	"time"
)

// ParseMoment reads an age such as 30d, a time, a date or a month. Those are in UTC unless they name an offset.
// A date or a month runs from start to end; for the others, the two are the same.
func ParseMoment(text string, now time.Time) (start, end time.Time, err error) {
	text = strings.TrimSpace(text)
	if age, err := ParseDuration(strings.TrimSuffix(text, " ago")); err == nil {
		return now.Add(-age), now.Add(-age), nil
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, date.AddDate(0, 0, 1), nil
	}
	if month, err := time.Parse("2006-01", text); err == nil {
		return month, month.AddDate(0, 1, 0), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04"} {
		if moment, err := time.Parse(layout, strings.ToUpper(text)); err == nil {
			return moment, moment, nil
		}
	}
	return start, end, fmt.Errorf("%.32q is not a time; write an age such as 2h, or a date in UTC such as 2026-01-31 or 2026-01-31 09:00", text)
}
