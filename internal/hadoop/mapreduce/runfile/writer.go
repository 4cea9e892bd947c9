// Package runfile owns the files that hold sorted records: spills, map output and fetched partitions.
//
// A file begins with a magic number and an index that has one checksummed entry for each partition. A
// partition's records, its segment, are a series of checksummed blocks; no record spans two. A record is
// a key, a value and a count of repeats. Files are not synced: whoever loses one runs its task again.
package runfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
)

const (
	magic            = "JTRUN\x00\x00\x01"
	indexEntryBytes  = 24 // offset, length, largest block, checksum
	blockHeaderBytes = 8  // length, checksum
	blockBytes       = 32 << 10
	maxRecordHeader  = 3 * binary.MaxVarintLen64
	writeBufferBytes = 512 << 10
)

// ErrDamaged means that a checksum or a length is wrong.
var ErrDamaged = errors.New("sorted records are damaged")

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	writeBuffers = sync.Pool{New: func() any { return new([writeBufferBytes]byte) }}
)

// Segment is the place of one partition's sorted records.
type Segment struct {
	Path           string
	Offset, Length int64
	LargestBlock   int // with its header
}

// Writer writes a file's partitions in rising order.
type Writer struct {
	file       *os.File
	segments   []Segment
	partition  int
	buffer     []byte
	blockStart int   // in buffer; -1 between blocks
	written    int64 // the offset of buffer[0]
	err        error

	// Records counts the records written, repeats included.
	Records int64
}

// Create starts a file, at partition 0.
func Create(path string, partitions int) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return nil, err
	}
	return &Writer{
		file: file, segments: make([]Segment, partitions), blockStart: -1,
		buffer:  writeBuffers.Get().(*[writeBufferBytes]byte)[:0],
		written: int64(len(magic) + partitions*indexEntryBytes),
	}, nil
}

// StartPartition directs further records to a later partition.
func (w *Writer) StartPartition(partition int) {
	w.endBlock()
	w.partition = partition
}

// Write is a record.Emit.
func (w *Writer) Write(key, value []byte, count int) error {
	w.Records += int64(count)
	size := maxRecordHeader + len(key) + len(value)
	if w.blockStart < 0 || len(w.buffer)-w.blockStart+size > blockBytes {
		w.endBlock()
		if blockHeaderBytes+max(size, blockBytes) > cap(w.buffer)-len(w.buffer) {
			w.flush()
		}
		if blockHeaderBytes+size > cap(w.buffer) {
			return w.writeHuge(key, value, count)
		}
		w.blockStart = len(w.buffer)
		w.buffer = w.buffer[:w.blockStart+blockHeaderBytes]
	}
	w.buffer = append(append(appendRecordHeader(w.buffer, key, value, count), key...), value...)
	return w.err
}

func appendRecordHeader(dst, key, value []byte, count int) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(key)))
	dst = binary.AppendUvarint(dst, uint64(len(value)))
	return binary.AppendUvarint(dst, uint64(count))
}

// writeHuge writes a block of one record without copying it. The buffer is empty.
func (w *Writer) writeHuge(key, value []byte, count int) error {
	w.buffer = appendRecordHeader(w.buffer[:blockHeaderBytes], key, value, count)
	w.finishBlock(0, key, value)
	w.flush()
	w.write(key)
	w.write(value)
	return w.err
}

func (w *Writer) endBlock() {
	if w.blockStart >= 0 {
		w.finishBlock(w.blockStart)
		w.blockStart = -1
	}
}

// finishBlock fills in the header of the block that is buffer[start:] followed by more.
func (w *Writer) finishBlock(start int, more ...[]byte) {
	body := w.buffer[start+blockHeaderBytes:]
	size, sum := len(body), crc32.Checksum(body, castagnoli)
	for _, data := range more {
		size, sum = size+len(data), crc32.Update(sum, castagnoli, data)
	}
	binary.BigEndian.PutUint32(w.buffer[start:], uint32(size))
	binary.BigEndian.PutUint32(w.buffer[start+4:], sum)
	segment := &w.segments[w.partition]
	if segment.Length == 0 {
		segment.Path, segment.Offset = w.file.Name(), w.written+int64(start)
	}
	segment.Length += int64(blockHeaderBytes + size)
	segment.LargestBlock = max(segment.LargestBlock, blockHeaderBytes+size)
}

func (w *Writer) flush() {
	w.write(w.buffer)
	w.buffer = w.buffer[:0]
}

func (w *Writer) write(data []byte) {
	if w.err == nil {
		_, w.err = w.file.WriteAt(data, w.written)
	}
	w.written += int64(len(data))
}

// Close completes the file and returns its segments, by partition.
func (w *Writer) Close() ([]Segment, error) {
	w.endBlock()
	w.flush()
	writeBuffers.Put((*[writeBufferBytes]byte)(w.buffer[:writeBufferBytes]))
	w.buffer, w.written = nil, 0
	index := []byte(magic)
	for partition, segment := range w.segments {
		index = appendIndexEntry(index, partition, segment)
	}
	w.write(index)
	return w.segments, errors.Join(w.err, w.file.Close())
}

// An entry's checksum starts from its partition's number, so that no entry passes for another's.
func appendIndexEntry(dst []byte, partition int, segment Segment) []byte {
	start := len(dst)
	dst = binary.BigEndian.AppendUint64(dst, uint64(segment.Offset))
	dst = binary.BigEndian.AppendUint64(dst, uint64(segment.Length))
	dst = binary.BigEndian.AppendUint32(dst, uint32(segment.LargestBlock))
	return binary.BigEndian.AppendUint32(dst, crc32.Update(uint32(partition), castagnoli, dst[start:]))
}

func parseIndexEntry(entry []byte, partition int) (Segment, error) {
	if crc32.Update(uint32(partition), castagnoli, entry[:20]) != binary.BigEndian.Uint32(entry[20:]) {
		return Segment{}, fmt.Errorf("%w: no valid index entry for partition %d", ErrDamaged, partition)
	}
	return Segment{
		Offset: int64(binary.BigEndian.Uint64(entry)), Length: int64(binary.BigEndian.Uint64(entry[8:])),
		LargestBlock: int(binary.BigEndian.Uint32(entry[16:])),
	}, nil
}
