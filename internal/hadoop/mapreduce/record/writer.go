package record

import (
	"encoding/binary"
	"io"
	"math/bits"
	"strconv"
	"sync"
)

const writeBufferBytes = 256 << 10

var writeBuffers = sync.Pool{New: func() any { return new([writeBufferBytes]byte) }}

// Writer writes pairs in one format, through a buffer.
type Writer struct {
	out       io.Writer
	format    Format
	kinds     Kinds
	separator []byte
	plain     bool // a pair is its key's bytes, the separator, its value's bytes and LF
	buffer    []byte
	flushes   int
	scratch   []byte
	err       error

	// Records counts the pairs written.
	Records int64
}

// NewWriter returns a Writer of pairs of the given kinds.
func NewWriter(out io.Writer, format Format, kinds Kinds) *Writer {
	return &Writer{
		out: out, format: format, kinds: kinds, separator: []byte(format.Separator),
		plain:  kinds == Kinds{Text, Text} && !format.OmitKey && (format.Framing == TextLines || format.Framing == PartFile),
		buffer: writeBuffers.Get().(*[writeBufferBytes]byte)[:0],
	}
}

// Write is an Emit.
func (w *Writer) Write(key, value []byte, count int) error {
	w.Records += int64(count)
	for count > 0 && w.err == nil {
		start, flushes := len(w.buffer), w.flushes
		if w.plain && len(key)+len(w.separator)+len(value) < cap(w.buffer)-start {
			w.buffer = append(append(append(append(w.buffer, key...), w.separator...), value...), '\n')
		} else {
			w.encode(key, value)
		}
		if count--; count > 0 && flushes == w.flushes {
			count -= w.repeat(start, count)
		}
	}
	return w.err
}

// repeat appends up to count more copies of buffer[start:], and returns how many fitted.
func (w *Writer) repeat(start, count int) int {
	size := len(w.buffer) - start
	if room := cap(w.buffer) - len(w.buffer); count*size > room {
		count = room / size
	}
	w.buffer = w.buffer[:len(w.buffer)+count*size]
	for run := w.buffer[start:]; size < len(run); {
		size += copy(run[size:], run[:size])
	}
	return count
}

var newline = []byte{'\n'}

func (w *Writer) encode(key, value []byte) {
	switch w.format.Framing {
	case TextLines:
		if !w.format.OmitKey {
			w.text(w.kinds.Key, key)
			w.put(w.separator)
		}
		w.text(w.kinds.Value, value)
		w.put(newline)
	case KeyOnlyText:
		w.text(w.kinds.Key, key)
		w.put(newline)
	case RawBytes:
		w.raw(w.kinds.Key, key)
		w.raw(w.kinds.Value, value)
	case TypedBytes:
		w.typed(w.kinds.Key, key)
		w.typed(w.kinds.Value, value)
	case PartFile:
		w.display(w.kinds.Key, key)
		if w.kinds.Value != Null {
			w.put(w.separator)
			w.display(w.kinds.Value, value)
		}
		w.put(newline)
	}
}

func (w *Writer) text(kind Kind, field []byte) {
	switch kind {
	case Offset:
		w.scratch = strconv.AppendInt(w.scratch[:0], int64(binary.BigEndian.Uint64(field)), 10)
		w.put(w.scratch)
	case Null:
		w.putBytes([]byte("(null)")...)
	default:
		w.put(field)
	}
}

func (w *Writer) display(kind Kind, field []byte) {
	switch kind {
	case Bytes:
		for len(field) > 0 {
			n := min(len(field), 4096)
			w.scratch = appendSpacedHex(w.scratch[:0], field[:n])
			if field = field[n:]; len(field) > 0 {
				w.scratch = append(w.scratch, ' ')
			}
			w.put(w.scratch)
		}
	case Typed:
		w.scratch, _ = appendTyped(w.scratch[:0], field)
		w.put(w.scratch)
	default:
		w.text(kind, field)
	}
}

func (w *Writer) length(n int) { w.putBytes(byte(n>>24), byte(n>>16), byte(n>>8), byte(n)) }

func (w *Writer) counted(field []byte) {
	w.length(len(field))
	w.put(field)
}

// raw writes a field as Hadoop serializes it. Text thus has a second length, of 1 to 5 bytes, inside the first.
func (w *Writer) raw(kind Kind, field []byte) {
	var room [5]byte
	inner := room[:0]
	switch n := len(field); {
	case kind != Text:
	case n < 128:
		inner = append(inner, byte(n))
	default:
		size := (bits.Len(uint(n)) + 7) / 8
		binary.BigEndian.PutUint32(room[1:], uint32(n))
		inner = room[4-size:]
		inner[0] = byte(-112 - size)
	}
	w.length(len(inner) + len(field))
	w.putBytes(inner...)
	w.put(field)
}

// typedNull is Hadoop's typedbytes for no value: the first custom type, holding a Java class's name.
var typedNull = []byte("\x32\x00\x00\x00\x25\x00\x00\x00\x21org.apache.hadoop.io.NullWritable")

func (w *Writer) typed(kind Kind, field []byte) {
	switch kind {
	case Typed:
		w.put(field)
	case Offset:
		w.putBytes(typeLong)
		w.put(field)
	case Text:
		w.putBytes(typeString)
		w.counted(field)
	case Null:
		w.put(typedNull)
	default:
		w.putBytes(typeBytes)
		w.counted(field)
	}
}

func (w *Writer) putBytes(few ...byte) {
	if len(few) > cap(w.buffer)-len(w.buffer) {
		w.flush()
	}
	w.buffer = append(w.buffer, few...)
}

func (w *Writer) put(data []byte) {
	if len(data) > cap(w.buffer)-len(w.buffer) || len(data) >= writeBufferBytes/2 {
		w.flush()
		if len(data) >= writeBufferBytes/2 {
			if w.err == nil {
				_, w.err = w.out.Write(data)
			}
			return
		}
	}
	w.buffer = append(w.buffer, data...)
}

// WriteRaw writes bytes that are in the writer's format already.
func (w *Writer) WriteRaw(data []byte) error {
	w.put(data)
	return w.err
}

func (w *Writer) flush() {
	if w.err == nil && len(w.buffer) > 0 {
		_, w.err = w.out.Write(w.buffer)
	}
	w.buffer = w.buffer[:0]
	w.flushes++
}

// Close writes what is buffered and ends the Writer's use. It leaves the underlying writer open.
func (w *Writer) Close() error {
	w.flush()
	writeBuffers.Put((*[writeBufferBytes]byte)(w.buffer[:writeBufferBytes]))
	w.buffer = nil
	return w.err
}

const hexDigits = "0123456789abcdef"

func appendSpacedHex(dst, data []byte) []byte {
	for i, b := range data {
		if i > 0 {
			dst = append(dst, ' ')
		}
		dst = append(dst, hexDigits[b>>4], hexDigits[b&15])
	}
	return dst
}

// AppendString appends a field as a part file would show it.
func AppendString(dst []byte, kind Kind, field []byte) []byte {
	switch kind {
	case Offset:
		return strconv.AppendInt(dst, int64(binary.BigEndian.Uint64(field)), 10)
	case Bytes:
		return appendSpacedHex(dst, field)
	case Typed:
		dst, _ = appendTyped(dst, field)
		return dst
	}
	return append(dst, field...)
}
