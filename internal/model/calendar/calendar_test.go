package calendar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
)

func mustLine(t *testing.T, line, zone string) *Calendar {
	t.Helper()
	c, err := New(&api.Timing{Cron: line, TimeZone: zone})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func instant(t *testing.T, text string) int64 {
	t.Helper()
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return at.Unix()
}

func TestTheSlotsOfALine(t *testing.T) {
	for _, c := range []struct{ about, line, zone, after, want string }{
		{"01:30 comes before the gap", "30 1 * * *", "America/New_York", "2026-03-07T12:00:00Z", "2026-03-08T01:30:00-05:00 2026-03-09T01:30:00-04:00"},
		{"02:30 is skipped", "30 2 * * *", "America/New_York", "2026-03-07T12:00:00Z", "2026-03-08T03:00:00-04:00 2026-03-09T02:30:00-04:00"},
		{"01:30 is repeated", "30 1 * * *", "America/New_York", "2026-10-31T12:00:00Z", "2026-11-01T01:30:00-04:00 2026-11-02T01:30:00-05:00"},
		{"02:30 follows the repeat", "30 2 * * *", "America/New_York", "2026-10-31T12:00:00Z", "2026-11-01T02:30:00-05:00 2026-11-02T02:30:00-05:00"},
		{"02:30 is repeated", "30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z", "2026-10-25T02:30:00+02:00 2026-10-26T02:30:00+01:00"},
		{"from within the repeat", "30 2 * * *", "Europe/Berlin", "2026-10-25T02:10:00+01:00", "2026-10-26T02:30:00+01:00"},
		{"several times in one gap", "0,30 2,3 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "2026-03-29T03:00:00+02:00 2026-03-29T03:30:00+02:00 2026-03-30T02:00:00+02:00"},
		{"any hour, over the gap", "30 * * * *", "Europe/Berlin", "2026-03-29T01:00:00+01:00", "2026-03-29T01:30:00+01:00 2026-03-29T03:30:00+02:00"},
		{"any hour, over the repeat", "30 * * * *", "Europe/Berlin", "2026-10-25T02:00:00+02:00", "2026-10-25T02:30:00+02:00 2026-10-25T02:30:00+01:00 2026-10-25T03:30:00+01:00"},
		{"midnight is skipped", "@daily", "America/Santiago", "2026-09-05T12:00:00Z", "2026-09-06T01:00:00-03:00 2026-09-07T00:00:00-03:00"},
		{"midnight is repeated", "0 0 * * *", "America/Havana", "2026-10-31T12:00:00Z", "2026-11-01T00:00:00-04:00 2026-11-02T00:00:00-05:00"},
		{"a change of half an hour", "15 2 * * *", "Australia/Lord_Howe", "2026-10-03T00:00:00Z", "2026-10-04T02:30:00+11:00 2026-10-05T02:15:00+11:00"},
		{"a whole day is skipped", "0 12 * * *", "Pacific/Apia", "2011-12-29T13:00:00-10:00", "2011-12-31T00:00:00+14:00 2011-12-31T12:00:00+14:00"},
		{"the day or the weekday", "0 0 13 * fri", "", "2026-01-08T00:00:00Z", "2026-01-09T00:00:00Z 2026-01-13T00:00:00Z 2026-01-16T00:00:00Z"},
		{"Sunday as 7", "0 0 * * 7", "", "2026-01-01T00:00:00Z", "2026-01-04T00:00:00Z 2026-01-11T00:00:00Z"},
		{"a range up to Sunday", "0 0 * * SAT-SUN", "", "2026-01-01T00:00:00Z", "2026-01-03T00:00:00Z 2026-01-04T00:00:00Z 2026-01-10T00:00:00Z"},
		{"steps up to Sunday", "0 0 * * 3-7/2", "", "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z 2026-01-04T00:00:00Z 2026-01-07T00:00:00Z"},
		{"a century with no leap day", "0 0 29 feb *", "", "2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"},
		{"a zone as it is typed", " 0\t9  * * * ", "america/new york", "2026-01-01T00:00:00Z", "2026-01-01T09:00:00-05:00"},
	} {
		times, want := mustLine(t, c.line, c.zone), strings.Fields(c.want)
		var got []string
		for slot := range times.Upcoming(instant(t, c.after), len(want)) {
			got = append(got, times.Format(slot))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", c.about, got, want)
		}
	}
}

func TestABadTimingIsRefusedWithItsCause(t *testing.T) {
	for want, timing := range map[string]*api.Timing{
		"never matches":                  {Cron: "0 0 30 2 *"},
		"none of its months":             {Cron: "0 0 31 4,6 *"},
		"has 6 fields":                   {Cron: "0 0 0 * * *"},
		"hour is from 0 to 23":           {Cron: "0 24 * * *"},
		"weekday is from 0 to 7":         {Cron: "0 0 * * 8"},
		"empty field":                    {Cron: ", * * * *"},
		"--tz":                           {Cron: "TZ=UTC 0 0 * * *"},
		"--every":                        {Cron: "@every 1h"},
		"the names are":                  {Cron: "@reboot"},
		`did you mean "Europe/Berlin"`:   {Cron: "@daily", TimeZone: "Berlin"},
		`"Local" is not a time zone`:     {Cron: "@daily", TimeZone: "Local"},
		"either a cron line or an inter": {},
		"has no time zone":               {Every: durationpb.New(time.Hour), TimeZone: "UTC"},
		"whole seconds":                  {Every: durationpb.New(1500 * time.Millisecond)},
	} {
		if _, err := New(timing); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %s", timing, err, want)
		}
	}
}

func TestEveryZoneLoads(t *testing.T) {
	for _, name := range Zones() {
		if zone, err := Zone(name); err != nil || zone.String() != name {
			t.Errorf("%s: %v, %v", name, zone, err)
		}
	}
	if len(Zones()) < 500 {
		t.Errorf("there are only %d zones", len(Zones()))
	}
}

// The reference reads the zone's clock at each minute, as cron does.
func TestSlotsAgreeWithAWalkOverEachMinute(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 150 {
		line := fmt.Sprint(pick("0", "30", "*/20", "59"), " ", pick("*", "0", "1", "2", "0-3", "23"), " * * ", pick("*", "*", "sun", "sat,mon"))
		c := mustLine(t, line, pick("Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca", "America/Nuuk"))
		_, change := time.Date(2020+random.IntN(6), time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, c.zone).ZoneBounds()
		from, to := change.Unix()-60*random.Int64N(6000), change.Unix()+60*random.Int64N(6000)
		matches := func(onClock int64) bool {
			return c.matchesDay(onClock/secondsPerDay) && hasBit(c.line.Hour, onClock/3600%24) && hasBit(c.line.Minute, onClock/60%60)
		}
		var want []int64
		latest := from - 7200 + c.offsetAt(from-7200)
		for at := from - 7140; at <= to; at += 60 {
			onClock := at + c.offsetAt(at)
			fires := false
			for ; latest < onClock; latest += 60 {
				fires = fires || matches(latest+60)
			}
			if c.line.Hour&wildcard != 0 {
				fires = matches(onClock)
			}
			if fires && at >= from {
				want = append(want, at)
			}
		}
		got := slices.Collect(c.Upcoming(from-1, len(want)+1))
		if !slices.Equal(got[:len(want)], want) || got[len(want)] <= to || c.Count(from, to) != int64(len(want)) || len(want) > 0 && c.Latest(to) != want[len(want)-1] {
			t.Fatalf("%s from %s: got %v and a count of %d, want %v", Describe(c.Timing), c.Format(from), got, c.Count(from, to), want)
		}
	}
}

// If this fails, the library has been mended, and docs/workarounds.md says what can go.
func TestCronMistakesClockChangesAndSunday(t *testing.T) {
	line, err := cron.ParseStandard("TZ=UTC 30 2 * * *")
	if err != nil {
		t.Fatal(err)
	}
	berlin := mustLine(t, "@daily", "Europe/Berlin")
	line.(*cron.SpecSchedule).Location = berlin.zone
	if next := line.Next(berlin.Time(instant(t, "2026-03-28T12:00:00Z"))); next.Day() != 30 {
		t.Errorf("it runs a skipped time, at %s", next)
	}
	if next := line.Next(berlin.Time(instant(t, "2026-10-25T02:30:00+02:00"))); next.Day() != 25 {
		t.Errorf("it runs a repeated time once, and next at %s", next)
	}
	if _, err := cron.ParseStandard("0 0 * * 7"); err == nil {
		t.Error("it knows weekday 7")
	}
}
