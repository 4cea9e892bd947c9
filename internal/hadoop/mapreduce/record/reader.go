package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/bits"

	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
)

// Read sends a command's output to emit. It returns how many records ended in a lone CR.
func Read(source io.Reader, format Format, emit EmitBatch) (loneCRs int64, err error) {
	return read(source, format, emit, nil)
}

// Copy is Read into a part file's Writer. It need not hold a long line whole.
func Copy(part *Writer, source io.Reader, format Format) (loneCRs int64, err error) {
	return read(source, format, Emit(part.Write).OneByOne, part)
}

func read(source io.Reader, format Format, emit EmitBatch, part *Writer) (int64, error) {
	if format.Framing == RawBytes || format.Framing == TypedBytes {
		return 0, readBinary(source, format.Framing, emit)
	}
	reader := lines.NewReader(source, 0, nil)
	defer reader.Close()
	cutter := cutter{separator: []byte(format.Separator), fields: format.KeyFields, batch: new([MaxBatch]Pair)}
	if format.Framing == KeyOnlyText {
		cutter.fields = 0
	}
	for {
		if err := cutter.emitBlock(reader.Block(math.MaxInt64), emit); err != nil {
			return 0, err
		}
		line, last, err := reader.Piece()
		switch {
		case errors.Is(err, io.EOF):
			return reader.LoneCRs, nil
		case err == nil && !last && part != nil && len(cutter.separator) == 1:
			if err := cutter.copyLongLine(part, reader, line); err != nil {
				return 0, err
			}
			continue
		case err == nil && !last:
			line, err = reader.Complete(line)
		}
		if err != nil {
			return 0, err
		}
		cutter.batch[0].Key, cutter.batch[0].Value = cutter.cut(line)
		if err := emit(cutter.batch[:1]); err != nil {
			return 0, err
		}
	}
}

// cutter cuts lines at their Nth separator, or nowhere if fields is 0.
type cutter struct {
	separator []byte
	fields    int
	batch     *[MaxBatch]Pair
}

func (c cutter) cut(line []byte) (key, value []byte) {
	at := -len(c.separator)
	for range c.fields {
		from := at + len(c.separator)
		i := bytes.Index(line[from:], c.separator)
		if i < 0 {
			return line, nil
		}
		at = from + i
	}
	if at < 0 {
		return line, nil
	}
	return line[:at], line[at+len(c.separator):]
}

// emitBlock emits lines that each end in LF.
func (c cutter) emitBlock(block []byte, emit EmitBatch) error {
	if !bytes.Contains(block, c.separator) {
		c.fields = 0
	}
	for len(block) > 0 {
		n := 0
		for ; n < MaxBatch && len(block) > 0; n++ {
			end := shortLineEnd(block)
			if end == 8 {
				end = bytes.IndexByte(block, '\n')
			}
			key, value := block[:end], []byte(nil)
			if c.fields > 0 {
				key, value = c.cut(key)
			}
			c.batch[n], block = Pair{key, value}, block[end+1:]
		}
		if err := emit(c.batch[:n]); err != nil {
			return err
		}
	}
	return nil
}

// shortLineEnd returns the index of an LF among the first eight bytes, or 8. For a word, that is cheaper
// than a call of IndexByte.
func shortLineEnd(text []byte) int {
	const ones = 0x0101010101010101
	if len(text) < 8 {
		return 8
	}
	word := binary.LittleEndian.Uint64(text) ^ '\n'*ones
	return bits.TrailingZeros64((word-ones)&^word&(0x80*ones)) / 8
}

// copyLongLine copies the line that begins with piece. The separator is one byte, so no piece cuts it.
func (c cutter) copyLongLine(part *Writer, reader *lines.Reader, piece []byte) error {
	remaining := c.fields
	for last := false; ; {
		for from := 0; remaining > 0; {
			i := bytes.IndexByte(piece[from:], c.separator[0])
			if i < 0 {
				break
			}
			from += i + 1
			if remaining--; remaining == 0 {
				part.put(piece[:from-1])
				part.put(part.separator)
				piece = piece[from:]
			}
		}
		if part.put(piece); last || part.err != nil {
			break
		}
		var err error
		if piece, last, err = reader.Piece(); err != nil {
			return err
		}
	}
	if remaining > 0 {
		part.put(part.separator)
	}
	part.Records++
	return part.WriteRaw(newline)
}
