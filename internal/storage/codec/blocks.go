package codec

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
)

// blockFormat is Hadoop's own framing of snappy and lz4. A block is its unpacked length and then chunks,
// each a packed length and that many bytes, until the unpacked length is reached.
type blockFormat struct {
	pack func(dst, data []byte) ([]byte, error)
	// unpack fills the start of dst, or fails.
	unpack func(dst, packed []byte) (int, error)
}

const (
	// Hadoop's readers take chunks of up to 256 KiB, packed or not.
	writtenBlockBytes = 128 << 10
	maxChunkBytes     = 64 << 20
)

var errFraming = errors.New("it is damaged, cut short, or not what its suffix says")

var snappyBlocks = blockFormat{
	pack: func(dst, data []byte) ([]byte, error) { return snappy.Encode(dst, data), nil },
	unpack: func(dst, packed []byte) (int, error) {
		if size, err := snappy.DecodedLen(packed); err != nil || size > len(dst) {
			return 0, errFraming
		}
		data, err := snappy.Decode(dst, packed)
		return len(data), err
	},
}

var lz4Blocks = blockFormat{
	pack: func(dst, data []byte) ([]byte, error) {
		n, err := lz4.CompressBlock(data, dst, nil)
		return dst[:n], err
	},
	unpack: func(dst, packed []byte) (int, error) { return lz4.UncompressBlock(packed, dst) },
}

type blockWriter struct {
	blockFormat
	out           io.Writer
	block, packed []byte
	started       bool
}

func (f blockFormat) newWriter(out io.Writer) (io.WriteCloser, error) {
	return &blockWriter{blockFormat: f, out: out, packed: make([]byte, 2*writtenBlockBytes)}, nil
}

func (w *blockWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), writtenBlockBytes-len(w.block))
		w.block, rest = append(w.block, rest[:n]...), rest[n:]
		if len(w.block) == writtenBlockBytes {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (w *blockWriter) flush() error {
	packed, err := w.pack(w.packed[8:], w.block)
	if err != nil {
		return err
	}
	frame := binary.BigEndian.AppendUint32(w.packed[:0], uint32(len(w.block)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(packed)))
	w.block, w.started = w.block[:0], true
	_, err = w.out.Write(append(frame, packed...))
	return err
}

func (w *blockWriter) Close() (err error) {
	if len(w.block) > 0 {
		return w.flush()
	}
	if !w.started {
		_, err = w.out.Write(make([]byte, 4))
	}
	return err
}

type blockReader struct {
	blockFormat
	source         *bufio.Reader
	remaining      int // of the current block, unpacked
	packed, buffer []byte
	unread         []byte
}

func (f blockFormat) newReader(source *bufio.Reader) (io.ReadCloser, error) {
	return io.NopCloser(&blockReader{blockFormat: f, source: source}), nil
}

func (r *blockReader) Read(p []byte) (n int, err error) {
	for len(r.unread) == 0 && err == nil {
		if r.remaining == 0 {
			r.remaining, err = r.length()
		} else if err = r.nextChunk(); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errFraming
		}
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, err
}

func (r *blockReader) length() (int, error) {
	var number [4]byte
	_, err := io.ReadFull(r.source, number[:])
	return int(binary.BigEndian.Uint32(number[:])), err
}

func (r *blockReader) nextChunk() error {
	size, err := r.length()
	if err != nil {
		return err
	}
	if size > maxChunkBytes {
		return errFraming
	}
	r.packed = slices.Grow(r.packed[:0], size)[:size]
	if _, err := io.ReadFull(r.source, r.packed); err != nil {
		return err
	}
	room := min(r.remaining, maxChunkBytes, 256*size) // neither format packs tighter than that
	r.buffer = slices.Grow(r.buffer[:0], room)[:room]
	n, err := r.unpack(r.buffer, r.packed)
	if err != nil {
		return errFraming
	}
	r.unread, r.remaining = r.buffer[:n], r.remaining-n
	return nil
}
