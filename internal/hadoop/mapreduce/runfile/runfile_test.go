package runfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write makes a file with one partition for each list of keys, whose number is every record's value.
func write(t *testing.T, partitions ...[]string) []Segment {
	writer, err := Create(filepath.Join(t.TempDir(), "run"), len(partitions))
	check(t, err)
	for partition, keys := range partitions {
		writer.StartPartition(partition)
		for _, key := range keys {
			check(t, writer.Write([]byte(key), fmt.Appendf(nil, "%03d", partition), 1))
		}
	}
	segments, err := writer.Close()
	check(t, err)
	return segments
}

func read(t *testing.T, memory int, segments ...Segment) (records []string, err error) {
	merger := Merger{Dir: t.TempDir(), MemoryBytes: memory, Tick: func(float64) error { return nil }}
	err = merger.Merge(segments, func(key, value []byte, _ int) error {
		records = append(records, string(key)+" "+string(value))
		return nil
	})
	if left, _ := os.ReadDir(merger.Dir); len(left) > 0 {
		t.Errorf("the merge left %v", left)
	}
	return records, err
}

func TestMergeIsStableWhateverItsMemory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	partitions, want := make([][]string, 37), []string{}
	for i := range partitions {
		for range random.IntN(3) * 400 {
			key := strings.Repeat("x", random.IntN(2)*random.IntN(300)) + fmt.Sprint(random.IntN(50))
			partitions[i], want = append(partitions[i], key), append(want, fmt.Sprintf("%s %03d", key, i))
		}
		slices.Sort(partitions[i])
	}
	slices.Sort(want)
	segments := write(t, partitions...)
	for _, memory := range []int{0, 300 << 10, 1 << 20, 1 << 30} {
		if got, err := read(t, memory, segments...); err != nil || !slices.Equal(got, want) {
			t.Errorf("memory %d: %d records of %d, or in the wrong order; %v", memory, len(got), len(want), err)
		}
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	segment := write(t, []string{"other"}, []string{"a", "bb", "ccc"})[1]
	var wire bytes.Buffer
	check(t, Send(&wire, segment.Path, 1))
	inbox, err := CreateInbox(filepath.Join(t.TempDir(), "inbox"))
	check(t, err)
	defer inbox.Close()
	receive := func(data []byte, partition int) (Segment, error) {
		return inbox.Receive(bufio.NewReaderSize(bytes.NewReader(data), 16), partition)
	}
	received, err := receive(wire.Bytes(), 1)
	check(t, err)
	if got, err := read(t, 0, received); err != nil || !slices.Equal(got, []string{"a 001", "bb 001", "ccc 001"}) {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := receive(wire.Bytes(), 0); !errors.Is(err, ErrDamaged) {
		t.Errorf("another partition: %v", err)
	}
	for i := range wire.Len() {
		flipped := bytes.Clone(wire.Bytes())
		flipped[i] ^= 1
		if _, err := receive(flipped, 1); !errors.Is(err, ErrDamaged) {
			t.Errorf("a flip in byte %d on the wire: %v", i, err)
		}
		if _, err := receive(wire.Bytes()[:i], 1); err == nil {
			t.Errorf("a stream cut at byte %d passes", i)
		}
	}
	file, err := os.ReadFile(segment.Path)
	check(t, err)
	for i := range segment.Length {
		flipped := bytes.Clone(file)
		flipped[segment.Offset+i] ^= 1
		check(t, os.WriteFile(segment.Path, flipped, 0o644))
		if _, err := read(t, 0, segment); !errors.Is(err, ErrDamaged) {
			t.Errorf("a flip in byte %d on disk: %v", i, err)
		}
	}
}

func TestSendMarksWhatItCannotServe(t *testing.T) {
	path := write(t, []string{"a"})[0].Path
	check(t, os.Symlink(path, path+".link"))
	for name, partition := range map[string]int{"": 0, path + ".absent": 0, path + ".link": 0, filepath.Dir(path): 0, path: 1} {
		var wire bytes.Buffer
		if check(t, Send(&wire, name, partition)); wire.String() != string(markAbsent) {
			t.Errorf("%q, partition %d: sent %q", name, partition, wire.String())
		}
	}
}
