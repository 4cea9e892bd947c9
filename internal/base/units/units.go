// Package units reads sizes, durations and lists as people type them, and writes them as people read them.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/lazy"
)

var quantity = lazy.Regexp(`^(\d+\.?\d*|\.\d+)\s*([a-zµ]*)\s*`)

// ParseBytes reads 512M, 2GiB, 1.5g or "64 kb". Every unit is a power of 1024, as in Hadoop
// and Slurm. Those two read a bare number as megabytes and others as bytes, so only 0 may be bare.
func ParseBytes(text string) (int64, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if m := quantity().FindStringSubmatch(rest); m != nil && len(m[0]) == len(rest) {
		value, _ := strconv.ParseFloat(m[1], 64)
		if m[2] == "" && value != 0 {
			return 0, fmt.Errorf("the size %q needs a unit, such as %sM or %sG", text, m[1], m[1])
		}
		for power, prefix := range []string{"", "k", "m", "g", "t", "p"} {
			if m[2] == prefix || m[2] == prefix+"b" || (power > 0 && (m[2] == prefix+"i" || m[2] == prefix+"ib")) {
				if bytes := value * math.Pow(1024, float64(power)); bytes < 1<<62 {
					return int64(math.Round(bytes)), nil
				}
			}
		}
	}
	return 0, fmt.Errorf("%q is not a size; write one like 512M, 2GiB or 1.5g", text)
}

// Bytes writes a size to at most two decimals, such as 1.5 GiB.
func Bytes(n int64) string {
	value, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB", "PiB"} {
		if math.Abs(value) < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strconv.FormatFloat(math.Round(value*100)/100, 'f', -1, 64) + " " + unit
}

const day = 24 * time.Hour

func durationUnit(name string) time.Duration {
	switch name {
	case "us", "µs":
		return time.Microsecond
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	}
	return 0
}

// ParseDuration reads 90m, 1d, 1h30m, 1.5h or "2 days". Only 0 may lack a unit.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if value, err := strconv.ParseUint(rest, 10, 64); err == nil {
		if value == 0 {
			return 0, nil
		}
		return 0, fmt.Errorf("the duration %q needs a unit, such as %ss or %sm", text, rest, rest)
	}
	var total float64
	for {
		m := quantity().FindStringSubmatch(rest)
		if m == nil || durationUnit(m[2]) == 0 {
			return 0, fmt.Errorf("%q is not a duration; write one like 30s, 90m, 1h30m or 1d", text)
		}
		value, _ := strconv.ParseFloat(m[1], 64)
		total += value * float64(durationUnit(m[2]))
		if total >= 1<<62 {
			return 0, fmt.Errorf("the duration %q is over a century", text)
		}
		rest = rest[len(m[0]):]
		if rest == "" {
			return time.Duration(math.Round(total)), nil
		}
	}
}

// Duration writes a duration in its two largest units, such as 1h30m, 4.2s or 35ms.
func Duration(d time.Duration) string {
	pair := func(large time.Duration, largeName string, small time.Duration, smallName string) string {
		if d%large < small {
			return fmt.Sprintf("%d%s", d/large, largeName)
		}
		return fmt.Sprintf("%d%s%d%s", d/large, largeName, d%large/small, smallName)
	}
	switch {
	case d >= day:
		return pair(day, "d", time.Hour, "h")
	case d >= time.Hour:
		return pair(time.Hour, "h", time.Minute, "m")
	case d >= time.Minute:
		return pair(time.Minute, "m", time.Second, "s")
	case d >= time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	}
	return d.Round(time.Millisecond).String()
}

// List reads a comma list. It drops the space around items, and empty ones.
func List(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item := strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Cut returns a text of at most limit bytes, marked at its end if it was longer.
func Cut(text string, limit int) string {
	const marker = "… (cut)"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(marker)], "") + marker
}
