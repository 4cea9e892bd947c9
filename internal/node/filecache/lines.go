package filecache

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"example.com/jobtracker/internal/base/textfile"
)

// MaxLineBytes is the longest line that Line gives. Linux allows 128 KiB for a variable with its name.
const MaxLineBytes = 127 << 10

// indexStride is how many lines one entry of an index covers.
const indexStride = 128

type lineIndex struct {
	offsets []int64
	count   int64
}

// Line gives line number n, from 1, without its line ending. The first call for a file reads all of it,
// and later ones only a little.
func (f *File) Line(ctx context.Context, n int64) (string, error) {
	file, err := os.Open(f.Path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var index *lineIndex
	err = f.inTurn(ctx, func() (err error) {
		if f.entry.lines == nil {
			f.entry.lines, err = indexLines(file)
		}
		index = f.entry.lines
		return err
	})
	if err != nil {
		return "", err
	}
	if n < 1 || n > index.count {
		return "", fmt.Errorf("the array's file has %d lines, so no line %d", index.count, n)
	}
	start := index.offsets[(n-1)/indexStride]
	in := bufio.NewReader(io.NewSectionReader(file, start, 1<<62))
	for range (n - 1) % indexStride {
		if _, err := skipLine(in); err != nil {
			return "", err
		}
	}
	const room = 8 // for a byte order mark and a line end
	line, err := bufio.NewReader(io.LimitReader(in, MaxLineBytes+room)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	if n == 1 {
		line = []byte(textfile.String(string(line)))
	}
	if len(line) > MaxLineBytes {
		return "", fmt.Errorf("line %d of the array's file is longer than the %d KiB that a variable can hold; list the names of files instead", n, MaxLineBytes>>10)
	}
	return string(line), nil
}

func indexLines(r io.Reader) (*lineIndex, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	index := &lineIndex{}
	for offset := int64(0); ; index.count++ {
		size, err := skipLine(in)
		if err != nil {
			return nil, err
		} else if size == 0 {
			return index, nil
		}
		if index.count%indexStride == 0 {
			index.offsets = append(index.offsets, offset)
		}
		offset += size
	}
}

// skipLine passes one line of any length, and gives its size, which is 0 at the end.
func skipLine(in *bufio.Reader) (size int64, err error) {
	for {
		part, err := in.ReadSlice('\n')
		size += int64(len(part))
		if errors.Is(err, io.EOF) {
			return size, nil
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return size, err
		}
	}
}
