package sorter

import (
	"encoding/binary"
	"unsafe"

	"example.com/jobtracker/internal/hadoop/mapreduce/offheap"
)

// entry stands for a record while it is sorted.
type entry struct {
	digits    uint64 // see digitsAt
	offset    uint32 // of the record in the buffer
	partition uint32
}

const (
	entryBytes        = int(unsafe.Sizeof(entry{}))
	recordHeaderBytes = 12 // count, key length, value length

	// Past this fill a buffer is worth huge pages; a small task should not pay to clear them.
	hugePageFill = 256 << 10
)

// buffer holds records from the front of its memory, and their entries from the back. The gap between
// them is kept large enough for a second set of entries, which the sort needs.
type buffer struct {
	memory  []byte
	entries []entry // all of memory, seen as entries
	used    int     // bytes of records
	records int
	huge    bool
}

func newBuffer(size int) (*buffer, error) {
	memory, err := offheap.Alloc(size)
	if err != nil {
		return nil, err
	}
	return &buffer{memory: memory, entries: unsafe.Slice((*entry)(unsafe.Pointer(&memory[0])), size/entryBytes)}, nil
}

func (b *buffer) fits(size int) bool {
	return b.used+recordHeaderBytes+size <= (len(b.entries)-2*(b.records+1))*entryBytes
}

func (b *buffer) add(key, value []byte, count, partition int) (offset uint32) {
	if b.used > hugePageFill && !b.huge {
		b.huge = true
		offheap.PreferHugePages(b.memory)
	}
	offset = uint32(b.used)
	record := b.memory[b.used:]
	binary.LittleEndian.PutUint32(record, uint32(count))
	binary.LittleEndian.PutUint32(record[4:], uint32(len(key)))
	binary.LittleEndian.PutUint32(record[8:], uint32(len(value)))
	copy(record[recordHeaderBytes:], key)
	copy(record[recordHeaderBytes+len(key):], value)
	b.used += recordHeaderBytes + len(key) + len(value)
	b.records++
	b.entries[len(b.entries)-b.records] = entry{digitsAt(key, 0), offset, uint32(partition)}
	return offset
}

func (b *buffer) key(offset uint32) []byte {
	record := b.memory[offset:]
	return record[recordHeaderBytes:][:binary.LittleEndian.Uint32(record[4:])]
}

func (b *buffer) record(offset uint32) (key, value []byte, count uint32) {
	record := b.memory[offset:]
	keySize, valueSize := binary.LittleEndian.Uint32(record[4:]), binary.LittleEndian.Uint32(record[8:])
	body := record[recordHeaderBytes:]
	return body[:keySize], body[keySize:][:valueSize], binary.LittleEndian.Uint32(record)
}

func (b *buffer) setCount(offset, count uint32) {
	binary.LittleEndian.PutUint32(b.memory[offset:], count)
}

// byPartition groups the entries by partition, in the order in which they were added. It returns them,
// where each partition's end, and as much spare room.
func (b *buffer) byPartition(partitions int) (grouped []entry, ends []int, spare []entry) {
	added := b.entries[len(b.entries)-b.records:]
	grouped = b.entries[len(b.entries)-2*b.records:][:b.records]
	ends = make([]int, partitions)
	for _, e := range added {
		ends[e.partition]++
	}
	start := 0
	for partition, size := range ends {
		ends[partition], start = start, start+size
	}
	for i := len(added) - 1; i >= 0; i-- {
		e := added[i]
		grouped[ends[e.partition]] = e
		ends[e.partition]++
	}
	return grouped, ends, added
}

// emit sends the entries' records, in their order.
func (b *buffer) emit(entries []entry, emit func(key, value []byte, count int) error) error {
	for len(entries) > 0 {
		batch := entries[:min(len(entries), 32)]
		entries = entries[len(batch):]
		b.touch(batch)
		for _, e := range batch {
			key, value, count := b.record(e.offset)
			if err := emit(key, value, int(count)); err != nil {
				return err
			}
		}
	}
	return nil
}

// touch loads the start of some records, so that their cache misses overlap instead of queueing.
//
//go:noinline
func (b *buffer) touch(entries []entry) (sum byte) {
	last := uint32(len(b.memory) - 1)
	for _, e := range entries {
		sum += b.memory[e.offset] + b.memory[min(e.offset+64, last)]
	}
	return sum
}
