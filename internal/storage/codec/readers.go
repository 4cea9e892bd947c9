package codec

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// maxWindowBytes bounds the memory of a decoder. It is the default limit of the zstd command, and twice what xz -9 needs.
const maxWindowBytes = 128 << 20

var errTrailing = errors.New("other data follows its compressed data")

// cutShort is for a place where the file must go on. Some decoders pass on its end as if it were their own.
func cutShort(err error) error {
	if err == io.EOF { //nolint:errorlint // Only a bare EOF passes for the end.
		return io.ErrUnexpectedEOF
	}
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// members reads one member after another. Zeros may follow the last, as tapes and tar leave them.
type members struct {
	io.ReadCloser
	source *bufio.Reader
	next   func() error
}

func (m members) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	if err != io.EOF { //nolint:errorlint // Only a bare EOF is the end of a member.
		return n, err
	}
	switch first, err := m.source.Peek(1); {
	case err != nil:
		return n, err
	case first[0] == 0:
		return n, skipPadding(m.source)
	}
	if err = m.next(); errors.Is(err, gzip.ErrHeader) || errors.Is(err, zlib.ErrHeader) {
		err = errTrailing
	}
	return n, cutShort(err)
}

// skipPadding returns io.EOF if only zeros are left.
func skipPadding(source *bufio.Reader) error {
	for {
		if b, err := source.ReadByte(); err != nil {
			return err
		} else if b != 0 {
			return errTrailing
		}
	}
}

func newGzipReader(source *bufio.Reader) (io.ReadCloser, error) {
	member := new(gzip.Reader)
	next := func() error {
		defer member.Multistream(false)
		return member.Reset(source)
	}
	return members{member, source, next}, next()
}

func newZlibReader(source *bufio.Reader) (io.ReadCloser, error) {
	member, err := zlib.NewReader(source)
	return members{member, source, func() error { return member.(zlib.Resetter).Reset(source, nil) }}, err
}

func newZstdReader(source *bufio.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
	if err != nil {
		return nil, err
	}
	read := func(p []byte) (int, error) {
		n, err := decoder.Read(p)
		if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			err = fmt.Errorf("its window is over the limit of %d MiB; pack it with --long=27 or less", maxWindowBytes>>20)
		}
		return n, err
	}
	return struct {
		io.Reader
		io.Closer
	}{readerFunc(read), decoder.IOReadCloser()}, nil
}

// newXzReader checks that the file ends in a stream's footer, since the library takes an end between blocks for a clean one.
func newXzReader(source *bufio.Reader) (io.ReadCloser, error) {
	var ending [2]byte // the last that are not zeros
	decoder, err := xz.ReaderConfig{DictCap: maxWindowBytes}.NewReader(bufio.NewReader(readerFunc(func(p []byte) (int, error) {
		n, err := source.Read(p)
		unpadded := bytes.TrimRight(p[:n], "\x00")
		for _, b := range unpadded[max(len(unpadded)-2, 0):] {
			ending = [2]byte{ending[1], b}
		}
		return n, err
	})))
	return io.NopCloser(readerFunc(func(p []byte) (int, error) {
		n, err := decoder.Read(p)
		if ending != [2]byte{'Y', 'Z'} {
			err = cutShort(err)
		}
		return n, err
	})), err
}

func newLz4Reader(source *bufio.Reader) (io.ReadCloser, error) {
	return io.NopCloser(lz4.NewReader(source)), nil
}

func newSnappyReader(source *bufio.Reader) (io.ReadCloser, error) {
	return io.NopCloser(snappy.NewReader(source)), nil
}
