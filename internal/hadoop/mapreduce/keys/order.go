package keys

import (
	"bytes"
	"encoding/binary"
)

// Order appends a key's sort key: bytes whose plain order is the order wanted. Fields are thus parsed
// once for each record, not once for each comparison. No sort key is a prefix of another, so more may be
// appended to break ties. An Order is not safe for concurrent use.
type Order func(dst, key []byte) []byte

// FieldOrder is the order of KeyFieldBasedComparator.
func FieldOrder(specs []Spec, separator string) Order {
	fields := newFields(specs, separator)
	return func(dst, key []byte) []byte {
		fields.scan(key)
		for _, spec := range specs {
			start := len(dst)
			switch part, found := fields.find(spec); {
			case !found:
				dst = append(dst, classMissing)
			case spec.Numeric:
				dst = appendTieBreak(appendNumber(dst, part), part)
			default:
				dst = ByteOrder(append(dst, classPositive), part)
			}
			if spec.Reverse {
				invert(dst[start:])
			}
		}
		return dst
	}
}

// The first byte of each range's sort key.
const (
	classMissing = iota
	classNegative
	classZero
	classPositive
)

// ByteOrder is the Order of unsigned bytes.
func ByteOrder(dst, key []byte) []byte {
	for {
		before, after, found := bytes.Cut(key, []byte{0})
		dst = append(dst, before...)
		if !found {
			return append(dst, 0, 0)
		}
		dst, key = append(dst, 0, 1), after
	}
}

func appendNumber(dst, text []byte) []byte {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole := leadingDigits(text)
	var fraction []byte
	if rest, ok := bytes.CutPrefix(text[len(whole):], []byte(".")); ok {
		fraction = bytes.TrimRight(leadingDigits(rest), "0")
	}
	whole = bytes.TrimLeft(whole, "0")
	if len(whole)+len(fraction) == 0 {
		return append(dst, classZero)
	}
	dst = append(dst, classPositive)
	start := len(dst)
	dst = append(dst, byte(min(len(whole), 255)))
	if len(whole) >= 255 {
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(whole)))
	}
	dst = append(append(append(dst, whole...), fraction...), 0)
	if negative {
		dst[start-1] = classNegative
		invert(dst[start:])
	}
	return dst
}

// appendTieBreak orders equal whole numbers as Hadoop does: by the signed byte that follows their digits or,
// if none does, by their first. So 007 precedes 7, and words sort by their first letter. Hadoop finds -0 and
// 7.0 equal to every other spelling, which no order can express; here they are 0 and 7.
func appendTieBreak(dst, part []byte) []byte {
	if len(part) == 0 {
		part = part[:1] // Hadoop looks at the byte where an empty range starts; see fields.find
	}
	unsigned, negative := bytes.CutPrefix(part, []byte("-"))
	digits := leadingDigits(unsigned)
	significant, rest := bytes.TrimLeft(digits, "0"), unsigned[len(digits):]
	hasPoint, tie := bytes.HasPrefix(rest, []byte(".")), part[0]
	switch {
	case len(significant) == 0 && (negative || hasPoint):
		tie, negative = '0', false
	case hasPoint && !negative:
		tie = significant[0]
	case !hasPoint && len(rest) > 0:
		tie = rest[0]
	}
	if negative {
		tie = ^tie
	}
	return append(dst, tie^0x80)
}

func leadingDigits(text []byte) []byte {
	for i, c := range text {
		if c < '0' || c > '9' {
			return text[:i]
		}
	}
	return text
}

func invert(data []byte) {
	for i := range data {
		data[i] = ^data[i]
	}
}
