package unpack

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/ulikunitz/xz/lzma"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/storage/codec"
)

// The numbers that the zip format gives to methods of compression and to flags.
const (
	methodBzip2 = 12
	methodLZMA  = 14
	methodZstd  = 93
	methodXz    = 95

	flagEncrypted = 1
	flagLZMAEnd   = 2 // the data ends in a marker
)

// maxLZMAWindowBytes matches package codec's limit.
const maxLZMAWindowBytes = 128 << 20

// windowsSystems are FAT, NTFS under its two numbers, and VFAT.
var windowsSystems = []uint16{0, 10, 11, 14}

// directoryBytesPerEntry is what a zip's list of entries may take, on average, for each that the limit allows.
const directoryBytesPerEntry = 256

// openZip bounds the list of entries, which the library holds in memory before any can be counted.
func openZip(f *os.File, limits Limits) (*zip.Reader, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	const searchBytes = 128 << 10 // for finding the list
	source := &boundedReader{ReaderAt: f, limit: int64(limits.Entries)*directoryBytesPerEntry + searchBytes}
	defer func() { source.limit = math.MaxInt64 }()
	return zip.NewReader(source, info.Size())
}

type boundedReader struct {
	io.ReaderAt
	read, limit int64
}

func (r *boundedReader) ReadAt(b []byte, offset int64) (int, error) {
	r.read += int64(len(b))
	if r.read > r.limit {
		return 0, fmt.Errorf("%w: its list of entries is over the limit of %s", ErrLimit, units.Bytes(r.limit))
	}
	return r.ReaderAt.ReadAt(b, offset)
}

func extractZip(z *zip.Reader, out *folder) error {
	for _, f := range z.File {
		if err := extractZipEntry(z, f, out); err != nil {
			return err
		}
	}
	return nil
}

func extractZipEntry(z *zip.Reader, f *zip.File, out *folder) error {
	r, err := openZipEntry(z, f)
	if err != nil {
		return fmt.Errorf("%q: %w", f.Name, err)
	}
	defer r.Close()
	// zip gives what it read from a pipe the pipe's mode.
	e := entry{name: f.Name, mode: f.Mode() &^ fs.ModeNamedPipe, modTime: f.Modified, content: r}
	if slices.Contains(windowsSystems, f.CreatorVersion>>8) {
		e.name = strings.ReplaceAll(e.name, `\`, "/")
		if strings.HasSuffix(e.name, "/") {
			e.mode |= fs.ModeDir
		}
	}
	if e.mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(r, maxLinkBytes+1))
		if err != nil {
			return fmt.Errorf("%q: %w", f.Name, err)
		}
		e.target = string(target)
	}
	return out.add(e)
}

func openZipEntry(z *zip.Reader, f *zip.File) (io.ReadCloser, error) {
	if f.Flags&flagEncrypted != 0 {
		return nil, errors.New("it is encrypted")
	}
	if strings.HasSuffix(f.Name, "/") {
		return io.NopCloser(strings.NewReader("")), nil
	}
	var open func(io.Reader) (io.ReadCloser, error)
	switch f.Method {
	case zip.Store, zip.Deflate:
		return f.Open()
	case methodBzip2:
		open = codec.Bzip2.NewReader
	case methodZstd:
		open = codec.Named("zstd").NewReader
	case methodXz:
		open = codec.Named("xz").NewReader
	case methodLZMA:
		open = func(r io.Reader) (io.ReadCloser, error) { return openLZMA(r, f) }
	default:
		return nil, fmt.Errorf("it is compressed with zip's method %d (9 is Deflate64), which is not read; pack it again with deflate, bzip2, LZMA, xz or zstd", f.Method)
	}
	// Through the library, which then checks the size and the checksum.
	var openErr error
	z.RegisterDecompressor(f.Method, func(r io.Reader) (unpacked io.ReadCloser) {
		unpacked, openErr = open(r)
		return unpacked
	})
	r, err := f.Open()
	return r, errors.Join(err, openErr)
}

// openLZMA rewrites zip's header, which is a version, a length and five bytes of properties, as that of an .lzma file.
func openLZMA(r io.Reader, f *zip.File) (io.ReadCloser, error) {
	var header [9]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	// No window need be larger than the file, and the library sets all of it aside at once.
	window := min(uint64(binary.LittleEndian.Uint32(header[5:])), max(f.UncompressedSize64, lzma.MinDictCap))
	if window > maxLZMAWindowBytes {
		return nil, fmt.Errorf("its window is over the limit of %d MiB", maxLZMAWindowBytes>>20)
	}
	size := f.UncompressedSize64
	if f.Flags&flagLZMAEnd != 0 {
		size = 1<<64 - 1 // unknown
	}
	classic := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32([]byte{header[4]}, uint32(window)), size)
	unpacked, err := lzma.NewReader(bufio.NewReader(io.MultiReader(bytes.NewReader(classic), r)))
	return io.NopCloser(unpacked), err
}
