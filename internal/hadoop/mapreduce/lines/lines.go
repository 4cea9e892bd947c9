// Package lines cuts a byte stream into lines as Hadoop does: at LF, CR LF or a lone CR, or else at a
// delimiter of the caller's. Bytes are never decoded, and a line of any length can be read in pieces.
package lines

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"example.com/jobtracker/internal/hadoop/mapreduce/offheap"
)

const (
	// MaxLineBytes bounds a line that must be held whole.
	MaxLineBytes = 1 << 30
	// MaxDelimiterBytes bounds a delimiter.
	MaxDelimiterBytes = 4096

	bufferBytes = 256 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// Reader reads lines. What it returns is valid until the next call.
type Reader struct {
	source    io.Reader
	delimiter []byte
	buffer    []byte
	next, end int   // buffer[next:end] is unread
	clean     int   // buffer[next:clean] is known to hold no CR
	base      int64 // the offset of buffer[0]
	midLine   bool
	err       error
	long      []byte // off the heap

	// LoneCRs counts the lines that ended in a CR alone.
	LoneCRs int64
}

// NewReader reads from source, whose first byte has the given offset. The delimiter may be empty.
func NewReader(source io.Reader, offset int64, delimiter []byte) *Reader {
	return &Reader{source: source, base: offset, delimiter: delimiter, buffer: buffers.Get().(*[bufferBytes]byte)[:]}
}

// Close frees the reader's memory.
func (r *Reader) Close() {
	buffers.Put((*[bufferBytes]byte)(r.buffer))
	offheap.Free(r.long)
	r.buffer, r.long = nil, nil
}

// Offset returns the offset of the next unread byte.
func (r *Reader) Offset() int64 { return r.base + int64(r.next) }

func (r *Reader) fill() {
	if r.next > 0 {
		r.end = copy(r.buffer, r.buffer[r.next:r.end])
		r.clean = max(r.clean-r.next, 0)
		r.base += int64(r.next)
		r.next = 0
	}
	var n int
	n, r.err = r.source.Read(r.buffer[r.end:])
	r.end += n
}

// SkipBOM passes over a UTF-8 byte order mark, if one is next.
func (r *Reader) SkipBOM() {
	const bom = "\xef\xbb\xbf"
	for r.end-r.next < len(bom) && r.err == nil {
		r.fill()
	}
	if bytes.HasPrefix(r.buffer[r.next:r.end], []byte(bom)) {
		r.next += len(bom)
	}
}

// firstCR returns the index of the next buffered CR, or r.end.
func (r *Reader) firstCR() int {
	r.clean = max(r.clean, r.next)
	if i := bytes.IndexByte(r.buffer[r.clean:r.end], '\r'); i >= 0 {
		r.clean += i
	} else {
		r.clean = r.end
	}
	return r.clean
}

// Block returns, with their endings, the buffered lines that end in a plain LF and start at or before the
// offset last. It reads nothing: when the result is empty, call Piece or Line.
func (r *Reader) Block(last int64) []byte {
	if len(r.delimiter) > 0 || r.Offset() > last {
		return nil
	}
	block := r.buffer[r.next:r.firstCR()]
	block = block[:bytes.LastIndexByte(block, '\n')+1]
	if room := last - r.Offset(); room < int64(len(block)) {
		block = block[:int(room)+bytes.IndexByte(block[room:], '\n')+1]
	}
	r.next += len(block)
	return block
}

// Piece returns the next line without its ending or, if the line is long, a part of it with last false.
// After the last line it returns io.EOF.
func (r *Reader) Piece() (piece []byte, last bool, err error) {
	// Bytes that may begin an ending are held back until more have been read.
	heldBack := max(len(r.delimiter)-1, 1)
	searched := 0
	for {
		if at, size := r.findEnding(r.next + searched); size > 0 {
			piece, r.next, r.midLine = r.buffer[r.next:at], at+size, false
			return piece, true, nil
		}
		switch {
		case errors.Is(r.err, io.EOF) && (r.next < r.end || r.midLine):
			piece, r.next, r.midLine = r.buffer[r.next:r.end], r.end, false
			return piece, true, nil
		case r.err != nil:
			return nil, false, r.err
		case r.end-r.next == len(r.buffer):
			piece, r.next, r.midLine = r.buffer[:r.end-heldBack], r.end-heldBack, true
			return piece, false, nil
		}
		searched = max(r.end-r.next-heldBack, 0)
		r.fill()
	}
}

// findEnding returns the index and size of the first line ending from an index on, or size 0.
func (r *Reader) findEnding(from int) (at, size int) {
	if len(r.delimiter) > 0 {
		if i := bytes.Index(r.buffer[from:r.end], r.delimiter); i >= 0 {
			return from + i, len(r.delimiter)
		}
		return 0, 0
	}
	cr := r.firstCR()
	if i := bytes.IndexByte(r.buffer[from:cr], '\n'); i >= 0 {
		return from + i, 1
	}
	switch {
	case cr == r.end, cr+1 == r.end && r.err == nil:
		return 0, 0
	case cr+1 < r.end && r.buffer[cr+1] == '\n':
		return cr, 2
	}
	r.LoneCRs++
	return cr, 1
}

// Line returns the next line whole, without its ending.
func (r *Reader) Line() ([]byte, error) {
	piece, last, err := r.Piece()
	if last || err != nil {
		return piece, err
	}
	return r.Complete(piece)
}

// Complete returns the whole of the line that began with piece, which was not its last.
func (r *Reader) Complete(piece []byte) ([]byte, error) {
	r.long = r.long[:0]
	var err error
	for last := false; ; {
		if len(r.long)+len(piece) > MaxLineBytes {
			return nil, fmt.Errorf("a line is longer than the limit of %d MiB; check the line endings, or cut it up", MaxLineBytes>>20)
		}
		if r.long, err = offheap.Append(r.long, piece); err != nil || last {
			return r.long, err
		}
		if piece, last, err = r.Piece(); err != nil {
			return nil, err
		}
	}
}

// Skip passes over one line.
func (r *Reader) Skip() error {
	for {
		if _, last, err := r.Piece(); last || err != nil {
			return err
		}
	}
}
