package segment

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"

	"example.com/jobtracker/internal/model/wirepb"
)

// built is a sealed segment, with what went into it.
type built struct {
	Summary
	data   []byte
	pieces []Piece
	// ends has where the frame of each piece ends.
	ends []int64
}

func (b *built) write(data []byte) error {
	b.data = append(b.data, data...)
	return nil
}

func (b *built) Len() int { return int(b.Pieces) }

func (b *built) At(i int) (Entry, error) {
	return ParseEntry(b.data[len(b.data)-(b.Len()-i)*EntryBytes:][:EntryBytes])
}

// lookUp reads a piece through the index.
func (b *built) lookUp(key Key) ([]byte, error) {
	i, err := Seek(b, key)
	if err != nil {
		return nil, err
	}
	entry, err := b.At(i)
	if err != nil {
		return nil, err
	}
	return entry.Data(b.data[entry.Offset:][:entry.FrameBytes()])
}

func build(t testing.TB, seed uint64, count int) *built {
	random, b, builder := rand.New(rand.NewPCG(seed, 0)), &built{}, NewBuilder()
	for i := range count {
		key := Key{Job: 1 + random.Uint64N(3), Stream: wirepb.Stream(random.IntN(7)), Stage: random.Int32N(2), Index: random.Int64N(1 << 53), Number: random.Int32(), End: int64(i)}
		piece := Piece{Key: key, Length: 1 + random.Int32N(9), Data: bytes.Repeat([]byte{byte(i)}, random.IntN(20))}
		if err := builder.Add([]Piece{piece}, b.write); err != nil {
			t.Fatal(err)
		}
		b.pieces, b.ends = append(b.pieces, piece), append(b.ends, int64(len(b.data)))
	}
	var err error
	if b.Summary, err = builder.Seal(b.write); err != nil {
		t.Fatal(err)
	}
	return b
}

func scan(scanner *Scanner, content io.Reader) ([]Piece, error) {
	pieces := []Piece{}
	err := scanner.Scan(content, func(piece Piece) error {
		pieces = append(pieces, piece)
		return nil
	})
	return pieces, err
}

// wholeBefore returns the pieces whose frames end at or before an offset.
func (b *built) wholeBefore(offset int) []Piece {
	count, _ := slices.BinarySearch(b.ends, int64(offset)+1)
	return b.pieces[:count]
}

func TestEveryPieceComesBackByScanAndByIndex(t *testing.T) {
	for seed := range uint64(20) {
		b := build(t, seed, 1+int(seed*seed))
		var scanner Scanner
		if got, err := scan(&scanner, iotest.OneByteReader(bytes.NewReader(b.data))); err != nil || !scanner.Ended || !reflect.DeepEqual(got, b.pieces) {
			t.Fatalf("seed %d: a scan gives %v, %v", seed, got, err)
		}
		for _, piece := range b.pieces {
			if got, err := b.lookUp(piece.Key); err != nil || !bytes.Equal(got, piece.Data) {
				t.Fatalf("seed %d: the index gives %q, %v for %v", seed, got, err, piece)
			}
		}
		ofJobs := int64(len(header) + frameExtra)
		for _, size := range b.JobBytes {
			ofJobs += size
		}
		if b.SHA256 != fmt.Sprintf("%x", sha256.Sum256(b.data)) || b.Size != int64(len(b.data)) || ofJobs != b.Size || !slices.IsSorted(b.Jobs) {
			t.Fatalf("seed %d: the summary of %d bytes is %+v", seed, len(b.data), b.Summary)
		}
	}
}

func TestTheFormatStaysAsItIs(t *testing.T) {
	b, builder := &built{}, NewBuilder()
	_ = builder.Add([]Piece{{Key{1, 2, 3, 4, 5, 6}, 7, []byte("x")}}, b.write)
	const head = "0000000000000001" + "02" + "00000003" + "0000000000000004" + "00000005" + "0000000000000006" + "00000007" + "00000001"
	if got, want := fmt.Sprintf("%x", b.data[:len(b.data)-4]), "6a74736567000001"+head+"78"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestACopyThatIsCutAnywhereGivesItsWholePiecesAndAnotherTheRest(t *testing.T) {
	b := build(t, 1, 12)
	for size := range len(b.data) {
		var scanner Scanner
		first, err := scan(&scanner, bytes.NewReader(b.data[:size]))
		if err != nil || !reflect.DeepEqual(first, b.wholeBefore(size)) {
			t.Fatalf("cut at %d, it gives %d pieces and %v", size, len(first), err)
		}
		rest, err := scan(&scanner, bytes.NewReader(b.data[scanner.Offset:]))
		if err != nil || !scanner.Ended || !reflect.DeepEqual(append(first, rest...), b.pieces) {
			t.Fatalf("after a cut at %d, a whole copy gives %d pieces and %v", size, len(rest), err)
		}
	}
}

func TestNoFlippedByteIsTakenForData(t *testing.T) {
	b := build(t, 2, 12)
	for at := range b.data {
		b.data[at] ^= 0x40
		got, err := scan(new(Scanner), bytes.NewReader(b.data))
		if isVersion := at == len(header)-1; errors.Is(err, ErrTooNew) != isVersion || !reflect.DeepEqual(got, b.wholeBefore(at)) {
			t.Fatalf("with byte %d flipped, a scan gives %d pieces and %v", at, len(got), err)
		}
		for _, piece := range b.pieces {
			if data, err := b.lookUp(piece.Key); !errors.Is(err, ErrDamaged) && !bytes.Equal(data, piece.Data) {
				t.Fatalf("with byte %d flipped, the index gives %q for %v", at, data, piece)
			}
		}
		b.data[at] ^= 0x40
	}
}

func TestNeitherZerosNorABrokenConnectionPassForTheEnd(t *testing.T) {
	b := build(t, 3, 4)
	open := b.data[:b.ends[2]]
	var scanner Scanner
	if got, err := scan(&scanner, bytes.NewReader(slices.Concat(open, make([]byte, 4096)))); err != nil || len(got) != 3 || scanner.Ended {
		t.Errorf("with zeros after a crash: %d pieces, %v, %+v", len(got), err, scanner)
	}
	if _, err := scan(new(Scanner), io.MultiReader(bytes.NewReader(open), iotest.ErrReader(io.ErrUnexpectedEOF))); err == nil {
		t.Error("a connection that broke off was taken for a short copy")
	}
}

func TestABuilderTakesAPieceOnceAndOnlyIfItWasWritten(t *testing.T) {
	b, builder := &built{}, NewBuilder()
	short, long := Piece{Key{Job: 1, End: 4}, 2, []byte("cd")}, Piece{Key{Job: 1, End: 4}, 4, []byte("abcd")}
	if err := builder.Add([]Piece{long}, func([]byte) error { return io.ErrShortWrite }); err == nil || builder.Pieces() != 0 {
		t.Fatalf("a write that failed left %d pieces, and %v", builder.Pieces(), err)
	}
	before := builder.Index()
	for _, piece := range []Piece{short, short, long, short, long} {
		_ = builder.Add([]Piece{piece}, b.write)
	}
	b.Summary, _ = builder.Seal(b.write)
	written, _ := scan(new(Scanner), bytes.NewReader(b.data))
	if found, _ := b.lookUp(long.Key); !reflect.DeepEqual(written, []Piece{short, long}) || string(found) != "abcd" || before.Len() != 0 {
		t.Errorf("it wrote %v, and its index gives %q", written, found)
	}
}

// Whatever a scan accepts, a builder writes again as the same pieces.
func FuzzScan(f *testing.F) {
	f.Add(build(f, 4, 3).data)
	f.Add([]byte(header))
	f.Fuzz(func(t *testing.T, data []byte) {
		var scanner Scanner
		pieces, _ := scan(&scanner, bytes.NewReader(data))
		if scanner.Offset > int64(len(data)) {
			t.Fatalf("it has read %d of %d bytes", scanner.Offset, len(data))
		}
		again := &built{}
		_ = NewBuilder().Add(pieces, again.write)
		if !bytes.HasPrefix(data, again.data) {
			t.Fatalf("it took %x for %x", data, again.data)
		}
	})
}
