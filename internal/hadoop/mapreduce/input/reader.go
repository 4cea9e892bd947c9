package input

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
)

// Reader reads one split: every line that starts after its start and no later than its end. The first
// split of a file also has the first line.
type Reader struct {
	in      conf.Input
	split   Split
	lines   *lines.Reader
	bzip2   *codec.Bzip2Split
	end     int64 // unless bzip2 knows better
	closers []io.Closer

	// Records counts the records read.
	Records int64
}

// Open opens a split. As it is read, progress is told how many bytes came from storage; its error ends the reading.
func Open(ctx context.Context, store *storage.Client, in conf.Input, split Split, progress func(bytes int) error) (*Reader, error) {
	r := &Reader{in: in, split: split, end: split.Start + split.Length}
	packing, from := split.Codec, split.Start
	var err error
	if packing == nil {
		if from, err = safeStart(ctx, store, split, []byte(in.Delimiter)); err != nil {
			return nil, err
		}
	}
	file, err := split.open(ctx, store, from, -1)
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, file)
	var source io.Reader = progressReader{file, progress}
	switch packing {
	case nil:
	case codec.Bzip2:
		r.bzip2 = codec.NewBzip2Split(source, split.Start, split.Length)
		source = r.bzip2
	default:
		unpacked, err := packing.NewReader(source)
		if err != nil {
			file.Close()
			return nil, r.explain(err)
		}
		source, r.end, r.closers = unpacked, math.MaxInt64, append(r.closers, unpacked)
	}
	if packing != nil && split.Start == 0 {
		buffered := bufio.NewReaderSize(source, codec.MaxPeekBytes)
		if err := checkUnpacked(in, buffered.Peek); err != nil {
			r.closeFiles()
			return nil, r.explain(fmt.Errorf("unpacked with %s: %w", packing.Name, err))
		}
		source = buffered
	}
	r.lines = lines.NewReader(source, from, []byte(in.Delimiter))
	return r, nil
}

// safeStart returns an offset, at or before the split's start, that lies inside no occurrence of the
// delimiter. One that overlaps itself, as "\n\n" does, is matched differently from different offsets, and
// neighbouring splits must agree on where records end.
func safeStart(ctx context.Context, store *storage.Client, split Split, delimiter []byte) (int64, error) {
	const windowBytes = 64 << 10
	reach := len(delimiter) - 1
	for at := split.Start; at > 0 && reach > 0; {
		from := max(at-windowBytes, 0)
		window, err := split.read(ctx, store, from, at-from+int64(reach))
		if err != nil {
			return 0, err
		}
		for ; at > 0 && (from == 0 || at-from >= int64(reach)); at-- {
			i := min(int(at-from), len(window))
			if !bytes.Contains(window[max(i-reach, 0):min(i+reach, len(window))], delimiter) {
				return at, nil
			}
		}
		if at == 0 {
			return 0, nil
		}
	}
	return split.Start, nil
}

type progressReader struct {
	source   io.Reader
	progress func(int) error
}

func (w progressReader) Read(p []byte) (int, error) {
	n, err := w.source.Read(p)
	if stop := w.progress(n); stop != nil {
		return 0, stop
	}
	if err != io.EOF && errors.Is(err, io.EOF) { //nolint:errorlint // A wrapped EOF is what this is about.
		err = errors.New(err.Error()) // a dropped connection must not pass for the end of the file
	}
	return n, err
}

// Close frees the reader.
func (r *Reader) Close() {
	r.lines.Close()
	r.closeFiles()
}

func (r *Reader) closeFiles() {
	for _, closer := range r.closers {
		closer.Close()
	}
}

func (r *Reader) explain(err error) error {
	switch {
	case err == io.EOF: //nolint:errorlint // See progressReader.
		return nil
	case errors.Is(err, storage.ErrChanged): // it names the file
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("read %s: it is cut short: %w", r.split.Path, io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("read %s: %w", r.split.Path, err)
}

// lastStart returns the last offset at which a line of a range that ends at end may start: a line
// belongs to the range in which the delimiter before it begins.
func (r *Reader) lastStart(end int64) int64 {
	return end + min(int64(max(len(r.in.Delimiter)-1, 0)), math.MaxInt64-end)
}

func (r *Reader) limit() int64 {
	if r.bzip2 != nil {
		return r.lastStart(r.split.Start + min(r.bzip2.Boundary(), math.MaxInt64-r.split.Start))
	}
	return r.lastStart(r.end)
}

// begin passes over what belongs to earlier splits, or else over a byte order mark.
func (r *Reader) begin() error {
	if r.split.isFirst() {
		r.lines.SkipBOM()
		return nil
	}
	for r.lines.Offset() <= r.lastStart(r.split.Start) {
		if err := r.lines.Skip(); err != nil {
			return err
		}
	}
	return nil
}

// offset returns where the next line starts. A byte order mark is part of the first.
func (r *Reader) offset() int64 {
	if r.Records == 0 && r.split.isFirst() {
		return 0
	}
	return r.lines.Offset()
}

// Pairs is a record.Source of the kinds that conf.Input gives.
func (r *Reader) Pairs(emit record.Emit) error {
	if err := r.begin(); err != nil {
		return r.explain(err)
	}
	var number [8]byte
	for offset := r.offset(); offset <= r.limit(); offset = r.offset() {
		value, err := r.lines.Line()
		if err != nil {
			return r.explain(err)
		}
		r.Records++
		key := number[:]
		if r.in.Format == conf.KeyValueInput {
			key, value, _ = bytes.Cut(value, []byte{r.in.KeyValueSeparator})
		} else {
			binary.BigEndian.PutUint64(key, uint64(offset))
		}
		if err := emit(key, value, 1); err != nil {
			return err
		}
	}
	return nil
}

// CopyLines writes each record followed by LF, many at a time, and holds no long line whole.
func (r *Reader) CopyLines(write func([]byte) error) error {
	if err := r.begin(); err != nil {
		return r.explain(err)
	}
	newline := []byte{'\n'}
	for r.offset() <= r.limit() {
		if block := r.lines.Block(r.limit()); len(block) > 0 {
			r.Records += int64(bytes.Count(block, newline))
			if err := write(block); err != nil {
				return err
			}
			continue
		}
		for last := false; !last; {
			piece, isLast, err := r.lines.Piece()
			if err != nil {
				return r.explain(err)
			}
			if err := write(piece); err != nil {
				return err
			}
			last = isLast
		}
		r.Records++
		if err := write(newline); err != nil {
			return err
		}
	}
	return nil
}
