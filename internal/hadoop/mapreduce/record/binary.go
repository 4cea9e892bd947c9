package record

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
	"example.com/jobtracker/internal/hadoop/mapreduce/offheap"
)

// Type codes of typedbytes.
const (
	typeBytes = iota
	typeByte
	typeBool
	typeInt
	typeLong
	typeFloat
	typeDouble
	typeString
	typeVector
	typeList
	typeMap
	typeFirstCustom = 50
	typeLastCustom  = 200
	typeListEnd     = 255
)

const maxNesting = 1000

// ErrMalformed is a fault in rawbytes or typedbytes.
var ErrMalformed = errors.New("the command's binary output is malformed")

var fixedSizes = [...]int{typeByte: 1, typeBool: 1, typeInt: 4, typeLong: 8, typeFloat: 4, typeDouble: 8}

func readBinary(source io.Reader, framing Framing, emit EmitBatch) error {
	r := binaryReader{source: bufio.NewReaderSize(source, 128<<10)}
	defer func() { offheap.Free(r.pair) }()
	batch, field := make([]Pair, 0, 1), r.rawField
	if framing == TypedBytes {
		field = func() error { return r.typedField(0) }
	}
	for number := 1; ; number++ {
		if r.atEnd(framing) {
			return nil
		}
		r.pair = r.pair[:0]
		err := field()
		keyEnd := len(r.pair)
		if err == nil {
			err = field()
		}
		if errors.Is(err, io.EOF) {
			err = errors.New("it ends in the middle")
		}
		if err != nil {
			return fmt.Errorf("%w: record %d is not valid %s: %w", ErrMalformed, number, framing, err)
		}
		if err := emit(append(batch, Pair{r.pair[:keyEnd], r.pair[keyEnd:]})); err != nil {
			return err
		}
	}
}

// binaryReader gathers a key and then a value in pair. Memory grows with the bytes that arrive, never
// with a length that the stream merely claims.
type binaryReader struct {
	source *bufio.Reader
	pair   []byte // off the heap
}

// atEnd reports whether the output has no more pairs. As in Hadoop, rawbytes may end in a stray line ending,
// and typedbytes in a list's end.
func (r *binaryReader) atEnd(framing Framing) bool {
	rest, err := r.source.Peek(4)
	if framing == RawBytes {
		return err == io.EOF && len(bytes.Trim(rest, "\r\n")) == 0
	}
	return err == io.EOF && (len(rest) == 0 || len(rest) == 1 && rest[0] == typeListEnd)
}

func (r *binaryReader) take(n int) error {
	if len(r.pair)+n > lines.MaxLineBytes {
		return fmt.Errorf("it claims %d bytes, and the limit is %d MiB; is the command printing text?", len(r.pair)+n, lines.MaxLineBytes>>20)
	}
	for n > 0 {
		chunk, err := r.source.Peek(min(n, r.source.Size()))
		if err != nil {
			return err
		}
		if r.pair, err = offheap.Append(r.pair, chunk); err != nil {
			return err
		}
		n -= len(chunk)
		_, _ = r.source.Discard(len(chunk)) // they are buffered
	}
	return nil
}

func (r *binaryReader) takeCount() (int, error) {
	if err := r.take(4); err != nil {
		return 0, err
	}
	count := int32(binary.BigEndian.Uint32(r.pair[len(r.pair)-4:]))
	if count < 0 {
		return 0, fmt.Errorf("it has the negative length %d", count)
	}
	return int(count), nil
}

func (r *binaryReader) rawField() error {
	size, err := r.takeCount()
	if err != nil {
		return err
	}
	r.pair = r.pair[:len(r.pair)-4]
	return r.take(size)
}

func (r *binaryReader) typedField(depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("it nests deeper than the limit of %d", maxNesting)
	}
	if err := r.take(1); err != nil {
		return err
	}
	switch code := r.pair[len(r.pair)-1]; {
	case code >= typeByte && code <= typeDouble:
		return r.take(fixedSizes[code])
	case code == typeBytes, code == typeString, code >= typeFirstCustom && code <= typeLastCustom:
		size, err := r.takeCount()
		if err != nil {
			return err
		}
		return r.take(size)
	case code == typeVector, code == typeMap:
		count, err := r.takeCount()
		if code == typeMap {
			count *= 2
		}
		for ; count > 0 && err == nil; count-- {
			err = r.typedField(depth + 1)
		}
		return err
	case code == typeList:
		for {
			if next, err := r.source.Peek(1); err != nil || next[0] == typeListEnd {
				return r.take(1)
			}
			if err := r.typedField(depth + 1); err != nil {
				return err
			}
		}
	default:
		return fmt.Errorf("%d is no type code", code)
	}
}
