// Package codec reads and writes the compressed files that Hadoop's stock codecs do, reads those of a few
// more tools, and tells packed files from text.
package codec

import (
	"bufio"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dsnet/compress/bzip2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Codec is one format of compression.
type Codec struct {
	Name   string // stored in lists of splits
	Class  string // in org.apache.hadoop.io.compress
	Suffix string
	// NewWriter's Close ends the format and leaves w open.
	NewWriter func(w io.Writer) (io.WriteCloser, error)
	newReader func(r *bufio.Reader) (io.ReadCloser, error)
}

// Bzip2 is the one codec whose files can be split; see NewBzip2Split.
var Bzip2 = &Codec{
	"bzip2", "BZip2Codec", ".bz2",
	func(w io.Writer) (io.WriteCloser, error) { return bzip2.NewWriter(w, &bzip2.WriterConfig{Level: 9}) },
	func(r *bufio.Reader) (io.ReadCloser, error) {
		return io.NopCloser(NewBzip2Split(r, 0, math.MaxInt64)), nil
	},
}

var (
	zlibCodec    = &Codec{"zlib", "DefaultCodec", ".deflate", newZlibWriter, newZlibReader}
	gzipCodec    = &Codec{"gzip", "GzipCodec", ".gz", newGzipWriter, newGzipReader}
	hadoopSnappy = &Codec{"Hadoop's snappy", "SnappyCodec", ".snappy", snappyBlocks.newWriter, snappyBlocks.newReader}
	hadoopLz4    = &Codec{"Hadoop's lz4", "Lz4Codec", ".lz4", lz4Blocks.newWriter, lz4Blocks.newReader}
	zstdCodec    = &Codec{"zstd", "ZStandardCodec", ".zst", newZstdWriter, newZstdReader}

	// Hadoop has no class for these, so they are only read.
	xzCodec      = &Codec{Name: "xz", newReader: newXzReader}
	framedLz4    = &Codec{Name: "lz4", newReader: newLz4Reader}
	framedSnappy = &Codec{Name: "snappy", newReader: newSnappyReader}
)

// All lists Hadoop's codecs.
var All = []*Codec{
	zlibCodec, {"zlib", "DeflateCodec", ".deflate", newZlibWriter, newZlibReader},
	gzipCodec, Bzip2, hadoopSnappy, hadoopLz4, zstdCodec,
}

// Named returns the codec with that Name, or nil.
func Named(name string) *Codec {
	for _, codec := range slices.Concat(All, []*Codec{xzCodec, framedLz4, framedSnappy}) {
		if codec.Name == name {
			return codec
		}
	}
	return nil
}

// ForFile returns the codec that Hadoop picks by a file's suffix, or nil.
func ForFile(name string) *Codec {
	for _, codec := range All {
		if hasSuffix(name, codec.Suffix) {
			return codec
		}
	}
	return nil
}

func hasSuffix(name, suffix string) bool {
	return len(name) >= len(suffix) && strings.EqualFold(name[len(name)-len(suffix):], suffix)
}

// NewReader unpacks every member in source, which may be empty. Close leaves source open.
func (c *Codec) NewReader(source io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(source, 128<<10)
	if _, err := buffered.Peek(1); err == io.EOF {
		return io.NopCloser(strings.NewReader("")), nil
	} else if err != nil {
		return nil, err
	}
	reader, err := c.newReader(buffered)
	return reader, cutShort(err)
}

func newGzipWriter(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }
func newZlibWriter(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }

func newZstdWriter(w io.Writer) (io.WriteCloser, error) {
	return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true), zstd.WithWindowSize(2<<20))
}
