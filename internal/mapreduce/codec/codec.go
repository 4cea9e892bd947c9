// Package codec reads and writes the compressed files that Hadoop's stock codecs do.
package codec

import (
	"bufio"
	"io"
	"math"
	"strings"

	"github.com/dsnet/compress/bzip2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Codec is one format of compression.
type Codec struct {
	Class  string // in org.apache.hadoop.io.compress
	Suffix string
	// NewWriter's Close ends the format and leaves w open.
	NewWriter func(w io.Writer) (io.WriteCloser, error)
	newReader func(r *bufio.Reader) (io.ReadCloser, error)
}

// Bzip2 is the one codec whose files can be split; see NewBzip2Split.
var Bzip2 = &Codec{
	"BZip2Codec", ".bz2",
	func(w io.Writer) (io.WriteCloser, error) { return bzip2.NewWriter(w, &bzip2.WriterConfig{Level: 9}) },
	func(r *bufio.Reader) (io.ReadCloser, error) {
		return io.NopCloser(NewBzip2Split(r, 0, math.MaxInt64)), nil
	},
}

// All lists the codecs.
var All = []*Codec{
	{"DefaultCodec", ".deflate", newZlibWriter, newZlibReader},
	{"DeflateCodec", ".deflate", newZlibWriter, newZlibReader},
	{
		"GzipCodec", ".gz",
		func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
		func(r *bufio.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
	},
	Bzip2,
	{"SnappyCodec", ".snappy", snappyBlocks.newWriter, snappyBlocks.newReader},
	{"Lz4Codec", ".lz4", lz4Blocks.newWriter, lz4Blocks.newReader},
	{"ZStandardCodec", ".zst", newZstdWriter, newZstdReader},
}

// ForFile returns the codec that a file's suffix names, or nil.
func ForFile(name string) *Codec {
	for _, codec := range All {
		if len(name) >= len(codec.Suffix) && strings.EqualFold(name[len(name)-len(codec.Suffix):], codec.Suffix) {
			return codec
		}
	}
	return nil
}

// NewReader unpacks every member in source, which may be empty. Close leaves source open.
func (c *Codec) NewReader(source io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(source, 128<<10)
	if _, err := buffered.Peek(1); err == io.EOF {
		return io.NopCloser(strings.NewReader("")), nil
	} else if err != nil {
		return nil, err
	}
	return c.newReader(buffered)
}

func newZlibWriter(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }

type zlibMembers struct {
	io.ReadCloser
	source *bufio.Reader
}

func newZlibReader(source *bufio.Reader) (io.ReadCloser, error) {
	member, err := zlib.NewReader(source)
	return zlibMembers{member, source}, err
}

func (z zlibMembers) Read(p []byte) (int, error) {
	n, err := z.ReadCloser.Read(p)
	if err == io.EOF { //nolint:errorlint // Only a bare EOF is the end of a member.
		if _, err = z.source.Peek(1); err == nil {
			err = z.ReadCloser.(zlib.Resetter).Reset(z.source, nil)
		}
	}
	return n, err
}

func newZstdWriter(w io.Writer) (io.WriteCloser, error) {
	return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true), zstd.WithWindowSize(2<<20))
}

func newZstdReader(source *bufio.Reader) (io.ReadCloser, error) {
	const maxWindow = 128 << 20 // the reference decoder's default limit
	decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
