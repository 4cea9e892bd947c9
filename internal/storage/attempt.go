package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// maxAttemptFiles bounds the files of one attempt, side files included.
const maxAttemptFiles = 100_000

// Attempt writes one attempt's share of an Output. It is for one goroutine.
type Attempt struct {
	output    *Output
	committer committer
	id        string
	token     string // keeps two runs apart even if they were given one ID
	files     []*pendingFile
	names     map[string]bool
	finished  bool
}

// Attempt begins an attempt's output. It returns ErrOutputClosed if the job can take no more.
func (o *Output) Attempt(ctx context.Context, id string) (*Attempt, error) {
	a := &Attempt{output: o, id: id, token: randomToken(), names: map[string]bool{}}
	err := o.do("write in", func(c committer) error {
		if err := checkNames(id); err != nil {
			return err
		}
		a.committer = c
		return c.checkOpen(ctx)
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

func workName(attempt, token string) string { return attempt + "-" + token }

// Create writes the file that will be published as name, such as part-00000 or logs/a.txt.
func (a *Attempt) Create(ctx context.Context, name string) (Writer, error) {
	err := checkOutputName(name)
	switch {
	case err != nil:
	case a.names[name]:
		err = errors.New("the task writes two files of this name")
	case len(a.files) == maxAttemptFiles:
		err = fmt.Errorf("a task can write at most %d files", maxAttemptFiles)
	}
	file := &pendingFile{Name: name}
	var w Writer
	if err == nil {
		w, err = a.committer.create(ctx, workName(a.id, a.token), file)
	}
	if err != nil {
		return nil, pathError("create", a.output.dir.Join(name), err)
	}
	a.names[name] = true
	a.files = append(a.files, file)
	return &attemptWriter{inner: w, file: file, sum: xxhash.New()}, nil
}

func checkOutputName(name string) error {
	first, _, _ := strings.Cut(name, "/")
	if name == "." || !fs.ValidPath(name) {
		return fmt.Errorf("%q is not a UTF-8 path inside the output folder", name)
	}
	if isProtocolName(first) {
		return fmt.Errorf("the name %s is reserved", first)
	}
	// At any depth, it would pass for another job's claim.
	if strings.HasSuffix(name, "/"+claimName) {
		return fmt.Errorf("the name %s is reserved", claimName)
	}
	return nil
}

// isProtocolName reports whether the commit protocol uses a name in an output folder.
func isProtocolName(name string) bool {
	return name == temporaryName || name == successName || strings.HasPrefix(name, claimName)
}

type attemptWriter struct {
	inner Writer
	file  *pendingFile
	sum   *xxhash.Digest
	err   error
}

func (w *attemptWriter) Write(b []byte) (int, error) {
	n, err := w.inner.Write(b)
	w.file.Size += int64(n)
	_, _ = w.sum.Write(b[:n])
	if err != nil {
		w.err = err
	}
	return n, err
}

func (w *attemptWriter) Close() error {
	if w.err == nil && !w.file.closed {
		w.err = w.inner.Close()
		w.file.closed, w.file.Sum = w.err == nil, strconv.FormatUint(w.sum.Sum64(), 36)
	}
	w.Discard()
	return w.err
}

func (w *attemptWriter) Discard() {
	if !w.file.closed {
		w.inner.Discard()
		if w.err == nil {
			w.err = fs.ErrClosed
		}
	}
}

// AddFolder adds every file under a local folder, which is where a task puts its side files.
// A missing folder adds nothing. The task never learns a path inside the output, so a late
// `mkdir -p` of its own cannot bring _temporary back.
func (a *Attempt) AddFolder(ctx context.Context, dir string) error {
	if _, err := os.Stat(dir); err != nil {
		return ignoreMissing(err)
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		source := filepath.Join(dir, name)
		if fi, err := os.Stat(source); err != nil || !fi.Mode().IsRegular() {
			return fmt.Errorf("the side file %q is not a regular file or a link to one", name)
		}
		f, err := os.Open(source)
		if err != nil {
			return err
		}
		defer f.Close()
		w, err := a.Create(ctx, name)
		if err != nil {
			return err
		}
		return pathError("write", a.output.dir.Join(name), fill(w, f))
	})
}

// Finish returns the receipt, of at most MaxReceiptBytes, with which Commit can publish the files.
// Every file must have been closed.
func (a *Attempt) Finish(ctx context.Context) ([]byte, error) {
	for _, file := range a.files {
		if !file.closed {
			return nil, pathError("finish", a.output.dir.Join(file.Name), errors.New("the file was not written to its end"))
		}
	}
	if err := a.committer.checkOpen(ctx); err != nil {
		return nil, pathError("write in", a.output.dir, err)
	}
	receipt, err := a.writeReceipt(ctx)
	a.finished = err == nil
	return receipt, err
}

// Discard frees what an unfinished attempt wrote, even after ctx has ended. After a successful
// Finish it does nothing, so it can be deferred. The job's commit or abort removes what it misses.
func (a *Attempt) Discard(ctx context.Context) {
	if a.finished {
		return
	}
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	a.committer.discard(ctx, workName(a.id, a.token), a.files)
}
