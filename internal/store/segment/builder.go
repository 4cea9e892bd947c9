package segment

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"maps"
	"slices"

	"github.com/tidwall/btree"
)

// Builder makes the bytes of a segment, and keeps its index. One goroutine at a time may use it, but any may call Index.
type Builder struct {
	index    *btree.BTreeG[Entry]
	size     int64
	digest   hash.Hash
	jobBytes map[uint64]int64
}

// NewBuilder begins an empty segment.
func NewBuilder() *Builder {
	less := func(a, b Entry) bool { return Compare(a.Key, b.Key) < 0 }
	return &Builder{index: btree.NewBTreeG(less), digest: sha256.New(), jobBytes: map[uint64]int64{}}
}

// BytesFor returns the most that adding some pieces writes.
func BytesFor(pieces []Piece) int {
	size := len(header)
	for _, piece := range pieces {
		size += frameExtra + len(piece.Data)
	}
	return size
}

// Add passes the next bytes of the segment to write, and takes the pieces only if that succeeds.
// It leaves out those that the segment has already.
func (b *Builder) Add(pieces []Piece, write func([]byte) error) error {
	data := b.begin(BytesFor(pieces))
	var entries []Entry
	for _, piece := range pieces {
		entry := Entry{Key: piece.Key, Length: piece.Length, dataBytes: int32(len(piece.Data)), Offset: b.size + int64(len(data))}
		if !b.has(entry) {
			entries, data = append(entries, entry), entry.appendFrame(data, piece.Data)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	if err := b.emit(data, write); err != nil {
		return err
	}
	for _, entry := range entries {
		b.jobBytes[entry.Job] += entry.FrameBytes() + EntryBytes
		if !b.has(entry) {
			b.index.Set(entry)
		}
	}
	return nil
}

func (b *Builder) has(entry Entry) bool {
	known, found := b.index.Get(entry)
	return found && known.Length >= entry.Length
}

func (b *Builder) begin(room int) []byte {
	data := make([]byte, 0, room)
	if b.size == 0 {
		return append(data, header...)
	}
	return data
}

func (b *Builder) emit(data []byte, write func([]byte) error) error {
	if err := write(data); err != nil {
		return err
	}
	b.size += int64(len(data))
	b.digest.Write(data)
	return nil
}

// Pieces counts the entries of the index.
func (b *Builder) Pieces() int { return b.index.Len() }

// Index returns the index as it is now.
func (b *Builder) Index() Index { return memoryIndex{b.index.Copy()} }

type memoryIndex struct{ *btree.BTreeG[Entry] }

func (m memoryIndex) At(i int) (Entry, error) {
	entry, _ := m.GetAt(i)
	return entry, nil
}

// Summary describes a sealed segment.
type Summary struct {
	SHA256       string
	Size, Pieces int64
	// Jobs rise, and JobBytes has what each takes.
	Jobs     []uint64
	JobBytes []int64
}

// Seal passes the last bytes to write. It may be called again if that fails, and nothing may be added after it succeeds.
func (b *Builder) Seal(write func([]byte) error) (Summary, error) {
	data := Entry{}.appendFrame(b.begin(len(header)+frameExtra+b.index.Len()*EntryBytes), nil)
	for _, entry := range b.index.Items() {
		data = entry.appendEntry(data)
	}
	if err := b.emit(data, write); err != nil {
		return Summary{}, err
	}
	summary := Summary{SHA256: hex.EncodeToString(b.digest.Sum(nil)), Size: b.size, Pieces: int64(b.index.Len()), Jobs: slices.Sorted(maps.Keys(b.jobBytes))}
	for _, job := range summary.Jobs {
		summary.JobBytes = append(summary.JobBytes, b.jobBytes[job])
	}
	return summary, nil
}
