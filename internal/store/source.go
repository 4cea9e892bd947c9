package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/segment"
)

// source is a segment that can be searched and read.
type source interface {
	segment.Index
	// mayHave is false if no key lies from one up to another.
	mayHave(from, to segment.Key) (bool, error)
	// read passes some bytes to check, from one copy after another, until that accepts them. It must not keep or change them.
	read(offset, size int64, check func([]byte) error) error
}

// openSource is a segment that this leader writes, as it was at one moment.
type openSource struct {
	segment.Index
	leader *Leader
	open   *openSegment
}

func (*openSource) mayHave(_, _ segment.Key) (bool, error) { return true, nil }

func (s *openSource) read(offset, size int64, check func([]byte) error) error {
	data := make([]byte, size)
	if err := s.leader.Growing.ReadAt(s.open.name, data, offset); err != nil {
		return err
	}
	return check(data)
}

// A small read of a sealed segment takes its whole block, which serves the next ones: entries of the index, or
// small pieces of the tasks that follow. Blocks overlap, so that each such read lies within one.
const (
	blockBytes     = 256 << 10
	smallReadBytes = 64 << 10
	cachedBlocks   = 128
	cachedBounds   = 1 << 16
)

type blockKey struct {
	segment uint64
	offset  int64
}

type cache struct {
	blocks *lru.Cache[blockKey, []byte]
	// bounds has the first and last keys of segments, which spares most of a large job's any search.
	bounds *lru.Cache[uint64, [2]segment.Key]
}

func newCache() *cache {
	blocks, _ := lru.New[blockKey, []byte](cachedBlocks) // Only a size below 1 fails.
	bounds, _ := lru.New[uint64, [2]segment.Key](cachedBounds)
	return &cache{blocks, bounds}
}

type sealedSource struct {
	leader *Leader
	ctx    context.Context
	record *statepb.Segment
}

func (s *sealedSource) Len() int { return int(s.record.Pieces) }

func (s *sealedSource) At(i int) (entry segment.Entry, err error) {
	offset := s.record.SizeBytes - int64(s.Len()-i)*segment.EntryBytes
	err = s.read(offset, segment.EntryBytes, func(data []byte) (err error) {
		entry, err = segment.ParseEntry(data)
		return err
	})
	return entry, err
}

func (s *sealedSource) mayHave(from, to segment.Key) (bool, error) {
	bounds, known := s.leader.cache.bounds.Get(s.record.Id)
	if !known {
		for i, place := range []int{0, s.Len() - 1} {
			entry, err := s.At(place)
			if err != nil {
				return false, err
			}
			bounds[i] = entry.Key
		}
		s.leader.cache.bounds.Add(s.record.Id, bounds)
	}
	return segment.Compare(bounds[0], to) < 0 && segment.Compare(from, bounds[1]) <= 0, nil
}

func (s *sealedSource) read(offset, size int64, check func([]byte) error) error {
	blocks, key, length := s.leader.cache.blocks, blockKey{s.record.Id, offset}, size
	small := size <= smallReadBytes
	if small {
		key.offset -= offset % blockBytes
		length = min(blockBytes+smallReadBytes, s.record.SizeBytes-key.offset)
		if block, cached := blocks.Get(key); cached && check(block[offset-key.offset:][:size]) == nil {
			return nil
		}
	}
	var failures []error
	data := make([]byte, length)
	for _, readAt := range s.copies() {
		err := readAt(data, key.offset)
		if err == nil {
			err = check(data[offset-key.offset:][:size])
		}
		if err == nil && small {
			blocks.Add(key, data)
		}
		if err == nil || s.ctx.Err() != nil {
			return err
		}
		failures = append(failures, err)
	}
	// The first two are this server's own, which it need not have.
	if s.record.Place != "" {
		failures = failures[2:3]
	}
	return fmt.Errorf("the store cannot read its file %s: %w", sealedObject(s.record).Name(), errors.Join(failures...))
}

// copies returns the ways to read the segment, the nearest first.
func (s *sealedSource) copies() []func(data []byte, offset int64) error {
	l, o := s.leader, sealedObject(s.record)
	on := func(server string) func([]byte, int64) error {
		return func(data []byte, offset int64) error { return l.Files.ReadAt(s.ctx, server, o.File, data, offset) }
	}
	// The open copy becomes the other only a moment after the seal.
	stillOpen := func(data []byte, offset int64) error { return l.Growing.ReadAt(GrowingName(s.record), data, offset) }
	copies := []func([]byte, int64) error{stillOpen, on(l.Transport.Addr())}
	if o.Place != "" {
		copies = append(copies, s.readPlace)
	}
	for _, server := range slices.DeleteFunc(l.Servers(), func(server string) bool { return server == l.Transport.Addr() }) {
		copies = append(copies, on(server))
	}
	return copies
}

func (s *sealedSource) readPlace(data []byte, offset int64) error {
	content, err := s.leader.Places.Read(s.ctx, s.record.Place, sealedObject(s.record).File, offset, int64(len(data)))
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.ReadFull(content, data)
	return err
}

// located is a piece that has been found.
type located struct {
	segment.Entry
	in source
}

// findIn returns a segment's first pieces with keys from one up to another.
func findIn(in source, from, to segment.Key, limit int) (found []located, err error) {
	if may, err := in.mayHave(from, to); !may {
		return nil, err
	}
	i, err := segment.Seek(in, from)
	for ; err == nil && i < in.Len() && len(found) < limit; i++ {
		var entry segment.Entry
		if entry, err = in.At(i); err != nil || segment.Compare(entry.Key, to) >= 0 {
			break
		}
		found = append(found, located{entry, in})
	}
	return found, err
}

// lastIn returns a segment's last piece with a key from one up to another, if it has one.
func lastIn(in source, from, to segment.Key) (*segment.Entry, error) {
	if may, err := in.mayHave(from, to); !may {
		return nil, err
	}
	i, err := segment.Seek(in, to)
	if err != nil || i == 0 {
		return nil, err
	}
	entry, err := in.At(i - 1)
	if err != nil || segment.Compare(entry.Key, from) < 0 {
		return nil, err
	}
	return &entry, nil
}
