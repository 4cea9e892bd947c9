package tasklog

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"example.com/jobtracker/api"
)

func TestWhatIsReadIsWhatWasWrittenThere(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir, limit := filepath.Join(t.TempDir(), "logs"), 64+random.Int64N(4000)
		w := NewWriter(dir, api.LogStream_STDERR, limit)
		var all []byte
		for range random.IntN(12) {
			data := make([]byte, random.IntN(900))
			for i := range data {
				data[i] = byte(random.Uint32())
			}
			w.Append(data)
			all = append(all, data...)
		}
		w.Close()

		var read, offset, gaps int64
		for more := true; more; {
			chunk, err := Read(dir, api.LogStream_STDERR, offset, 1+random.IntN(700))
			if err != nil || chunk.Offset < offset || !bytes.HasPrefix(all[chunk.Offset:], chunk.Data) || offset == 0 && chunk.Offset != 0 {
				t.Fatalf("seed %d: at %d read %d bytes from %d: %v", seed, offset, len(chunk.Data), chunk.Offset, err)
			}
			if chunk.Offset > offset {
				gaps++
			}
			read, offset, more = read+int64(len(chunk.Data)), chunk.Offset+int64(len(chunk.Data)), chunk.More
		}
		total := int64(len(all))
		if offset != total || read != w.Stored() || read > limit || read < min(total, limit*3/4) || gaps > 1 {
			t.Errorf("seed %d: of %d bytes with a limit of %d, read %d up to %d with %d gaps", seed, total, limit, read, offset, gaps)
		}
		last, err := Read(dir, api.LogStream_STDERR, -10, 100)
		if err != nil || !bytes.Equal(last.Data, all[max(total-10, 0):]) || !bytes.Equal(w.Tail(), all[max(total-TailBytes, 0):]) {
			t.Errorf("seed %d: the end is wrong: %v", seed, err)
		}
	}
}

func TestWhatTheDiskRefusesIsAGap(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "logs")
	if err := os.WriteFile(dir, nil, 0o600); err != nil { // in the folder's way
		t.Fatal(err)
	}
	w := NewWriter(dir, api.LogStream_STDOUT, 1000)
	w.Append([]byte("lost "))
	os.Remove(dir)
	w.Append([]byte("kept"))
	w.Close()
	if chunk, err := Read(dir, api.LogStream_STDOUT, 0, 100); err != nil || chunk.Offset != 5 || string(chunk.Data) != "kept" || string(w.Tail()) != "lost kept" {
		t.Errorf("read %+v, %v; the tail is %q", chunk, err, w.Tail())
	}
}

func TestALostEndShowsAsAGap(t *testing.T) {
	dir := t.TempDir()
	w := NewWriter(dir, api.LogStream_STDOUT, 1000)
	w.Append([]byte("kept"))
	for range 2 * maxSegments {
		w.file.Close() // so that the write fails
		w.Append([]byte("lost"))
	}
	w.Close()
	first, err := Read(dir, api.LogStream_STDOUT, 0, 100)
	if err != nil || string(first.Data) != "kept" || !first.More {
		t.Errorf("read %+v, %v", first, err)
	}
	if last, err := Read(dir, api.LogStream_STDOUT, 4, 100); err != nil || len(last.Data) > 0 || last.Offset != w.Written() || last.More || w.End() != w.Written() {
		t.Errorf("then read %+v, %v, of %d bytes", last, err, w.Written())
	}
}
