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
				dst = appendNumber(dst, part)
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
		if dst = append(dst, before...); !found {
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
	if dst = append(dst, byte(min(len(whole), 255))); len(whole) >= 255 {
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(whole)))
	}
	dst = append(append(append(dst, whole...), fraction...), 0)
	if negative {
		dst[start-1] = classNegative
		invert(dst[start:])
	}
	return dst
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
