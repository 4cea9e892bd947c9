package storage_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/internal/storage"
)

func TestALocalFileThatChangesUnderItsReader(t *testing.T) {
	appendTo := func(name string) error {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
		if err == nil {
			_, err = file.WriteString("more")
		}
		return errors.Join(err, file.Close())
	}
	for name, c := range map[string]struct {
		change func(name string) error
		listed bool
		rest   string // empty for a failure
	}{
		"cut":                     {func(name string) error { return os.Truncate(name, 6) }, false, ""},
		"cut and listed":          {func(name string) error { return os.Truncate(name, 6) }, true, ""},
		"rewritten":               {func(name string) error { return os.WriteFile(name, []byte("abcdefghij"), 0) }, true, ""},
		"rewritten, with no plan": {func(name string) error { return os.WriteFile(name, []byte("abcdefghij"), 0) }, false, ""},
		"grown and listed":        {appendTo, true, ""},
		"grown":                   {appendTo, false, "456789more"},
		"removed":                 {os.Remove, true, "456789"},
	} {
		f := localBackend(t).New(t)
		p := f.Write("file", "0123456789")
		f.Must(os.Chtimes(p.Name, time.Time{}, time.Now().Add(-time.Minute)))
		info, err := f.Client.Stat(t.Context(), p)
		f.Must(err)
		open := func() (io.ReadCloser, error) { return f.Client.Open(t.Context(), p, 0, -1) }
		if c.listed {
			open = func() (io.ReadCloser, error) { return f.Client.OpenListed(t.Context(), info, 0, -1) }
		}
		r, err := open()
		f.Must(err)
		defer r.Close()
		_, err = io.CopyN(io.Discard, r, 4)
		f.Must(errors.Join(err, c.change(p.Name)))
		rest, err := io.ReadAll(r)
		if string(rest) != c.rest && (c.listed || c.rest != "") || errors.Is(err, storage.ErrChanged) != (c.rest == "") || err != nil && !strings.Contains(err.Error(), p.Name) {
			t.Errorf("%s: read %q, %v", name, rest, err)
		}
	}
}

func TestAListedFileMustHaveATrueSize(t *testing.T) {
	f := localBackend(t).New(t)
	pipe := filepath.Join(t.TempDir(), "pipe")
	f.Must(syscall.Mkfifo(pipe, 0o666))
	for name, readable := range map[string]bool{os.DevNull: true, pipe: false, "/dev/zero": false, "/proc/version": false} {
		if got, err := f.ReadListed(storage.Info{Path: storage.Path{Scheme: storage.SchemeFile, Name: name}}); got != "" || (err == nil) != readable {
			t.Errorf("%s: read %q, %v", name, got, err)
		}
	}
}

func TestNewFilesFollowEveryUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for _, c := range []struct {
		process int
		setting string
		client  fs.FileMode
		want    fs.FileMode
	}{{0o002, "", 0, 0o775}, {0o077, "", 0, 0o700}, {0o022, "", 0o077, 0o700}, {0o002, "027", 0, 0o750}, {0o077, "022", 0, 0o700}, {0, "u=rwx,g=rx,o=", 0, 0o750}} {
		syscall.Umask(c.process)
		backend := localBackend(t)
		backend.Settings = map[string]string{"fs.permissions.umask-mode": c.setting}
		f := backend.New(t)
		f.Client.Umask = c.client
		f.Write("a/b/file", "x")
		f.RunJob(f.Dir.Join("out"))
		f.Must(filepath.Walk(f.Dir.Name, func(name string, fi fs.FileInfo, err error) error {
			f.Must(err)
			want := c.want
			if !fi.IsDir() {
				want &^= 0o111
			}
			if fi.Mode().Perm() != want {
				t.Errorf("%+v: %s has mode %#o, want %#o", c, name, fi.Mode().Perm(), want)
			}
			return nil
		}))
	}
}
