package record

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"

	"example.com/jobtracker/internal/hadoop/mapreduce/java"
)

// appendTyped appends Java's text for the first typedbytes value in data, which readBinary has checked.
// It also returns what follows the value.
func appendTyped(dst, data []byte) (text, rest []byte) {
	code, data := data[0], data[1:]
	switch code {
	case typeByte:
		return strconv.AppendInt(dst, int64(int8(data[0])), 10), data[1:]
	case typeBool:
		return strconv.AppendBool(dst, data[0] != 0), data[1:]
	case typeInt:
		return strconv.AppendInt(dst, int64(int32(binary.BigEndian.Uint32(data))), 10), data[4:]
	case typeFloat:
		return java.AppendFloat(dst, float64(math.Float32frombits(binary.BigEndian.Uint32(data))), 32), data[4:]
	case typeLong:
		return strconv.AppendInt(dst, int64(binary.BigEndian.Uint64(data)), 10), data[8:]
	case typeDouble:
		return java.AppendFloat(dst, math.Float64frombits(binary.BigEndian.Uint64(data)), 64), data[8:]
	case typeList:
		return appendSequence(dst, data, -1)
	}
	count, data := int(binary.BigEndian.Uint32(data)), data[4:]
	switch code {
	case typeVector:
		return appendSequence(dst, data, count)
	case typeMap:
		return appendMap(dst, data, count)
	case typeString:
		return append(dst, data[:count]...), data[count:]
	}
	return hex.AppendEncode(dst, data[:count]), data[count:]
}

// appendSequence shows count values, or those up to a list's end if count is negative.
func appendSequence(dst, data []byte, count int) (text, rest []byte) {
	dst = append(dst, '[')
	for i := 0; i != count; i++ {
		if data[0] == typeListEnd {
			data = data[1:]
			break
		}
		if i > 0 {
			dst = append(dst, ", "...)
		}
		dst, data = appendTyped(dst, data)
	}
	return append(dst, ']'), data
}

// appendMap shows entries in the order of their keys. Of repeated keys, the last wins.
func appendMap(dst, data []byte, count int) (text, rest []byte) {
	type entry struct{ key, text []byte }
	entries := make([]entry, count)
	for i := range entries {
		shown, value := appendTyped(nil, data)
		entries[i].key = data[:len(data)-len(value)]
		entries[i].text, data = appendTyped(append(shown, '='), value)
	}
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b entry) int { return compareTyped(a.key, b.key) })
	dst = append(dst, '{')
	for i, e := range slices.CompactFunc(entries, func(a, b entry) bool { return bytes.Equal(a.key, b.key) }) {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		dst = append(dst, e.text...)
	}
	return append(dst, '}'), data
}

// compareTyped is Java's order of two values. Those that Java cannot compare are in the order of their bytes.
func compareTyped(a, b []byte) int {
	if a[0] != b[0] {
		return cmp.Compare(a[0], b[0])
	}
	switch code, a, b := a[0], a[1:], b[1:]; code {
	case typeByte, typeInt, typeLong, typeFloat, typeDouble:
		// Past the sign, numbers rise with their bytes, except that negative floats fall.
		if (code == typeFloat || code == typeDouble) && a[0]&b[0] >= 0x80 {
			return bytes.Compare(b, a)
		}
		return cmp.Or(cmp.Compare(int8(a[0]), int8(b[0])), bytes.Compare(a, b))
	case typeString:
		return java.CompareStrings(a[4:], b[4:])
	case typeBool, typeList:
		return bytes.Compare(a, b)
	default:
		return bytes.Compare(a[4:], b[4:])
	}
}
