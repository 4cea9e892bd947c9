package record

import (
	"bytes"
	"io"
	"math"

	"example.com/jobtracker/internal/mapreduce/lines"
)

// Read sends a command's output to emit. It returns how many records ended in a lone CR.
func Read(source io.Reader, format Format, emit Emit) (loneCRs int64, err error) {
	return read(source, format, emit, nil)
}

// Copy is Read into a part file's Writer. It need not hold a long line whole.
func Copy(part *Writer, source io.Reader, format Format) (loneCRs int64, err error) {
	return read(source, format, part.Write, part)
}

func read(source io.Reader, format Format, emit Emit, part *Writer) (int64, error) {
	if format.Framing == RawBytes || format.Framing == TypedBytes {
		return 0, readBinary(source, format.Framing, emit)
	}
	reader := lines.NewReader(source, 0, nil)
	defer reader.Close()
	cutter := cutter{separator: []byte(format.Separator), fields: format.KeyFields}
	if format.Framing == KeyOnlyText {
		cutter.fields = 0
	}
	for {
		if err := cutter.emitBlock(reader.Block(math.MaxInt64), emit); err != nil {
			return 0, err
		}
		line, last, err := reader.Piece()
		switch {
		case err == io.EOF:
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
		key, value := cutter.cut(line)
		if err := emit(key, value, 1); err != nil {
			return 0, err
		}
	}
}

// cutter cuts lines at their Nth separator, or nowhere if fields is 0.
type cutter struct {
	separator []byte
	fields    int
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
func (c cutter) emitBlock(block []byte, emit Emit) error {
	if !bytes.Contains(block, c.separator) {
		c.fields = 0
	}
	for len(block) > 0 {
		end := bytes.IndexByte(block, '\n')
		key, value := block[:end], []byte(nil)
		if c.fields > 0 {
			key, value = c.cut(key)
		}
		if err := emit(key, value, 1); err != nil {
			return err
		}
		block = block[end+1:]
	}
	return nil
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
