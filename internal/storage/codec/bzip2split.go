package codec

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/dsnet/compress/bzip2"
)

// A bzip2 stream is a header, blocks and an end. Blocks and the end begin, at any bit, with a 48-bit
// marker and a 32-bit checksum.
const (
	blockMarker  = 0x314159265359
	endMarker    = 0x177245385090
	markerBits   = 48
	checksumBits = 32
	headerBits   = 32
	// 900,000 symbols of at most 20 bits, and their tables.
	maxPackedBlockBytes = 3 << 20
)

var errBzip2 = errors.New("it is damaged, cut short, or not bzip2")

// Bzip2Split unpacks a bzip2 file from the first block that begins in a range of its bytes. It goes on
// past the range, since the last line may end there. Each block is unpacked as a stream of its own.
type Bzip2Split struct {
	source   *bufio.Reader
	length   int64
	position int64  // bits consumed
	window   uint64 // the last 64 of them
	packed   []byte // the bytes consumed since the one where the current marker begins
	marker   uint64 // the current marker, or 0 before the first
	markerAt int64  // its bit
	expected int64  // the bit of the next marker, if a stream's header precedes it; else -1

	decoder  *bzip2.Reader
	stream   []byte
	block    io.Reader // nil between blocks
	unpacked int64
	boundary int64
	ended    error
}

// NewBzip2Split reads from source, which is at offset start of the file, for a range of length bytes.
func NewBzip2Split(source io.Reader, start, length int64) *Bzip2Split {
	s := &Bzip2Split{source: bufio.NewReaderSize(source, 128<<10), length: length, expected: -1, boundary: math.MaxInt64}
	if start == 0 {
		s.expected = headerBits
	}
	s.decoder, _ = bzip2.NewReader(bytes.NewReader(nil), nil) // it fails only for a bad configuration
	return s
}

// Boundary returns how many unpacked bytes the range's own blocks hold. It is math.MaxInt64 until Read
// has reached the first block past them.
func (s *Bzip2Split) Boundary() int64 { return s.boundary }

func (s *Bzip2Split) Read(p []byte) (n int, err error) {
	for err = s.ended; n == 0 && err == nil; {
		if s.block != nil {
			n, err = s.block.Read(p)
		} else {
			n, err = s.startBlock(p)
		}
		if errors.Is(err, io.EOF) && s.block != nil {
			s.block, err = nil, nil
		}
	}
	s.unpacked, s.ended = s.unpacked+int64(n), err
	return n, err
}

// seekBlock passes over the ends and headers of streams.
func (s *Bzip2Split) seekBlock() error {
	for s.marker != blockMarker {
		if s.marker == endMarker {
			s.expected = (s.markerAt+markerBits+checksumBits+7)/8*8 + headerBits
		}
		s.packed = s.packed[max(len(s.packed)-8, 0):]
		switch err := s.scan(); {
		case errors.Is(err, io.EOF) && (s.expected < 0 || s.onlyZerosFrom(s.expected-headerBits)):
			return io.EOF
		case errors.Is(err, io.EOF), err == nil && s.expected >= 0 && s.markerAt != s.expected:
			return errBzip2
		case err != nil:
			return err
		}
	}
	return nil
}

// onlyZerosFrom reports whether a bit was reached, and all that the last scan met from there on is padding.
func (s *Bzip2Split) onlyZerosFrom(bit int64) bool {
	return s.position >= bit && len(bytes.TrimLeft(s.packed[len(s.packed)-int((s.position-bit)/8):], "\x00")) == 0
}

// startBlock reads the first bytes of the next block into p.
func (s *Bzip2Split) startBlock(p []byte) (int, error) {
	if err := s.seekBlock(); err != nil {
		return 0, err
	}
	start := s.markerAt
	if start/8 >= s.length {
		s.boundary = min(s.boundary, s.unpacked)
	}
	s.packed = append(s.packed[:0], s.packed[len(s.packed)-int(s.position/8-start/8):]...)
	// Packed data may hold a marker's bits by chance. The block then fails before it yields a byte.
	var failure error
	for range 3 {
		if err := s.scan(); errors.Is(err, io.EOF) {
			return 0, errBzip2
		} else if err != nil {
			return 0, err
		}
		s.stream = appendStream(s.stream[:0], s.packed, int(start%8), int(s.markerAt-start))
		block, err := s.openBlock()
		n := 0
		if err == nil {
			n, err = block.Read(p)
		}
		if n > 0 || errors.Is(err, io.EOF) {
			s.block = block
			return n, err
		}
		failure = err
	}
	return 0, fmt.Errorf("%w: %w", errBzip2, failure)
}

func (s *Bzip2Split) openBlock() (io.Reader, error) {
	if isRandomised(s.stream) {
		return openRandomised(s.stream)
	}
	return s.decoder, s.decoder.Reset(bytes.NewReader(s.stream))
}

// scan consumes bytes up to the end of the next marker.
func (s *Bzip2Split) scan() error {
	for len(s.packed) < maxPackedBlockBytes {
		b, err := s.source.ReadByte()
		if err != nil {
			return err
		}
		s.window, s.position, s.packed = s.window<<8|uint64(b), s.position+8, append(s.packed, b)
		for shift := range int64(8) {
			if bits := s.window >> shift & (1<<markerBits - 1); bits == blockMarker || bits == endMarker {
				// A marker that began before the range belongs to another split, even if its first bits are zeros.
				if at := s.position - shift - markerBits; at >= 0 {
					s.marker, s.markerAt = bits, at
					return nil
				}
			}
		}
	}
	return errBzip2
}

// appendStream appends a whole stream whose one block is size bits of packed, from bit skip on.
func appendStream(dst, packed []byte, skip, size int) []byte {
	dst = append(dst, "BZh9"...)
	block := len(dst)
	for i := range (size + 7) / 8 {
		dst = append(dst, packed[i]<<skip|packed[i+1]>>(8-skip))
	}
	var checksum uint64 // the checksum of a stream of one block is that block's
	for _, b := range dst[min(block+markerBits/8, len(dst)):min(block+(markerBits+checksumBits)/8, len(dst))] {
		checksum = checksum<<8 | uint64(b)
	}
	if size%8 != 0 {
		dst[len(dst)-1] &^= 0xff >> (size % 8)
	}
	put := func(value uint64, bits int) {
		for bits--; bits >= 0; bits, size = bits-1, size+1 {
			if size%8 == 0 {
				dst = append(dst, 0)
			}
			dst[len(dst)-1] |= byte(value>>bits&1) << (7 - size%8)
		}
	}
	put(endMarker, markerBits)
	put(checksum, checksumBits)
	return dst
}
