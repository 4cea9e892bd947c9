// Package segment is the format of the store's files for logs, results, rows and input. It does no I/O of its own.
//
// A segment holds pieces of attempts' streams, in the order in which they came:
//
//	header  "jtseg", 0, 0, and the format's version
//	frames  for each piece: a head, its data, and a checksum of both
//	end     a frame with no data, whose head is all zeros
//	index   for each piece, in the order of keys: its head, where its frame begins, and a checksum of both
//
// An open segment has no end and no index yet, and is read from its start for as far as its frames are sound.
// The index's entries have one size, so it is searched where it lies. Numbers are big-endian, and checksums CRC-32C.
package segment

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"example.com/jobtracker/internal/model/wirepb"
)

const (
	header = "jtseg\x00\x00\x01"

	// MaxDataBytes is the most that one frame holds.
	MaxDataBytes = 32 << 20

	headBytes  = 41
	frameExtra = headBytes + crc32.Size
	// EntryBytes is the size of an entry of the index.
	EntryBytes = headBytes + 8 + crc32.Size
)

// ErrDamaged means that bytes do not match their checksum, or are not the ones that an index named.
var ErrDamaged = errors.New("a segment is damaged")

// Key orders pieces, so that each stream of a job's attempts lies together, by task.
type Key struct {
	Job    uint64
	Stream wirepb.Stream
	Stage  int32
	Index  int64
	Number int32
	// End is the offset in the stream just past the piece, so the first key above an offset has the byte there.
	End int64
}

// Compare is the order of an index.
func Compare(a, b Key) int {
	if a.Job != b.Job {
		return cmp.Compare(a.Job, b.Job)
	}
	return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Stage, b.Stage), cmp.Compare(a.Index, b.Index), cmp.Compare(a.Number, b.Number), cmp.Compare(a.End, b.End))
}

// Piece is a run of a stream.
type Piece struct {
	Key
	// Length is how much of the stream it stands for. Data is that as the store keeps it, which may be sealed.
	Length int32
	Data   []byte
}

// Entry says where a piece lies.
type Entry struct {
	Key
	Length, dataBytes int32
	// Offset is where its frame begins.
	Offset int64
}

// Start is the offset in the stream of the piece's first byte.
func (e Entry) Start() int64 { return e.End - int64(e.Length) }

// FrameBytes is the size of the piece's frame.
func (e Entry) FrameBytes() int64 { return int64(e.dataBytes) + frameExtra }

var be = binary.BigEndian

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// addChecksum covers what follows an offset.
func addChecksum(data []byte, from int) []byte { return be.AppendUint32(data, checksum(data[from:])) }

func hasChecksum(data []byte) bool {
	end := len(data) - crc32.Size
	return be.Uint32(data[end:]) == checksum(data[:end])
}

func (e Entry) appendHead(to []byte) []byte {
	to = append(be.AppendUint64(to, e.Job), byte(e.Stream))
	to = be.AppendUint32(to, uint32(e.Stage))
	to = be.AppendUint64(to, uint64(e.Index))
	to = be.AppendUint32(to, uint32(e.Number))
	to = be.AppendUint64(to, uint64(e.End))
	to = be.AppendUint32(to, uint32(e.Length))
	return be.AppendUint32(to, uint32(e.dataBytes))
}

func parseHead(head []byte) Entry {
	key := Key{
		Job: be.Uint64(head), Stream: wirepb.Stream(head[8]), Stage: int32(be.Uint32(head[9:])), Index: int64(be.Uint64(head[13:])),
		Number: int32(be.Uint32(head[21:])), End: int64(be.Uint64(head[25:])),
	}
	return Entry{Key: key, Length: int32(be.Uint32(head[33:])), dataBytes: int32(be.Uint32(head[37:]))}
}

func (e Entry) appendFrame(to, data []byte) []byte {
	return addChecksum(append(e.appendHead(to), data...), len(to))
}

func (e Entry) appendEntry(to []byte) []byte {
	return addChecksum(be.AppendUint64(e.appendHead(to), uint64(e.Offset)), len(to))
}

// ParseEntry reads EntryBytes of an index.
func ParseEntry(data []byte) (Entry, error) {
	if !hasChecksum(data) {
		return Entry{}, ErrDamaged
	}
	entry := parseHead(data)
	entry.Offset = int64(be.Uint64(data[headBytes:]))
	return entry, nil
}

// Data checks the FrameBytes that lie at the entry's offset, and returns the piece's data among them.
func (e Entry) Data(frame []byte) ([]byte, error) {
	found := parseHead(frame)
	found.Offset = e.Offset
	if found != e || !hasChecksum(frame) {
		return nil, ErrDamaged
	}
	return frame[headBytes : len(frame)-crc32.Size], nil
}
