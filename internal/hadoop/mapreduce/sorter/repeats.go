package sorter

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"unsafe"

	"example.com/jobtracker/internal/hadoop/mapreduce/offheap"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
)

const (
	fewestSlots = 1 << 10
	mostSlots   = 1 << 19
	maxProbes   = 8
	// After each trial of this many new records, the search for repeats stops unless it has paid.
	trialRecords = 1 << 15
)

// repeats finds, by key, the latest record in a buffer. A record equal to that one only raises its
// count, which keeps the order of a key's values. Jobs that count things shrink manyfold this way, in
// the sort, on disk and on the network. The table may forget a key: that costs room, never correctness.
type repeats struct {
	memory []byte
	slots  []slot // a prefix of memory, which grows with the buffer
	off    bool   // until the next buffer
	misses int    // in this trial
	hits   int
}

type slot struct {
	hash   uint32 // never 0 in a slot that is in use
	offset uint32
}

func newRepeats() (repeats, error) {
	memory, err := offheap.Alloc(mostSlots * int(unsafe.Sizeof(slot{})))
	if err != nil {
		return repeats{}, err
	}
	return repeats{memory: memory, slots: unsafe.Slice((*slot)(unsafe.Pointer(&memory[0])), mostSlots)[:fewestSlots]}, nil
}

func (r *repeats) reset() {
	clear(r.slots)
	*r = repeats{memory: r.memory, slots: r.slots[:fewestSlots]}
}

func hashKey(key []byte) uint32 {
	mix := func(h, word uint64) uint64 {
		high, low := bits.Mul64(h^word, 0x9e3779b97f4a7c15)
		return high ^ low
	}
	h := uint64(len(key))
	for ; len(key) > 8; key = key[8:] {
		h = mix(h, binary.LittleEndian.Uint64(key))
	}
	return uint32(mix(h, runfile.Prefix(key))>>32) | 1<<31
}

// touch loads the slots of some hashes, and the records that they lead to.
//
//go:noinline
func (r *repeats) touch(b *buffer, hashes []uint32) (sum byte) {
	mask := uint32(len(r.slots) - 1)
	for _, hash := range hashes {
		sum += b.memory[r.slots[hash&mask].offset+recordHeaderBytes]
	}
	return sum
}

// absorb counts the record as a repeat if it can. If not, it returns the slot for the record's offset.
func (r *repeats) absorb(b *buffer, hash uint32, key, value []byte, count int) (place *slot, absorbed bool) {
	if b.records > len(r.slots)/4 && len(r.slots) < mostSlots {
		r.grow()
	}
	mask := uint32(len(r.slots) - 1)
	place = &r.slots[hash&mask]
	for probe := range uint32(maxProbes) {
		s := &r.slots[(hash+probe)&mask]
		if s.hash == hash {
			// Keys of one hash share a slot, so a key's slot never holds an older record than its latest.
			oldKey, oldValue, oldCount := b.record(s.offset)
			if bytes.Equal(oldKey, key) && bytes.Equal(oldValue, value) && uint64(oldCount)+uint64(count) <= math.MaxUint32 {
				b.setCount(s.offset, oldCount+uint32(count))
				r.hits++
				return nil, true
			}
		}
		if s.hash == hash || s.hash == 0 {
			place = s
			break
		}
	}
	if r.misses++; r.misses == trialRecords {
		r.off, r.misses, r.hits = r.hits < trialRecords/8, 0, 0
	}
	place.hash = hash
	return place, false
}

// grow makes the table eight times as large. A key that finds no room is forgotten.
func (r *repeats) grow() {
	old := append([]slot(nil), r.slots...)
	clear(r.slots)
	if r.slots = r.slots[:8*len(old)]; len(r.slots) == mostSlots {
		offheap.PreferHugePages(r.memory)
	}
	mask := uint32(len(r.slots) - 1)
	for _, s := range old {
		for probe := uint32(0); probe < maxProbes && s.hash != 0; probe++ {
			if place := &r.slots[(s.hash+probe)&mask]; place.hash == 0 {
				*place = s
				break
			}
		}
	}
}
