package conf

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"example.com/jobtracker/internal/base/units"
)

// values reads typed settings, and gathers what is wrong with them.
type values struct {
	settings    map[string]string
	known       []string // every name that was asked for
	problems    []error
	ineffective []error
	warnings    []string
}

func (v *values) refuse(format string, args ...any) {
	v.problems = append(v.problems, fmt.Errorf(format, args...))
}

// cannotApply notes a setting that a job could run without. See Config.Ineffective.
func (v *values) cannotApply(format string, args ...any) {
	v.ineffective = append(v.ineffective, fmt.Errorf(format, args...))
}

func (v *values) warn(format string, args ...any) {
	v.warnings = append(v.warnings, fmt.Sprintf(format, args...))
}

func (v *values) text(name, fallback string) string {
	v.known = append(v.known, name)
	if value := v.settings[name]; value != "" {
		return value
	}
	return fallback
}

func (v *values) word(name, fallback string) string {
	return strings.TrimSpace(v.text(name, fallback))
}

// separator is text for a setting in which people write \t for a tab.
func (v *values) separator(name, fallback string) string {
	value := v.text(name, fallback)
	if strings.Contains(value, `\t`) || strings.Contains(value, `\n`) {
		v.warn(`%s is the characters %s: as in Hadoop, a backslash escapes nothing. In bash, write $'%s'`, name, value, value)
	}
	return value
}

func (v *values) number(name string, fallback, least, most int64) int64 {
	word := v.word(name, "")
	if word == "" {
		return fallback
	}
	base := 10
	if strings.HasPrefix(strings.ToLower(strings.TrimPrefix(word, "-")), "0x") {
		base = 0
	}
	n, err := strconv.ParseInt(word, base, 64)
	if err != nil || n < least || n > most {
		v.refuse("%s must be a whole number from %d to %d, not %.100q", name, least, most, word)
		return fallback
	}
	return n
}

func (v *values) count(name string, fallback, least, most int) int {
	return int(v.number(name, int64(fallback), int64(least), int64(most)))
}

// size reads bytes, with or without a suffix such as m; it is 0 when unset.
func (v *values) size(name string) int64 {
	if word := v.word(name, ""); strings.ContainsAny(word, "kKmMgGtT") {
		if n, err := units.ParseBytes(word); err == nil {
			return n
		}
	}
	return v.number(name, 0, 0, math.MaxInt64)
}

func (v *values) flag(name string, fallback bool) bool {
	switch word := strings.ToLower(v.word(name, "")); word {
	case "true", "false":
		return word == "true"
	case "":
	default:
		v.cannotApply("%s must be true or false, not %.100q", name, word)
	}
	return fallback
}

func (v *values) fraction(name string, fallback float64) float64 {
	word := v.word(name, "")
	if word == "" {
		return fallback
	}
	if f, err := strconv.ParseFloat(strings.TrimRight(word, "fF"), 64); err == nil && f >= 0 && f <= 1 {
		return f
	}
	v.refuse("%s must be a number from 0 to 1, not %.100q", name, word)
	return fallback
}

// class returns which of the stock classes a setting names, by its last word, or "" if it is unset.
func (v *values) class(name string, stock ...string) string {
	return v.stockClass(name, v.word(name, ""), stock)
}

func (v *values) stockClass(name, class string, stock []string) string {
	short := class[strings.LastIndexByte(class, '.')+1:]
	if class == "" || slices.Contains(stock, short) && (class == short || strings.HasPrefix(class, "org.apache.hadoop.")) {
		return short
	}
	offer := "remove the setting"
	if len(stock) > 0 {
		offer = "the built-in choices are " + strings.Join(stock, ", ")
	}
	v.refuse("the Java class %.200s (%s) is not supported, since no Java runs here; %s", class, name, offer)
	return ""
}

// finishKnown completes and sorts the known names, once every setting has been read.
func (v *values) finishKnown() {
	for current, old := range oldNames {
		v.known = append(v.known, current, old)
	}
	v.known = append(v.known, Framework)
	slices.Sort(v.known)
}

// warnOfTypos points out settings that are one slip away from a known one.
func (v *values) warnOfTypos() {
	for name := range v.settings {
		if _, known := slices.BinarySearch(v.known, name); known {
			continue
		}
		for _, known := range v.known {
			if gap := len(name) - len(known); -1 <= gap && gap <= 1 && levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(known)) <= 1 {
				v.warn("the setting %s has no effect; did you mean %s?", name, known)
				break
			}
		}
	}
}
