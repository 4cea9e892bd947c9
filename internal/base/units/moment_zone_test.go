package units

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func TestAMomentIsInItsZoneThroughClockChanges(t *testing.T) {
	for _, c := range []struct{ zone, text, start, end string }{
		{"Europe/Berlin", "2026-01-31 09:00", "2026-01-31T08:00:00Z", "2026-01-31T08:00:00Z"},
		{"Europe/Berlin", "2026-01-31 09:00-05:00", "2026-01-31T14:00:00Z", "2026-01-31T14:00:00Z"},
		{"Europe/Berlin", "2026-03", "2026-02-28T23:00:00Z", "2026-03-31T22:00:00Z"},
		// A time that is skipped is the first instant after the gap, and one that is repeated is its first occurrence.
		{"Europe/Berlin", "2026-03-29T02:30", "2026-03-29T01:00:00Z", "2026-03-29T01:00:00Z"},
		{"Europe/Berlin", "2026-10-25T02:30", "2026-10-25T00:30:00Z", "2026-10-25T00:30:00Z"},
		{"America/New_York", "2026-03-08T02:30", "2026-03-08T07:00:00Z", "2026-03-08T07:00:00Z"},
		{"America/New_York", "2026-11-01T01:30", "2026-11-01T05:30:00Z", "2026-11-01T05:30:00Z"},
		// This day has no midnight.
		{"America/Sao_Paulo", "2018-11-04", "2018-11-04T03:00:00Z", "2018-11-05T02:00:00Z"},
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		start, end, err := ParseMomentIn(c.text, time.Time{}, zone)
		if err != nil || start.UTC().Format(time.RFC3339) != c.start || end.UTC().Format(time.RFC3339) != c.end {
			t.Errorf("%s in %s runs from %s to %s (%v), want %s to %s", c.text, c.zone, start.UTC(), end.UTC(), err, c.start, c.end)
		}
	}
}
