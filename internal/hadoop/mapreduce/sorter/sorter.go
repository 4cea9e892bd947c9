// Package sorter turns a map's records into one file, partitioned and sorted by their keys' bytes, in
// bounded memory and with no allocation for each record. The sort is stable.
package sorter

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"example.com/jobtracker/internal/hadoop/mapreduce/offheap"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
)

// Options configures a Sorter.
type Options struct {
	Dir         string // for spills
	Output      string // the file to make
	BufferBytes int    // under 4 GiB
	Partitions  int
	Partition   func(key, value []byte) int // called from Add only
	// Combine, if set, rewrites each partition of each spill. Calls never overlap. What it emits stays in
	// that partition and is sorted again, since a combiner that prints a hash table keeps no order.
	Combine func(sorted record.Source, out record.Emit) error
	// Tick is called every so often during long work. An error ends it.
	Tick func() error
}

// Sorter fills one half of its buffer while the other is sorted and written out, so a mapper seldom waits.
type Sorter struct {
	options       Options
	filling, idle *buffer
	repeats       repeats
	spilling      chan error // nil unless idle is being written
	spills        [][]runfile.Segment
	combined      *Sorter // with Combine, takes the spills in place of files

	// Added and Spilled count the records taken and those written to disk. Read them after Finish.
	Added, Spilled int64
}

// maxCombinedBytes bounds the buffer for a combiner's output, which is usually small.
const maxCombinedBytes = 32 << 20

// New returns a Sorter, which the caller must Close.
func New(options Options) (*Sorter, error) {
	s := &Sorter{options: options}
	var errs [4]error
	if options.Combine != nil {
		second := options
		second.Combine, second.BufferBytes = nil, min(options.BufferBytes/4, maxCombinedBytes)
		s.combined, errs[3] = New(second)
	}
	s.filling, errs[0] = newBuffer(options.BufferBytes / 2)
	s.idle, errs[1] = newBuffer(options.BufferBytes / 2)
	s.repeats, errs[2] = newRepeats()
	if err := errors.Join(errs[:]...); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close waits for any spill and frees the buffers.
func (s *Sorter) Close() {
	_ = s.wait() // it matters only to Finish
	if s.combined != nil {
		s.combined.Close()
	}
	s.freeBuffers()
}

func (s *Sorter) freeBuffers() {
	for _, b := range []*buffer{s.filling, s.idle} {
		if b != nil {
			offheap.Free(b.memory)
		}
	}
	offheap.Free(s.repeats.memory)
	s.filling, s.idle, s.repeats = nil, nil, repeats{}
}

// Add is a record.Emit, for counts that fit 32 bits.
func (s *Sorter) Add(key, value []byte, count int) error {
	if s.repeats.off {
		return s.add(key, value, count, 0)
	}
	return s.add(key, value, count, hashKey(key))
}

// AddBatch is a record.EmitBatch. It is faster than Add, because the batch's cache misses overlap.
func (s *Sorter) AddBatch(pairs []record.Pair) error {
	var hashes [record.MaxBatch]uint32
	if !s.repeats.off {
		for i := range pairs {
			hashes[i] = hashKey(pairs[i].Key)
		}
		s.repeats.touch(s.filling, hashes[:len(pairs)])
	}
	for i := range pairs {
		if err := s.add(pairs[i].Key, pairs[i].Value, 1, hashes[i]); err != nil {
			return err
		}
	}
	return nil
}

// add takes the key's hash, or 0 if the search for repeats was off.
func (s *Sorter) add(key, value []byte, count int, hash uint32) error {
	s.Added += int64(count)
	if s.repeats.off || hash == 0 || !s.filling.fits(len(key)+len(value)) {
		return s.addTo(s.partition(key, value), key, value, count)
	}
	if place, absorbed := s.repeats.absorb(s.filling, hash, key, value, count); !absorbed {
		place.offset = s.filling.add(key, value, count, s.partition(key, value))
	}
	return nil
}

// addTo takes a record for a given partition. It seeks no repeat, which could lie in another.
func (s *Sorter) addTo(partition int, key, value []byte, count int) error {
	if !s.filling.fits(len(key) + len(value)) {
		if err := s.swap(); err != nil {
			return err
		}
		if !s.filling.fits(len(key) + len(value)) {
			return s.spillAlone(partition, key, value, count)
		}
	}
	s.filling.add(key, value, count, partition)
	return nil
}

func (s *Sorter) partition(key, value []byte) int {
	if s.options.Partitions == 1 {
		return 0
	}
	return s.options.Partition(key, value)
}

func (s *Sorter) wait() error {
	if s.spilling == nil {
		return nil
	}
	err := <-s.spilling
	s.spilling = nil
	return err
}

// swap starts to spill the buffer that was filling, and goes on with the other.
func (s *Sorter) swap() error {
	if err := s.wait(); err != nil || s.filling.records == 0 {
		return err
	}
	full, done := s.filling, make(chan error, 1)
	s.filling, s.idle, s.spilling = s.idle, full, done
	s.filling.used, s.filling.records = 0, 0
	s.repeats.reset()
	go func() { done <- s.spill(full, s.spillPath(len(s.spills))) }()
	return nil
}

func (s *Sorter) spillPath(number int) string {
	return filepath.Join(s.options.Dir, fmt.Sprint("spill-", number))
}

func (s *Sorter) spill(b *buffer, path string) error {
	grouped, ends, spare := b.byPartition(s.options.Partitions)
	sources := func(partition int) record.Source {
		entries := grouped[:ends[partition]]
		if partition > 0 {
			entries = entries[ends[partition-1]:]
		}
		if len(entries) == 0 {
			return nil
		}
		b.sort(entries, spare, 0)
		return func(emit record.Emit) error { return b.emit(entries, emit) }
	}
	if s.combined != nil {
		return s.combine(sources)
	}
	return s.write(path, sources)
}

func (s *Sorter) combine(sources func(partition int) record.Source) error {
	for partition := range s.options.Partitions {
		source := sources(partition)
		if source == nil {
			continue
		}
		err := s.options.Combine(source, func(key, value []byte, count int) error { return s.combined.addTo(partition, key, value, count) })
		if err = cmp.Or(err, s.options.Tick()); err != nil {
			return err
		}
	}
	return nil
}

// spillAlone writes a record that no buffer can hold. There is nothing to combine it with.
func (s *Sorter) spillAlone(own int, key, value []byte, count int) error {
	if err := s.wait(); err != nil {
		return err
	}
	if s.combined != nil {
		return s.combined.addTo(own, key, value, count)
	}
	return s.write(s.spillPath(len(s.spills)), func(partition int) record.Source {
		if partition != own {
			return nil
		}
		return func(emit record.Emit) error { return emit(key, value, count) }
	})
}

// write makes a file from each partition's source, which is nil for an empty one, and adds it to the spills.
func (s *Sorter) write(path string, sources func(partition int) record.Source) error {
	writer, err := runfile.Create(path, s.options.Partitions)
	if err != nil {
		return err
	}
	for partition := 0; partition < s.options.Partitions && err == nil; partition++ {
		source := sources(partition)
		if source == nil {
			continue
		}
		writer.StartPartition(partition)
		if err = source(writer.Write); err == nil {
			err = s.options.Tick()
		}
	}
	segments, closeErr := writer.Close()
	s.spills, s.Spilled = append(s.spills, segments), s.Spilled+writer.Records
	if err != nil {
		return err
	}
	return closeErr
}

// Finish writes the output file and returns its segments, by partition.
func (s *Sorter) Finish() ([]runfile.Segment, error) {
	if err := s.wait(); err != nil {
		return nil, err
	}
	if s.combined != nil {
		if err := s.spill(s.filling, ""); err != nil {
			return nil, err
		}
		s.freeBuffers()
		segments, err := s.combined.Finish()
		s.Spilled = s.combined.Spilled
		return segments, err
	}
	if len(s.spills) == 0 {
		if err := s.spill(s.filling, s.options.Output); err != nil {
			return nil, err
		}
		return s.spills[0], nil
	}
	if err := errors.Join(s.swap(), s.wait()); err != nil {
		return nil, err
	}
	s.freeBuffers() // the merge needs the memory
	spills := s.spills
	merger := NewMerger(s.options.Dir, s.options.BufferBytes, func(float64) error { return s.options.Tick() })
	err := s.write(s.options.Output, func(partition int) record.Source {
		segments := make([]runfile.Segment, len(spills))
		for i, spill := range spills {
			segments[i] = spill[partition]
		}
		return func(emit record.Emit) error { return merger.Merge(segments, emit) }
	})
	if err != nil {
		return nil, err
	}
	for number := range spills {
		os.Remove(s.spillPath(number))
	}
	return s.spills[len(spills)], nil
}

// NewMerger returns a Merger that fits beside a sort buffer of the given size.
func NewMerger(dir string, bufferBytes int, tick func(float64) error) runfile.Merger {
	return runfile.Merger{Dir: dir, MemoryBytes: max(bufferBytes, 16<<20), Tick: tick}
}
