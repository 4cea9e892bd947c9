package storagetest

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"example.com/jobtracker/internal/storage"
)

// ReadListed reads all of a file as it was listed.
func (f *Fixture) ReadListed(file storage.Info) (string, error) {
	r, err := f.Client.OpenListed(f.ctx, storage.Info{Path: file.Path, Size: file.Size, Version: file.Version}, 0, -1)
	if err != nil {
		return "", err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	return string(data), err
}

func testChangedFiles(f *Fixture) {
	const content = "one\ntwo\n"
	for name, change := range map[string]func(name string){
		"cut":       func(name string) { f.Write(name, content[:4]) },
		"emptied":   func(name string) { f.Write(name, "") },
		"grown":     func(name string) { f.Write(name, content+"three\n") },
		"same-size": func(name string) { f.Write(name, strings.ToUpper(content)) },
		"removed":   func(name string) { f.Must(f.Client.Remove(f.ctx, f.Dir.Join(name))) },
	} {
		p := f.Write(name+"/file", content)
		if p.IsLocal() { // two writes may fall in one tick of the kernel's clock
			f.Must(os.Chtimes(p.Name, time.Time{}, time.Now().Add(-time.Minute)))
		}
		listed, err := f.Client.List(f.ctx, p.Dir())
		f.Must(err)
		if got, err := f.ReadListed(listed[0]); got != content || err != nil {
			f.Fatalf("before any change: read %q, %v", got, err)
		}
		change(name + "/file")
		if got, err := f.ReadListed(listed[0]); got != "" || !errors.Is(err, storage.ErrChanged) || !strings.Contains(err.Error(), p.String()) {
			f.Errorf("%s: read %q, %v; want a failure that names the file", name, got, err)
		}
	}

	// Some servers tag an object that was sent in parts differently in a listing.
	large := RandomText(9 << 20)
	listed, err := f.Client.List(f.ctx, f.Write("large/file", large).Dir())
	f.Must(err)
	if got, err := f.ReadListed(listed[0]); got != large || err != nil {
		f.Errorf("a large file: read %d bytes, %v", len(got), err)
	}
}
