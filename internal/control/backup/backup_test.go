package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/test/fsmtest"
)

// archive backs up a job, an open segment and two files, of which no server has the second.
func archive(t *testing.T) (w *fsmtest.World, data []byte, lost string) {
	w = fsmtest.New(t)
	w.Submit(&api.JobSpec{})
	for _, content := range []string{"kept", "lost"} {
		lost = fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
		w.Do(&api.LeaseFileRequest{Sha256: lost, SizeBytes: 4})
		w.Do(&statepb.FileStored{Sha256: lost, Generation: w.View().File(lost).Generation})
	}
	w.Do(&statepb.OpenSegment{User: "etl"})
	open := OpenSegment{Name: store.GrowingName(OpenSegments(w.View())[0]), Size: 6, Copy: func(to io.Writer) error {
		_, err := io.WriteString(to, "newest")
		return err
	}}
	var out bytes.Buffer
	err := Write(&out, Source{Manifest: Manifest{ClusterID: "c", Include: Disks}, View: w.View(), OpenSegments: []OpenSegment{open}, Sized: func(int64) {}, Open: func(f store.Object) (io.ReadCloser, error) {
		if f.Digest == lost {
			return nil, replica.ErrNotFound
		}
		return io.NopCloser(strings.NewReader("kept")), nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	return w, out.Bytes(), lost
}

// keeper notes all that it is given by its name, or fails.
type keeper struct {
	kept    map[string]string
	failure error
}

func (k keeper) keep(name string, content io.Reader) error {
	if k.failure != nil {
		return k.failure
	}
	data, err := io.ReadAll(content)
	k.kept[name] = string(data)
	return err
}

func (k keeper) Put(f replica.File, r io.Reader) error { return k.keep(f.Name(), r) }

func (k keeper) PutOpen(name replica.GrowingName, r io.Reader) error { return k.keep(name.String(), r) }

func TestABackupReadsBackAndNamesWhatItLacks(t *testing.T) {
	w, data, lost := archive(t)
	kept := map[string]string{}
	contents, err := Read(bytes.NewReader(data), keeper{kept: kept})
	if err != nil {
		t.Fatal(err)
	}
	want, _ := w.View().Hash()
	if got, _ := contents.State.View().Hash(); !bytes.Equal(got, want) || !slices.Equal(contents.LostFiles, []string{lost}) {
		t.Errorf("read %+v", contents)
	}
	file := store.Staged(w.View().File(fmt.Sprintf("%x", sha256.Sum256([]byte("kept")))))
	if !maps.Equal(kept, map[string]string{file.Name(): "kept", store.GrowingName(OpenSegments(w.View())[0]).String(): "newest"}) {
		t.Errorf("it holds %q", kept)
	}
	if got := contents.Store; got.Held != (Tally{Shipped: Count{1, 4}, Logs: Count{1, 6}}) || got.LeftOut != (Tally{Shipped: Count{1, 4}}) {
		t.Errorf("it is said to hold %+v", got)
	}

	full := errors.New("the disk is full")
	if _, err := Read(bytes.NewReader(data), keeper{failure: full}); !errors.Is(err, full) || errors.Is(err, errDamaged) {
		t.Errorf("a failure to keep a file gives %v", err)
	}
}

func TestAFileThatIsDamagedInTheStoreIsNamed(t *testing.T) {
	w, _, _ := archive(t)
	err := Write(io.Discard, Source{Manifest: Manifest{Include: All}, View: w.View(), Sized: func(int64) {}, Open: func(store.Object) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("else")), nil
	}})
	if !errors.Is(err, replica.ErrMismatch) || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("got %v", err)
	}
}

func TestEveryChangedByteAndEveryCutIsFound(t *testing.T) {
	_, data, _ := archive(t)
	end := len(bytes.TrimRight(data, "\x00"))
	for i := range end {
		if _, err := Read(bytes.NewReader(data[:i]), nil); err == nil {
			t.Fatalf("a backup cut at byte %d of %d passes", i, len(data))
		}
		// Most zeros are padding, and so is the blank that ends the checksum of a tar header.
		if data[i] == 0 || i%512 == 155 {
			continue
		}
		data[i] ^= 1
		if _, err := Read(bytes.NewReader(data), nil); err == nil {
			t.Fatalf("a backup with byte %d changed passes", i)
		}
		data[i] ^= 1
	}
}

func TestAFailureToReadIsNotDamage(t *testing.T) {
	_, data, _ := archive(t)
	failure := errors.New("the mount has gone")
	for i := 0; i < len(data); i += 256 {
		_, err := Read(io.MultiReader(bytes.NewReader(data[:i]), iotest.ErrReader(failure)), nil)
		if !errors.Is(err, failure) || errors.Is(err, errDamaged) {
			t.Fatalf("at byte %d: %v", i, err)
		}
	}
}
