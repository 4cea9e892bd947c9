//go:build interop

package interop

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
)

// TestNFS needs one export mounted twice with nosharecache, so that the mounts are like two hosts.
func TestNFS(t *testing.T) {
	first, second, ok := strings.Cut(os.Getenv("NFS_MOUNTS"), ":")
	if !ok {
		t.Skip("set NFS_MOUNTS=DIR:DIR to two mounts of one export")
	}
	backend := storagetest.Backend{Root: storage.Path{Scheme: storage.SchemeFile, Name: first}}
	// seen gives a path of the first host as the second has it.
	seen := func(p storage.Path) storage.Path {
		p.Name = second + strings.TrimPrefix(p.Name, first)
		return p
	}
	t.Run("Conformance", func(t *testing.T) { storagetest.Run(t, backend) })

	t.Run("NewFile", func(t *testing.T) {
		f := backend.New(t)
		f.Write("other", "")
		p := seen(f.Dir.Join("out/_SUCCESS"))
		if _, err := f.Client.Stat(t.Context(), p); !errors.Is(err, fs.ErrNotExist) {
			t.Fatal(err)
		}
		f.Write("out/_SUCCESS", "")
		if _, err := os.Stat(p.Name); err == nil {
			t.Fatal("the mounts share a cache, or have none, so this shows nothing")
		}
		_, err := f.Client.Stat(t.Context(), p)
		f.Must(err)
	})

	t.Run("GrownFile", func(t *testing.T) {
		f := backend.New(t)
		p := f.Write("file", "one\n")
		_, err := f.Client.List(t.Context(), seen(f.Dir))
		f.Must(errors.Join(err, os.WriteFile(p.Name, []byte("one\ntwo\n"), 0)))
		listed, err := f.Client.List(t.Context(), seen(f.Dir))
		f.Must(err)
		listed[0].Path = p
		if got, err := f.ReadListed(listed[0]); got != "one\ntwo\n" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	})

	t.Run("ReplacedUnderAReader", func(t *testing.T) {
		f := backend.New(t)
		content := storagetest.RandomText(32 << 20) // more than is read ahead
		r, err := f.Client.Open(t.Context(), seen(f.Write("file", content)), 0, -1)
		f.Must(err)
		defer r.Close()
		f.Write("file", "new")
		// NFS 4 keeps an open file, and NFS 3 does not.
		if got, err := io.ReadAll(r); !errors.Is(err, storage.ErrChanged) && (err != nil || string(got) != content) {
			t.Errorf("read %d bytes, %v", len(got), err)
		}
	})

	t.Run("JobAcrossHosts", func(t *testing.T) {
		f := backend.New(t)
		f.Write("other", "")
		dir := f.Dir.Join("out")
		here, there := f.Client.Output(dir, "job"), f.Client.Output(seen(dir), "job")
		if _, err := there.Attempt(t.Context(), "early"); !errors.Is(err, storage.ErrOutputClosed) {
			t.Fatal(err)
		}
		f.Must(here.Setup(t.Context()))
		attempt, err := there.Attempt(t.Context(), "r0")
		f.Must(err)
		w, err := attempt.Create(t.Context(), "part-00000")
		f.Must(err)
		_, err = io.WriteString(w, "x")
		f.Must(errors.Join(err, w.Close()))
		receipt, err := attempt.Finish(t.Context())
		f.Must(errors.Join(err, here.Commit(t.Context(), []storage.Winner{{Attempt: "r0", Receipt: receipt}})))
		f.Expect(seen(dir), map[string]string{"part-00000": "x", "_SUCCESS": ""})
	})
}
