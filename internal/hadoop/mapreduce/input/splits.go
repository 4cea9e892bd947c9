package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
)

// Split is the range of a file that one map reads.
type Split struct {
	File
	Start, Length int64
	// SkipsFirstLine marks a split that starts at 0 and is not the file's first, which is then a lone line ending.
	SkipsFirstLine bool
}

func (s Split) isFirst() bool { return s.Start == 0 && !s.SkipsFirstLine }

// Plan cuts files into splits, in the order of their maps.
func Plan(ctx context.Context, store *storage.Client, in conf.Input, infos []storage.Info) ([]Split, error) {
	files, err := identifyAll(ctx, store, in, infos)
	if err != nil {
		return nil, err
	}
	var total int64
	for _, file := range files {
		total += file.Size
	}
	var splits []Split
	for i, file := range files {
		switch {
		case in.Format == conf.NLineInput:
			if splits, err = appendByLines(ctx, store, splits, file, in.LinesPerMap); err != nil {
				return nil, err
			}
		case file.Codec == nil, file.Codec == codec.Bzip2 && !overlapsItself(in.Delimiter):
			size := min(total/int64(in.Maps), blockBytes(in, infos[i]), cmp.Or(in.MaxSplitBytes, total))
			splits = appendBySize(splits, file, max(in.MinSplitBytes, 1, size))
		default:
			splits = append(splits, Split{File: file, Length: file.Size})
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

// overlapsItself reports whether a delimiter, such as "\n\n", is matched differently from different offsets.
// Splits of bzip2 would then disagree about records, since they cannot look back as safeStart does.
func overlapsItself(delimiter string) bool {
	for i := 1; i < len(delimiter); i++ {
		if strings.HasPrefix(delimiter, delimiter[i:]) {
			return true
		}
	}
	return false
}

func appendBySize(splits []Split, file File, size int64) []Split {
	var start int64
	for ; float64(file.Size-start)/float64(size) > 1.1 && len(splits) <= MaxSplits; start += size {
		splits = append(splits, Split{File: file, Start: start, Length: size})
	}
	if start < file.Size || file.Size == 0 {
		splits = append(splits, Split{File: file, Start: start, Length: file.Size - start})
	}
	return splits
}

func appendByLines(ctx context.Context, store *storage.Client, splits []Split, file File, linesPerMap int) ([]Split, error) {
	if file.Codec != nil {
		return nil, fmt.Errorf("the input %s: %w", file.Path, codec.UnreadableError("NLineInputFormat cannot count the lines of a compressed file; unpack it first"))
	}
	source, err := file.open(ctx, store, 0, -1)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	reader := lines.NewReader(progressReader{source, func(int) error { return context.Cause(ctx) }}, 0, nil)
	defer reader.Close()
	for start := int64(0); err == nil && len(splits) <= MaxSplits; start = reader.Offset() {
		for n := 0; n < linesPerMap && err == nil; n++ {
			err = reader.Skip()
		}
		// A split also reads the line that starts at its end, so each ends one byte before the next line.
		switch length := reader.Offset() - start; {
		case length > 0 && start == 0:
			splits = append(splits, Split{File: file, Length: length - 1})
		case length > 0:
			splits = append(splits, Split{File: file, Start: start - 1, Length: length, SkipsFirstLine: start == 1})
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return splits, err
}
