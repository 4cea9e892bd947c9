package usage

import (
	"iter"
	"slices"

	"example.com/jobtracker/internal/model/statepb"
)

// millis is the unit of all times here. Wall time counts from 1970.
type millis = int64

// The lengths of periods, and how long each lasts after its end.
const (
	Hour      = millis(3_600_000)
	Day       = 24 * Hour
	HoursKept = 72 * Hour
	DaysKept  = 400 * Day

	// clockSlack is more than lies between a leader's readings of its two clocks.
	clockSlack = 250
	// maxOffsets is reached by failovers, each of which loses the replicated clock some time.
	maxOffsets = 64
)

// Kept returns how long the periods of a length are kept.
func Kept(length int64) int64 {
	if length == Hour {
		return HoursKept
	}
	return DaysKept
}

// Floor returns the start of the period that holds a time.
func Floor(wall, length int64) int64 { return wall - (wall%length+length)%length }

// Ceil returns the first start of a period that is not before a time.
func Ceil(wall, length int64) int64 { return Floor(wall+length-1, length) }

// Follow returns a calendar that gives a time on the replicated clock the date that the leader gave it.
// That is mostly the same one, which it never changes. A nil calendar begins there.
func Follow(calendar *statepb.UsageCalendar, at, wall int64) *statepb.UsageCalendar {
	offsets := calendar.GetOffsets()
	if n := len(offsets); n > 0 && distance(wall-at, offsets[n-1].Millis) <= clockSlack {
		return calendar
	}
	offsets = slices.Clone(offsets)
	if len(offsets) >= maxOffsets {
		least := smallestStep(offsets)
		offsets = slices.Delete(offsets, least, least+1)
	}
	return &statepb.UsageCalendar{Offsets: append(offsets, &statepb.UsageCalendar_Offset{SinceAt: at, Millis: wall - at})}
}

func distance(a, b int64) int64 { return max(a-b, b-a) }

// smallestStep returns the offset that differs least from the one before it.
func smallestStep(offsets []*statepb.UsageCalendar_Offset) int {
	step := func(i int) int64 { return distance(offsets[i].Millis, offsets[i-1].Millis) }
	least := 1
	for i := 2; i < len(offsets); i++ {
		if step(i) < step(least) {
			least = i
		}
	}
	return least
}

// Began returns the wall time at which counting began.
func Began(calendar *statepb.UsageCalendar) int64 {
	return calendar.Offsets[0].SinceAt + calendar.Offsets[0].Millis
}

// Span is a stretch of time, which begins At on the replicated clock and at Wall by the calendar.
type Span struct{ At, Wall, Millis int64 }

// Cut returns a span's first n milliseconds, as many as it has, and the rest.
func (s Span) Cut(n millis) (first, rest Span) {
	n = min(max(n, 0), s.Millis)
	return Span{s.At, s.Wall, n}, Span{s.At + n, s.Wall + n, s.Millis - n}
}

// Spans dates the time for which an attempt held its room, as far as that lies after counting began. It also returns how long all of it was.
//
// The replicated clock stands still while there is no leader, and tasks run on. So if an attempt's node says that it
// ran for longer, that is believed for as much as the wall clock has gained meanwhile.
func Spans(calendar *statepb.UsageCalendar, from, to, runMillis int64) (spans []Span, length millis) {
	offsets := calendar.GetOffsets()
	length = to - from
	for i, offset := range offsets {
		if i > 0 && from < offset.SinceAt && offset.SinceAt <= to {
			if missed := min(offset.Millis-offsets[i-1].Millis, runMillis-length); missed > 0 {
				spans = append(spans, Span{offset.SinceAt - missed, offset.SinceAt - missed + offset.Millis, missed})
				length += missed
			}
		}
		start, end := max(from, offset.SinceAt), to
		if i+1 < len(offsets) {
			end = min(to, offsets[i+1].SinceAt)
		}
		if start < end {
			spans = append(spans, Span{start, start + offset.Millis, end - start})
		}
	}
	return spans, length
}

// ByPeriod yields the parts of a span that lie in each hour or day, with the start of that.
func (s Span) ByPeriod(length int64) iter.Seq2[int64, Span] {
	return func(yield func(int64, Span) bool) {
		for rest := s; rest.Millis > 0; {
			start := Floor(rest.Wall, length)
			var part Span
			part, rest = rest.Cut(start + length - rest.Wall)
			if !yield(start, part) {
				return
			}
		}
	}
}

// Charge is what one attempt took in one queue for one span.
type Charge struct {
	User, Queue string
	Tags        map[string]string
	Rate        Amounts
	Span
}
