package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/test/fsmtest"
)

// archive backs up a job and two files, of which no server has the second.
func archive(t *testing.T) (w *fsmtest.World, data []byte, lost string) {
	w = fsmtest.New(t)
	w.Submit(&api.JobSpec{})
	for _, content := range []string{"kept", "lost"} {
		lost = fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
		w.Do(&api.LeaseFileRequest{Sha256: lost, SizeBytes: 4})
		w.Do(&statepb.FileStored{Sha256: lost, Generation: w.View().File(lost).Generation})
	}
	var out bytes.Buffer
	err := Write(&out, Source{Manifest: Manifest{ClusterID: "c"}, View: w.View(), Sized: func(int64) {}, Open: func(f replica.File) (io.ReadCloser, error) {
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

func TestABackupReadsBackAndNamesWhatItLacks(t *testing.T) {
	w, data, lost := archive(t)
	var kept []byte
	contents, err := Read(bytes.NewReader(data), func(f replica.File, r io.Reader) (err error) {
		if f.Generation != w.View().File(f.Digest).Generation {
			t.Errorf("the file comes back as %+v", f)
		}
		kept, err = io.ReadAll(r)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	want, _ := w.View().Hash()
	if got, _ := contents.State.View().Hash(); !bytes.Equal(got, want) || string(kept) != "kept" || len(contents.LostFiles) != 1 || !contents.LostFiles[lost] {
		t.Errorf("read %+v, with the file %q", contents, kept)
	}
	full := errors.New("the disk is full")
	if _, err := Read(bytes.NewReader(data), func(replica.File, io.Reader) error { return full }); !errors.Is(err, full) || errors.Is(err, errDamaged) {
		t.Errorf("a failure to keep a file gives %v", err)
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
