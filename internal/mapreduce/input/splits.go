package input

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"example.com/jobtracker/internal/mapreduce/codec"
	"example.com/jobtracker/internal/mapreduce/conf"
	"example.com/jobtracker/internal/mapreduce/lines"
	"example.com/jobtracker/internal/storage"
)

// Split is the range of a file that one map reads.
type Split struct {
	Path          storage.Path
	Start, Length int64
}

// Plan cuts files into splits, in the order of their maps.
func Plan(ctx context.Context, store *storage.Client, in conf.Input, files []storage.Info) ([]Split, error) {
	var total int64
	for _, file := range files {
		total += file.Size
	}
	var splits []Split
	for _, file := range files {
		if in.Format != conf.NLineInput {
			splits = appendBySize(splits, file, max(in.MinSplitBytes, 1, min(total/int64(in.Maps), blockBytes(in, file))))
		} else if more, err := appendByLines(ctx, store, splits, file.Path, in.LinesPerMap); err != nil {
			return nil, err
		} else {
			splits = more
		}
		if len(splits) > MaxSplits {
			return nil, fmt.Errorf("the input makes more than the limit of %d maps; raise "+
				"mapreduce.input.fileinputformat.split.minsize or, for NLineInputFormat, mapreduce.input.lineinputformat.linespermap", MaxSplits)
		}
	}
	slices.SortStableFunc(splits, func(a, b Split) int { return cmp.Compare(b.Length, a.Length) })
	return splits, nil
}

func blockBytes(in conf.Input, file storage.Info) int64 {
	switch file.Path.Scheme {
	case storage.SchemeFile:
		return cmp.Or(in.LocalBlockBytes, file.BlockSize)
	case storage.SchemeHDFS: // a file keeps the block size that it was written with
		return cmp.Or(file.BlockSize, in.HDFSBlockBytes, 128<<20)
	}
	return cmp.Or(in.S3BlockBytes, file.BlockSize)
}

func appendBySize(splits []Split, file storage.Info, size int64) []Split {
	var start int64
	if packing := codec.ForFile(file.Path.Name); packing == nil || packing == codec.Bzip2 {
		for ; float64(file.Size-start)/float64(size) > 1.1 && len(splits) <= MaxSplits; start += size {
			splits = append(splits, Split{file.Path, start, size})
		}
	}
	if start < file.Size || file.Size == 0 {
		splits = append(splits, Split{file.Path, start, file.Size - start})
	}
	return splits
}

func appendByLines(ctx context.Context, store *storage.Client, splits []Split, path storage.Path, linesPerMap int) ([]Split, error) {
	if codec.ForFile(path.Name) != nil {
		return nil, fmt.Errorf("NLineInputFormat cannot count the lines of the compressed file %s; unpack it first", path)
	}
	file, err := store.Open(ctx, path, 0, -1)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader := lines.NewReader(watched{file, func(int) error { return context.Cause(ctx) }}, 0, nil)
	defer reader.Close()
	for start := int64(0); err == nil && len(splits) <= MaxSplits; start = reader.Offset() {
		for n := 0; n < linesPerMap && err == nil; n++ {
			err = reader.Skip()
		}
		// A split also reads the line that starts at its end, so each ends one byte before the next line.
		switch length := reader.Offset() - start; {
		case length > 0 && start == 0:
			splits = append(splits, Split{path, 0, length - 1})
		case length > 0:
			splits = append(splits, Split{path, start - 1, length})
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return splits, err
}

const splitHeaderBytes = 20 // checksum, start, length

// Encode writes splits as entries of one width, so that a map can read its own and no other.
func Encode(splits []Split) (data []byte, width int) {
	for _, split := range splits {
		width = max(width, splitHeaderBytes+len(split.Path.String()))
	}
	data = make([]byte, len(splits)*width)
	for i, split := range splits {
		entry := data[i*width:][:width]
		binary.BigEndian.PutUint64(entry[4:], uint64(split.Start))
		binary.BigEndian.PutUint64(entry[12:], uint64(split.Length))
		copy(entry[splitHeaderBytes:], split.Path.String())
		binary.BigEndian.PutUint32(entry, crc32.ChecksumIEEE(entry[4:]))
	}
	return data, width
}

// Decode reads one of Encode's entries.
func Decode(entry []byte) (Split, error) {
	if len(entry) < splitHeaderBytes || binary.BigEndian.Uint32(entry) != crc32.ChecksumIEEE(entry[4:]) {
		return Split{}, errors.New("the job's list of splits is damaged")
	}
	path, err := storage.Parse(string(bytes.TrimRight(entry[splitHeaderBytes:], "\x00")))
	return Split{path, int64(binary.BigEndian.Uint64(entry[4:])), int64(binary.BigEndian.Uint64(entry[12:]))}, err
}
