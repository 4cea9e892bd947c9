package sorter

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
)

type pair struct {
	partition  int
	key, value string
}

func newSorter(t testing.TB, bufferBytes, partitions int) *Sorter {
	dir := t.TempDir()
	s, err := New(Options{
		Dir: dir, Output: filepath.Join(dir, "out"), BufferBytes: bufferBytes, Partitions: partitions,
		Partition: func(key, _ []byte) int { return len(key) % partitions }, Tick: func() error { return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func finish(t *testing.T, s *Sorter) (pairs []pair, bytes int64) {
	segments, err := s.Finish()
	if err != nil {
		t.Fatal(err)
	}
	for partition, segment := range segments {
		bytes += segment.Length
		err := NewMerger(t.TempDir(), 0, func(float64) error { return nil }).Merge([]runfile.Segment{segment}, func(key, value []byte, count int) error {
			pairs = append(pairs, slices.Repeat([]pair{{partition, string(key), string(value)}}, count)...)
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return pairs, bytes
}

func TestOutputIsAStableSortOfTheInput(t *testing.T) {
	for name, makeKey := range map[string]func(*rand.Rand) string{
		"random":       func(r *rand.Rand) string { return fmt.Sprint(r.Uint64() >> r.IntN(64)) },
		"few":          func(r *rand.Rand) string { return fmt.Sprint(r.IntN(20)) },
		"one":          func(*rand.Rand) string { return "key" },
		"long prefix":  func(r *rand.Rand) string { return fmt.Sprint("https://example.com/a/long/path/", r.IntN(3000)) },
		"zeros":        func(r *rand.Rand) string { return strings.Repeat("\x00", r.IntN(18)) + "\x00\xff"[:r.IntN(3)] },
		"all ones":     func(r *rand.Rand) string { return strings.Repeat("\xff", r.IntN(40)) },
		"a few, giant": func(r *rand.Rand) string { return strings.Repeat("k", r.IntN(9)+r.IntN(20_000)/19_999*(600<<10)) },
	} {
		for _, bufferBytes := range []int{256 << 10, 32 << 20} {
			t.Run(fmt.Sprint(name, "/", bufferBytes), func(t *testing.T) {
				random, s := rand.New(rand.NewPCG(1, 2)), newSorter(t, bufferBytes, 3)
				var want []pair
				for len(want) < 40_000 {
					var batch []record.Pair
					for range 1 + random.IntN(record.MaxBatch) {
						key, value := makeKey(random), []string{"", "", "", "a", "b"}[random.IntN(5)]
						want, batch = append(want, pair{len(key) % 3, key, value}), append(batch, record.Pair{Key: []byte(key), Value: []byte(value)})
					}
					if err := cmp.Or(s.Add(batch[0].Key, batch[0].Value, 1), s.AddBatch(batch[1:])); err != nil {
						t.Fatal(err)
					}
				}
				slices.SortStableFunc(want, func(a, b pair) int { return cmp.Or(a.partition-b.partition, strings.Compare(a.key, b.key)) })
				if got, _ := finish(t, s); !slices.Equal(got, want) {
					t.Errorf("got %d records, which differ from the %d wanted", len(got), len(want))
				}
			})
		}
	}
}

func TestRepeatsAreStoredOnce(t *testing.T) {
	s := newSorter(t, 1<<20, 1)
	for i := range 200_000 {
		if err := s.Add(fmt.Append(nil, i%100), []byte("1"), 1); err != nil {
			t.Fatal(err)
		}
	}
	if pairs, bytes := finish(t, s); len(pairs) != 200_000 || bytes > 2000 {
		t.Errorf("%d records in %d bytes", len(pairs), bytes)
	}
}

func TestNoAllocationForEachRecord(t *testing.T) {
	s, key := newSorter(t, 1<<20, 2), make([]byte, 10)
	random := rand.NewChaCha8([32]byte{})
	const records = 100_000
	allocations := testing.AllocsPerRun(1, func() {
		for range records {
			_, _ = random.Read(key)
			if err := s.Add(key, key, 1); err != nil {
				t.Fatal(err)
			}
		}
	})
	if allocations > records/100 {
		t.Errorf("%v allocations", allocations)
	}
}
