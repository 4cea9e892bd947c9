package store

import (
	"context"
	"errors"
	"fmt"
	"io"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
)

// source is a segment that can be searched and read.
type source interface {
	segment.Index
	// mayHave is false if no key lies from one up to another, within one stream of one job.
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
	// bounds lets a read of one task pass over most of a large job's segments, since tasks end roughly in order.
	bounds *lru.Cache[streamKey, streamBounds]
}

// streamKey is one stream of all a job's attempts, in one segment.
type streamKey struct {
	segment, job uint64
	stream       wirepb.Stream
}

type streamBounds struct{ first, last segment.Key }

func newCache() *cache {
	blocks, _ := lru.New[blockKey, []byte](cachedBlocks) // Only a size below 1 fails.
	bounds, _ := lru.New[streamKey, streamBounds](cachedBounds)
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
	key := streamKey{s.record.Id, from.Job, from.Stream}
	bounds, known := s.leader.cache.bounds.Get(key)
	if !known {
		var err error
		if bounds, err = s.boundsOf(from.Job, from.Stream); err != nil {
			return false, err
		}
		s.leader.cache.bounds.Add(key, bounds)
	}
	return segment.Compare(bounds.first, to) < 0 && segment.Compare(from, bounds.last) <= 0, nil
}

// boundsOf returns zero keys, which lie below any that is sought, if the segment has nothing of that stream.
func (s *sealedSource) boundsOf(job uint64, stream wirepb.Stream) (streamBounds, error) {
	begin, err := segment.Seek(s, segment.Key{Job: job, Stream: stream})
	if err != nil {
		return streamBounds{}, err
	}
	end, err := segment.Seek(s, segment.Key{Job: job, Stream: stream + 1})
	if err != nil || begin == end {
		return streamBounds{}, err
	}
	first, err := s.At(begin)
	if err != nil {
		return streamBounds{}, err
	}
	last, err := s.At(end - 1)
	return streamBounds{first.Key, last.Key}, err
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
	for _, from := range s.copies() {
		err := from.readAt(data, key.offset)
		if err == nil {
			err = check(data[offset-key.offset:][:size])
		}
		if err == nil && small {
			blocks.Add(key, data)
		}
		if err == nil || s.ctx.Err() != nil {
			return err
		}
		if errors.Is(err, segment.ErrDamaged) {
			s.leader.Files.Suspect(sealedObject(s.record).File)
		}
		if from.expected {
			failures = append(failures, err)
		}
	}
	return fmt.Errorf("the store cannot read its file %s: %w", sealedObject(s.record).Name(), errors.Join(failures...))
}

// segmentCopy is a way to read a sealed segment. One that is not expected to be there is no part of an error.
type segmentCopy struct {
	readAt   func(data []byte, offset int64) error
	expected bool
}

// copies returns the nearest first.
func (s *sealedSource) copies() []segmentCopy {
	l, o := s.leader, sealedObject(s.record)
	on := func(server string) segmentCopy {
		readAt := func(data []byte, offset int64) error { return l.Files.ReadAt(s.ctx, server, o.File, data, offset) }
		return segmentCopy{readAt, o.Place == ""}
	}
	// The open copy becomes the sealed one only a moment after the seal.
	stillOpen := func(data []byte, offset int64) error { return l.Growing.ReadAt(GrowingName(s.record), data, offset) }
	copies := []segmentCopy{{stillOpen, false}, on(l.Transport.Addr())}
	if o.Place != "" {
		copies = append(copies, segmentCopy{s.readPlace, true})
	}
	for _, server := range l.Servers() {
		if server != l.Transport.Addr() {
			copies = append(copies, on(server))
		}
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
