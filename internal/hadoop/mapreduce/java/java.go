// Package java reproduces the few habits of Java's strings and numbers that show in Hadoop's output.
package java

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// HashBytes continues the hash h over signed bytes.
func HashBytes(h int32, data []byte) int32 {
	// Four at a time, because the chain of multiplications is what takes the time.
	for ; len(data) >= 4; data = data[4:] {
		h = 31*31*31*31*h + 31*31*31*int32(int8(data[0])) + 31*31*int32(int8(data[1])) + 31*int32(int8(data[2])) + int32(int8(data[3]))
	}
	for _, b := range data {
		h = 31*h + int32(int8(b))
	}
	return h
}

// HashString is String.hashCode of valid UTF-8.
func HashString(text []byte) int32 {
	var h int32
	for _, c := range string(text) {
		if c > 0xffff {
			high, low := utf16.EncodeRune(c)
			h, c = 31*h+high, low
		}
		h = 31*h + c
	}
	return h
}

// CompareStrings orders valid UTF-8 by UTF-16 units, as String.compareTo does.
func CompareStrings(a, b []byte) int {
	// The orders differ only in that U+E000 to U+FFFF, led by 0xEE or 0xEF, follow the surrogate pairs.
	rank := func(c byte) int {
		if c == 0xee || c == 0xef {
			return int(c) + 0x100
		}
		return int(c)
	}
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return cmp.Compare(rank(a[i]), rank(b[i]))
		}
	}
	return cmp.Compare(len(a), len(b))
}

// ValidUTF8 returns text if it is valid. Otherwise it returns a copy, kept in *scratch, with U+FFFD for
// each sequence that Java's decoder finds malformed.
func ValidUTF8(text []byte, scratch *[]byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	out := (*scratch)[:0]
	for len(text) > 0 {
		c, size := utf8.DecodeRune(text)
		if c == utf8.RuneError && size == 1 {
			size = malformedLength(text)
		}
		out, text = utf8.AppendRune(out, c), text[size:]
	}
	*scratch = out
	return out
}

// malformedLength counts the bytes that begin like a character. Java lets an encoded surrogate pass as one.
func malformedLength(text []byte) int {
	lead, limit := text[0], 1
	low, high := byte(0x80), byte(0xbf)
	switch {
	case lead == 0xe0:
		limit, low = 3, 0xa0
	case lead > 0xe0 && lead < 0xf0:
		limit = 3
	case lead == 0xf0:
		limit, low = 4, 0x90
	case lead > 0xf0 && lead < 0xf4:
		limit = 4
	case lead == 0xf4:
		limit, high = 4, 0x8f
	}
	n := 1
	for n < limit && n < len(text) && text[n] >= low && text[n] <= high {
		n, low, high = n+1, 0x80, 0xbf
	}
	return n
}

// AppendFloat appends Double.toString of f, or Float.toString if bits is 32.
func AppendFloat(dst []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size == 0 || size >= 1e-3 && size < 1e7:
		dst = strconv.AppendFloat(dst, f, 'f', -1, bits)
		if f == math.Trunc(f) {
			dst = append(dst, ".0"...)
		}
		return dst
	}
	text := strconv.FormatFloat(f, 'E', -1, bits)
	if !strings.Contains(text, ".") {
		text = strconv.FormatFloat(f, 'E', 1, bits)
	}
	digits, exponent, _ := strings.Cut(text, "E")
	power, _ := strconv.Atoi(exponent)
	return fmt.Appendf(dst, "%sE%d", digits, power)
}

// ParseDouble is Double.parseDouble.
func ParseDouble(text string) (float64, bool) {
	text = Trim(text)
	unsigned := text
	if text != "" && (text[0] == '+' || text[0] == '-') {
		unsigned = text[1:]
	}
	switch {
	case unsigned == "NaN":
		return math.NaN(), true
	case unsigned == "Infinity":
	case unsigned == "" || unsigned[0] > '9' || strings.Contains(text, "_"): // Go's "inf", "nan" and "0x1_0p0"
		return 0, false
	case strings.ContainsAny(text[len(text)-1:], "dDfF"):
		text = text[:len(text)-1]
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil || math.IsInf(f, 0)
}

// Trim is String.trim.
func Trim(text string) string {
	return strings.TrimFunc(text, func(c rune) bool { return c <= ' ' })
}
