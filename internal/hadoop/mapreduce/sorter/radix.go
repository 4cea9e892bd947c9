package sorter

import (
	"math/bits"

	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
)

const (
	digitBytes     = 7
	insertionLimit = 48
)

// digitsAt packs seven bytes of key from depth on, and then how many there are; 8 stands for "more".
// Unequal digits order their keys, and equal digits with a count under 8 mean equal keys.
func digitsAt(key []byte, depth int) uint64 {
	rest := key[depth:]
	return runfile.Prefix(rest)&^0xff | uint64(min(len(rest), digitBytes+1))
}

func hasMore(digits uint64) bool { return byte(digits) > digitBytes }

// sort is a stable radix sort, most significant bits first, of entries whose keys agree before depth.
// It recurs on all buckets but the largest, so the stack stays shallow whatever the keys.
func (b *buffer) sort(entries, spare []entry, depth int) {
	for len(entries) > 1 {
		var differing uint64
		for _, e := range entries {
			differing |= e.digits ^ entries[0].digits
		}
		switch {
		case differing == 0 && !hasMore(entries[0].digits):
			return
		case differing == 0:
			depth += digitBytes
			for i, e := range entries {
				entries[i].digits = digitsAt(b.key(e.offset), depth)
			}
		case len(entries) <= insertionLimit:
			entries = b.sortFew(entries, spare, depth)
		default:
			entries = b.distribute(entries, spare, depth, uint(max(bits.Len64(differing)-8, 0)))
		}
	}
}

// distribute orders entries by the eight bits at shift and sorts each bucket, except the largest, which it returns.
func (b *buffer) distribute(entries, spare []entry, depth int, shift uint) (largest []entry) {
	var ends [256]uint32
	shift &= 63
	for _, e := range entries {
		ends[byte(e.digits>>shift)]++
	}
	start := uint32(0)
	for bucket, size := range ends {
		ends[bucket], start = start, start+size
	}
	for _, e := range entries {
		bucket := byte(e.digits >> shift)
		spare[ends[bucket]] = e
		ends[bucket]++
	}
	copy(entries, spare)
	start = 0
	for _, end := range &ends {
		if end-start > 1 {
			largest = b.sortSmaller(largest, entries[start:end], spare, depth)
		}
		start = end
	}
	return largest
}

// sortFew is distribute for few entries: its buckets are the runs of equal digits.
func (b *buffer) sortFew(entries, spare []entry, depth int) (largest []entry) {
	for i := 1; i < len(entries); i++ {
		e, j := entries[i], i
		for ; j > 0 && entries[j-1].digits > e.digits; j-- {
			entries[j] = entries[j-1]
		}
		entries[j] = e
	}
	for start, end := 0, 1; start < len(entries); start, end = end, end+1 {
		for end < len(entries) && entries[end].digits == entries[start].digits {
			end++
		}
		if end-start > 1 {
			largest = b.sortSmaller(largest, entries[start:end], spare, depth)
		}
	}
	return largest
}

func (b *buffer) sortSmaller(one, other, spare []entry, depth int) (larger []entry) {
	if len(one) < len(other) {
		one, other = other, one
	}
	b.sort(other, spare, depth)
	return one
}
