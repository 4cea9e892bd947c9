// Package tasklog stores one stream of an attempt's output in bounded space, and reads it while it grows.
//
// A stream is a series of files, each named for the offset at which it begins. The first is always kept, and
// so are the latest, so what is dropped is the middle. One process writes while others read.
package tasklog

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
)

// TailBytes is how much of its end a Writer remembers.
const TailBytes = 2 << 10

// maxSegments makes the kept start an eighth of the limit, and the kept end at least three quarters.
const maxSegments = 8

func prefix(stream api.LogStream) string { return strings.ToLower(stream.String()) + "." }

func segmentPath(dir string, stream api.LogStream, start int64) string {
	return filepath.Join(dir, prefix(stream)+strconv.FormatInt(start, 10))
}

type segment struct{ start, size int64 }

// Writer writes one stream. It makes no file until there is something to store.
type Writer struct {
	dir          string
	stream       api.LogStream
	segmentBytes int64
	keepFrom     int64

	file     *os.File
	segments []segment
	written  int64
	tail     []byte
}

// NewWriter keeps at most limit bytes in dir.
func NewWriter(dir string, stream api.LogStream, limit int64) *Writer {
	return &Writer{dir: dir, stream: stream, segmentBytes: max(limit/maxSegments, 1), keepFrom: math.MaxInt64}
}

// KeepFrom has the writer drop no byte from an offset on, even past its limit, until the next call.
func (w *Writer) KeepFrom(offset int64) { w.keepFrom = offset }

// Append stores data. What the disk refuses becomes a gap, since a log must not fail or stall its task.
func (w *Writer) Append(data []byte) {
	w.tail = append(w.tail, data[max(len(data)-TailBytes, 0):]...)
	w.tail = w.tail[:copy(w.tail, w.tail[max(len(w.tail)-TailBytes, 0):])]
	end := w.written + int64(len(data))
	for len(data) > 0 && (w.file != nil || w.openSegment() == nil) {
		last := &w.segments[len(w.segments)-1]
		n, err := w.file.Write(data[:min(int64(len(data)), w.segmentBytes-last.size)])
		data, last.size, w.written = data[n:], last.size+int64(n), w.written+int64(n)
		if err != nil || last.size == w.segmentBytes {
			w.Close()
		}
		if err != nil {
			break
		}
	}
	// An empty file needs no block, and shows readers how far the gap reaches.
	if len(data) > 0 {
		w.written = end
		_ = w.openSegment() // the next append tries again
	}
}

func (w *Writer) openSegment() (err error) {
	if len(w.segments) == 0 {
		if err := os.MkdirAll(w.dir, 0o700); err != nil {
			return err
		}
	}
	// On a full disk, empty files must not push out those that hold something.
	if last := len(w.segments) - 1; last >= 0 && w.segments[last].size == 0 {
		w.drop(last)
	}
	if w.file, err = os.OpenFile(segmentPath(w.dir, w.stream, w.written), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
		return err
	}
	w.segments = append(w.segments, segment{start: w.written})
	for len(w.segments) > maxSegments && w.segments[2].start <= w.keepFrom {
		w.drop(1)
	}
	return nil
}

func (w *Writer) drop(i int) {
	os.Remove(segmentPath(w.dir, w.stream, w.segments[i].start))
	w.segments = slices.Delete(w.segments, i, i+1)
}

// Close closes the current file.
func (w *Writer) Close() {
	if w.file != nil {
		w.file.Close()
		w.file = nil
	}
}

// End is where a reader finds the stream to end, which is short of Written if the disk refuses even an empty file.
func (w *Writer) End() int64 {
	if len(w.segments) == 0 {
		return 0
	}
	last := w.segments[len(w.segments)-1]
	return last.start + last.size
}

// Written counts all bytes that were appended.
func (w *Writer) Written() int64 { return w.written }

// Stored counts the bytes on disk.
func (w *Writer) Stored() (total int64) {
	for _, s := range w.segments {
		total += s.size
	}
	return total
}

// Tail gives the last bytes that were appended, stored or not.
func (w *Writer) Tail() []byte { return w.tail }

// Chunk is a run of a stream's bytes.
type Chunk struct {
	Data []byte
	// Offset is where Data begins. With no data it is the end of the stream.
	Offset int64
	// More says that stored bytes follow.
	More bool
}

// Read gives up to limit bytes from offset, or from the first that is stored after it. A negative offset counts
// back from the end. A stream with no files is empty.
func Read(dir string, stream api.LogStream, offset int64, limit int) (Chunk, error) {
	// The writer may drop a file between the listing and the read.
	for tries := 0; ; tries++ {
		chunk, err := read(dir, stream, offset, limit)
		if !errors.Is(err, fs.ErrNotExist) || tries == 100 {
			return chunk, err
		}
	}
}

func read(dir string, stream api.LogStream, offset int64, limit int) (Chunk, error) {
	segments, err := list(dir, stream)
	if len(segments) == 0 {
		return Chunk{}, err
	}
	end := segments[len(segments)-1].start + segments[len(segments)-1].size
	if offset < 0 {
		offset = max(end+offset, 0)
	}
	chunk := Chunk{Offset: min(offset, end)}
	for _, s := range segments {
		next := chunk.Offset + int64(len(chunk.Data))
		if s.start+s.size <= next {
			continue
		}
		if len(chunk.Data) == limit || s.start > next && len(chunk.Data) > 0 {
			break
		}
		if s.start > next {
			chunk.Offset, next = s.start, s.start
		}
		size := min(s.start+s.size-next, int64(limit-len(chunk.Data)))
		if chunk.Data, err = appendRange(chunk.Data, segmentPath(dir, stream, s.start), next-s.start, int(size)); err != nil {
			return Chunk{}, err
		}
	}
	chunk.More = chunk.Offset+int64(len(chunk.Data)) < end
	return chunk, nil
}

func appendRange(data []byte, path string, offset int64, size int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data = slices.Grow(data, size)
	n, err := file.ReadAt(data[len(data):len(data)+size], offset)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return data[:len(data)+n], err
}

// list takes sizes after all names, so that a file with a successor has its final size.
func list(dir string, stream api.LogStream) ([]segment, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var segments []segment
	for _, entry := range entries {
		digits, ok := strings.CutPrefix(entry.Name(), prefix(stream))
		if start, err := strconv.ParseInt(digits, 10, 64); ok && err == nil {
			info, err := entry.Info()
			if err != nil {
				return nil, err
			}
			segments = append(segments, segment{start, info.Size()})
		}
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.start, b.start) })
	return segments, nil
}
