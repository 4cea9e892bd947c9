package record

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"

	"example.com/jobtracker/internal/mapreduce/java"
)

// appendTyped appends Java's text for the first typedbytes value in data, which readBinary has checked.
// It also returns the value's hashCode, which decides the order of a map's entries, and what follows it.
func appendTyped(dst, data []byte) (text []byte, hash int32, rest []byte) {
	code, data := data[0], data[1:]
	switch code {
	case typeByte:
		return strconv.AppendInt(dst, int64(int8(data[0])), 10), int32(int8(data[0])), data[1:]
	case typeBool:
		if data[0] != 0 {
			return append(dst, "true"...), 1231, data[1:]
		}
		return append(dst, "false"...), 1237, data[1:]
	case typeInt:
		n := int32(binary.BigEndian.Uint32(data))
		return strconv.AppendInt(dst, int64(n), 10), n, data[4:]
	case typeFloat:
		bits := binary.BigEndian.Uint32(data)
		return java.AppendFloat(dst, float64(math.Float32frombits(bits)), 32), int32(bits), data[4:]
	case typeLong:
		bits := binary.BigEndian.Uint64(data)
		return strconv.AppendInt(dst, int64(bits), 10), int32(bits ^ bits>>32), data[8:]
	case typeDouble:
		bits := binary.BigEndian.Uint64(data)
		return java.AppendFloat(dst, math.Float64frombits(bits), 64), int32(bits ^ bits>>32), data[8:]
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
		valid := java.ValidUTF8(data[:count], new([]byte))
		return append(dst, valid...), java.HashString(valid), data[count:]
	}
	return hex.AppendEncode(dst, data[:count]), java.HashBytes(1, data[:count]), data[count:]
}

// appendSequence shows count values, or those up to a list's end if count is negative.
func appendSequence(dst, data []byte, count int) ([]byte, int32, []byte) {
	dst = append(dst, '[')
	hash := int32(1)
	for i := 0; i != count; i++ {
		if data[0] == typeListEnd {
			data = data[1:]
			break
		}
		if i > 0 {
			dst = append(dst, ", "...)
		}
		var h int32
		dst, h, data = appendTyped(dst, data)
		hash = 31*hash + h
	}
	return append(dst, ']'), hash, data
}

// appendMap shows entries in the order of a HashMap's buckets.
func appendMap(dst, data []byte, count int) ([]byte, int32, []byte) {
	type entry struct {
		text               []byte
		keyHash, valueHash int32
	}
	var entries []entry
	places := map[string]int{}
	for range count {
		var e entry
		before := data
		e.text, e.keyHash, data = appendTyped(nil, data)
		key := string(before[:len(before)-len(data)])
		e.text, e.valueHash, data = appendTyped(append(e.text, '='), data)
		if place, repeated := places[key]; repeated {
			entries[place] = e
			continue
		}
		places[key] = len(entries)
		entries = append(entries, e)
	}
	buckets := uint32(16)
	for len(entries) > int(buckets/4*3) {
		buckets *= 2
	}
	bucket := func(e entry) uint32 { return (uint32(e.keyHash) ^ uint32(e.keyHash)>>16) % buckets }
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(bucket(a), bucket(b)) })
	var hash int32
	dst = append(dst, '{')
	for i, e := range entries {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		dst = append(dst, e.text...)
		hash += e.keyHash ^ e.valueHash
	}
	return append(dst, '}'), hash, data
}
