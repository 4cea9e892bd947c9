package runfile

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"slices"

	"example.com/jobtracker/internal/hadoop/mapreduce/offheap"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
)

// Merger merges segments in bounded memory.
type Merger struct {
	Dir         string // for the files of a merge that takes several passes
	MemoryBytes int    // exceeded only to hold two of the largest records
	// Tick is called every so often with the share of the last pass that is done. An error ends the merge.
	Tick func(fraction float64) error
}

// Merge emits the segments' records by key. Equal keys keep the order of their segments.
func (m Merger) Merge(segments []Segment, emit record.Emit) error {
	segments = slices.DeleteFunc(slices.Clone(segments), func(s Segment) bool { return s.Length == 0 })
	if m.width(segments) == len(segments) {
		return merge(segments, emit, m.Tick)
	}
	dir, err := os.MkdirTemp(m.Dir, "merge")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for pass := 0; m.width(segments) < len(segments); pass++ {
		if segments, err = m.reduce(segments, filepath.Join(dir, fmt.Sprint(pass))); err != nil {
			return err
		}
	}
	return merge(segments, emit, m.Tick)
}

// width returns how many of the first segments can be merged at once.
func (m Merger) width(segments []Segment) int {
	total := 0
	for i, segment := range segments {
		if total += segment.bufferBytes(); total > m.MemoryBytes && i >= 2 {
			return i
		}
	}
	return len(segments)
}

// reduce merges neighbours into the file at path, stopping early if the result fits in one more pass.
func (m Merger) reduce(segments []Segment, path string) ([]Segment, error) {
	var groups [][]Segment
	for rest := m; len(segments) > 0; {
		width := m.width(segments)
		largest := slices.MaxFunc(segments[:width], func(a, b Segment) int { return a.LargestBlock - b.LargestBlock })
		rest.MemoryBytes -= max(largest.LargestBlock, readBufferBytes)
		groups, segments = append(groups, segments[:width]), segments[width:]
		if len(segments) == 1 || rest.width(segments) == len(segments) {
			break
		}
	}
	writer, err := Create(path, len(groups))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(groups) && err == nil; i++ {
		writer.StartPartition(i)
		err = merge(groups[i], writer.Write, func(float64) error { return m.Tick(0) })
	}
	merged, closeErr := writer.Close()
	return append(merged, segments...), errors.Join(err, closeErr)
}

// merge plays a tournament: each inner node of the tree remembers the loser of its match, so that
// replacing the winner takes one match for each level.
func merge(segments []Segment, emit record.Emit, tick func(float64) error) error {
	if len(segments) == 0 {
		return nil
	}
	var size int
	var total, done int64
	for _, segment := range segments {
		size, total = size+segment.bufferBytes(), total+segment.Length
	}
	memory, err := offheap.Alloc(size)
	if err != nil {
		return err
	}
	defer offheap.Free(memory)
	t := tournament{cursors: make([]cursor, len(segments)), losers: make([]int, len(segments))}
	for i, segment := range segments {
		size := segment.bufferBytes()
		t.cursors[i] = cursor{unread: segment, buffer: memory[:size:size]}
		memory = memory[size:]
		if err := t.cursors[i].advance(); err != nil {
			return err
		}
	}
	for winner, sinceTick := t.play(1), 0; !t.cursors[winner].done; winner = t.replay(winner) {
		c := &t.cursors[winner]
		if sinceTick += 3 + len(c.key) + len(c.value); sinceTick >= readBufferBytes {
			done, sinceTick = done+int64(sinceTick), 0
			if err := tick(float64(done) / float64(total)); err != nil {
				return err
			}
		}
		if err := emit(c.key, c.value, c.count); err != nil {
			return err
		}
		if err := c.advance(); err != nil {
			return err
		}
	}
	return nil
}

// tournament numbers its nodes from 1; cursor i is the leaf len(cursors)+i.
type tournament struct {
	cursors []cursor
	losers  []int
}

func (t *tournament) play(node int) (winner int) {
	if node >= len(t.cursors) {
		return node - len(t.cursors)
	}
	winner, loser := t.play(2*node), t.play(2*node+1)
	if t.precedes(loser, winner) {
		winner, loser = loser, winner
	}
	t.losers[node] = loser
	return winner
}

func (t *tournament) replay(winner int) int {
	prefix := t.cursors[winner].prefix
	for node := (len(t.cursors) + winner) / 2; node > 0; node /= 2 {
		rival := t.losers[node]
		rivalPrefix := t.cursors[rival].prefix
		// The swap is done with a mask: on random keys a branch would be mispredicted half the time.
		_, borrow := bits.Sub64(rivalPrefix, prefix, 0)
		if rivalPrefix == prefix && t.precedes(rival, winner) {
			borrow = 1
		}
		swap := (winner ^ rival) & -int(borrow)
		t.losers[node], winner = rival^swap, winner^swap
		prefix ^= (prefix ^ rivalPrefix) & -borrow
	}
	return winner
}

func (t *tournament) precedes(i, j int) bool {
	a, b := &t.cursors[i], &t.cursors[j]
	if a.done || b.done {
		return b.done
	}
	order := bytes.Compare(a.key, b.key)
	return order < 0 || order == 0 && i < j
}
