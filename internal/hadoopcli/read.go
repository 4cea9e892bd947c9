package hadoopcli

import (
	"context"
	"io"
	"syscall"
)

// peekBytes is how much -head and -tail show.
const peekBytes = 1024

// interruptible ends a long local copy when its context does.
type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(b []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(b)
}

// read hands a range of a file to use, and reports whether all went well.
func (s *shell) read(e entry, offset, length int64, use func(io.Reader) error) bool {
	if e.IsDir {
		return !s.failAt(e.shown, syscall.EISDIR)
	}
	r, err := s.client.Open(s.ctx, e.Path, offset, length)
	if err == nil {
		defer r.Close()
		err = use(interruptible{s.ctx, r})
	}
	return !s.failAt(e.shown, err)
}

func copyTo(w io.Writer) func(io.Reader) error {
	return func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	}
}

func (s *shell) cat(args []string) {
	for _, e := range s.match(args, s.defaultFS) {
		s.read(e, 0, -1, copyTo(s.stdout))
	}
}

func (s *shell) head(args []string) {
	for _, e := range s.match(args, s.defaultFS) {
		s.read(e, 0, peekBytes, copyTo(s.stdout))
	}
}

func (s *shell) tail(args []string) {
	for _, e := range s.match(args, s.defaultFS) {
		s.read(e, max(0, e.Size-peekBytes), -1, copyTo(s.stdout))
	}
}

// getmerge joins a folder's files in order of name. The result appears only if all were read.
func (s *shell) getmerge(args []string) {
	sources := s.match(args[:len(args)-1], s.defaultFS)
	dest, _, ok := s.target(args[len(args)-1], localPaths)
	if !ok || s.status != 0 {
		return
	}
	if dest.IsDir {
		s.failAt(dest.shown, syscall.EISDIR)
		return
	}
	var files []entry
	for _, source := range sources {
		if source.IsDir {
			files = append(files, s.children(source)...)
		} else {
			files = append(files, source)
		}
	}
	w, err := s.client.Create(s.ctx, dest.Path)
	if s.failAt(dest.shown, err) {
		return
	}
	defer w.Discard()
	for _, file := range files {
		if file.IsDir || file.Size == 0 && s.flags["-skip-empty-file"] {
			continue
		}
		if !s.read(file, 0, -1, copyTo(w)) {
			return
		}
		if s.flags["-nl"] {
			_, err := io.WriteString(w, "\n")
			s.failAt(dest.shown, err)
		}
	}
	if s.status == 0 {
		s.failAt(dest.shown, w.Close())
	}
}

func (s *shell) text(args []string) {
	for _, e := range s.match(args, s.defaultFS) {
		s.read(e, 0, -1, func(r io.Reader) error { return copyDecoded(s.stdout, r, e.Path.Base()) })
	}
}
