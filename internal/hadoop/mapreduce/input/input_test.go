package input

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/dsnet/compress/bzip2"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
	"example.com/jobtracker/internal/storage"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plan(t *testing.T, in conf.Input, path string, data []byte) []Split {
	check(t, os.WriteFile(path, data, 0o644))
	in.Patterns = []storage.Path{{Scheme: storage.SchemeFile, Name: path}}
	var store storage.Client
	files, err := List(t.Context(), &store, in, storage.Path{})
	check(t, err)
	splits, err := Plan(t.Context(), &store, in, files)
	check(t, err)
	return splits
}

// readAll reads the splits in the file's order, both as pairs and as lines, which must agree.
func readAll(t *testing.T, in conf.Input, splits []Split) (values []string, offsets []int, busy int) {
	var store storage.Client
	open := func(split Split) *Reader {
		reader, err := Open(t.Context(), &store, in, split, func(int) error { return nil })
		check(t, err)
		return reader
	}
	for _, split := range slices.SortedFunc(slices.Values(splits), func(a, b Split) int { return int(a.Start - b.Start) }) {
		var joined, copied []byte
		pairs, lines := open(split), open(split)
		check(t, pairs.Pairs(func(key, value []byte, _ int) error {
			values, offsets = append(values, string(value)), append(offsets, int(binary.BigEndian.Uint64(key)))
			joined = append(append(joined, value...), '\n')
			return nil
		}))
		check(t, lines.CopyLines(func(data []byte) error { copied = append(copied, data...); return nil }))
		if !bytes.Equal(joined, copied) || pairs.Records != lines.Records {
			t.Fatalf("%+v: %d pairs %.100q, but %d lines %.100q", split, pairs.Records, joined, lines.Records, copied)
		}
		busy += min(len(joined), 1)
		pairs.Close()
		lines.Close()
	}
	return values, offsets, busy
}

func reference(text, delimiter string) (values []string, offsets []int) {
	ending := regexp.MustCompile("\r\n|\r|\n")
	if delimiter != "" {
		ending = regexp.MustCompile(regexp.QuoteMeta(delimiter))
	}
	for at := len(text) - len(strings.TrimPrefix(text, "\uFEFF")); at < len(text); {
		span := ending.FindStringIndex(text[at:])
		if span == nil {
			span = []int{len(text) - at, len(text) - at}
		}
		values, offsets = append(values, text[at:at+span[0]]), append(offsets, at*min(len(offsets), 1))
		at += span[1]
	}
	return values, offsets
}

func TestEveryRecordIsReadOnceWhateverTheSplits(t *testing.T) {
	random, path := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "in")
	for range 500 {
		text := []string{"", "", "\uFEFF"}[random.IntN(3)]
		for range random.IntN(30) {
			text += []string{"a", "b", "\n", "\n", "\r", "\uFEFF"}[random.IntN(6)]
		}
		in := conf.Input{Maps: 1, LocalBlockBytes: 1 + random.Int64N(12), Delimiter: []string{"", "", "a", "ab", "\n\n", "aba"}[random.IntN(6)]}
		values, offsets, _ := readAll(t, in, plan(t, in, path, []byte(text)))
		if wantValues, wantOffsets := reference(text, in.Delimiter); !slices.Equal(values, wantValues) || !slices.Equal(offsets, wantOffsets) {
			t.Fatalf("%q with %+v:\ngot  %q at %v\nwant %q at %v", text, in, values, offsets, wantValues, wantOffsets)
		}
	}
}

func TestEndingsAtTheEdgeOfTheReadBuffer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "in")
	for _, ending := range []string{"\n", "\r\n", "\r", "<end>"} {
		for length := 256<<10 - 6; length <= 256<<10+1; length++ {
			in, line := conf.Input{Maps: 1, Delimiter: strings.Trim(ending, "\r\n")}, strings.Repeat("x", length)
			values, _, _ := readAll(t, in, plan(t, in, path, []byte(line+ending+"short"+ending+line+line)))
			if !slices.Equal(values, []string{line, "short", line + line}) {
				t.Errorf("%q after %d bytes: %d records", ending, length, len(values))
			}
		}
	}
}

func TestBzip2IsSplitAtItsBlocks(t *testing.T) {
	var packed bytes.Buffer
	var want []string
	for range 2 { // streams, of three blocks each
		writer, err := bzip2.NewWriter(&packed, &bzip2.WriterConfig{Level: 1})
		check(t, err)
		for range 18_000 {
			want = append(want, fmt.Sprint("line ", len(want)*7919))
			fmt.Fprintf(writer, "%s\r\n", want[len(want)-1])
		}
		check(t, writer.Close())
	}
	for _, maps := range []int{1, 2, 23} {
		in := conf.Input{Maps: maps}
		splits := plan(t, in, filepath.Join(t.TempDir(), "in.bz2"), packed.Bytes())
		if values, _, busy := readAll(t, in, splits); !slices.Equal(values, want) || busy < min(maps, 6) {
			t.Errorf("%d maps: %d lines of %d, from %d splits", maps, len(values), len(want), busy)
		}
	}
}

func TestAFaultThatWrapsEOFIsNotTheEnd(t *testing.T) {
	source := progressReader{iotest.ErrReader(fmt.Errorf("get: %w", io.EOF)), func(int) error { return nil }}
	reader := &Reader{lines: lines.NewReader(source, 0, nil)}
	defer reader.Close()
	if err := reader.CopyLines(func([]byte) error { return nil }); err == nil {
		t.Error("the split ended without an error")
	}
}

func TestSplitSizes(t *testing.T) {
	for _, c := range []struct {
		name, text string
		in         conf.Input
		want       string
	}{
		{"in", strings.Repeat("x", 101), conf.Input{Maps: 2}, "50+51 0+50"},
		{"in", strings.Repeat("x", 110), conf.Input{Maps: 1, LocalBlockBytes: 100}, "0+110"},
		{"in", strings.Repeat("x", 111), conf.Input{Maps: 1, LocalBlockBytes: 100}, "0+100 100+11"},
		{"in", strings.Repeat("x", 100), conf.Input{Maps: 50, MinSplitBytes: 60}, "0+60 60+40"},
		{"in.gz", strings.Repeat("x", 100), conf.Input{Maps: 9}, "0+100"},
		{"in", "", conf.Input{Maps: 2}, "0+0"},
		{"in", "a\nb\nc\nd\ne", conf.Input{Format: conf.NLineInput, LinesPerMap: 2}, "3+4 0+3 7+1"},
		{"in", "", conf.Input{Format: conf.NLineInput, LinesPerMap: 2}, ""},
	} {
		splits := plan(t, c.in, filepath.Join(t.TempDir(), c.name), []byte(c.text))
		tables := Encode(splits)
		var got []string
		for i := range splits {
			split, err := Decode(tables.Current[i*tables.Width:][:tables.Width])
			check(t, err)
			got = append(got, fmt.Sprintf("%d+%d", split.Start, split.Length))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%d bytes with %+v: got %s, want %s", len(c.text), c.in, got, c.want)
		}
	}
}
