package hadoopcli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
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

// withoutChecksums leaves out the .NAME.crc that Hadoop writes beside a local file, and hides from its own listings.
func withoutChecksums(entries []entry) []entry {
	present := map[storage.Path]bool{}
	for _, e := range entries {
		present[e.Path] = e.Path.IsLocal()
	}
	return slices.DeleteFunc(entries, func(e entry) bool {
		name, isChecksum := strings.CutSuffix(e.Path.Base(), ".crc")
		return isChecksum && strings.HasPrefix(name, ".") && present[e.Path.Dir().Join(name[1:])]
	})
}

func (s *shell) cat(args []string) {
	for _, e := range withoutChecksums(s.match(args, s.defaultFS)) {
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
		// A file that is being written has more than its listed size.
		var last lastBytes
		if s.read(e, max(0, e.Size-peekBytes), -1, copyTo(&last)) {
			_, _ = s.stdout.Write(last) // an error shows when it is flushed
		}
	}
}

type lastBytes []byte

func (l *lastBytes) Write(b []byte) (int, error) {
	*l = append(*l, b...)
	*l = (*l)[max(0, len(*l)-peekBytes):]
	return len(b), nil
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
	for _, file := range files {
		// Hadoop passes over a folder without a word. One such as _logs holds no data.
		if name := file.Path.Base(); file.IsDir && name[0] != '_' && name[0] != '.' {
			s.failAt(file.shown, errors.New("is a directory, whose files would be left out; name what to merge with a pattern, such as DIR/*/part-*"))
		}
	}
	if s.status != 0 {
		return
	}
	s.flags["-f"] = true // as in Hadoop, the destination is replaced
	s.write(s.client, dest, func(w io.Writer) bool {
		for _, file := range withoutChecksums(files) {
			if !file.IsDir && !s.read(file, 0, -1, func(r io.Reader) error { return s.merge(w, r) }) {
				return false
			}
		}
		return true
	})
}

func (s *shell) merge(w io.Writer, r io.Reader) error {
	n, err := io.Copy(w, r)
	if err == nil && s.flags["-nl"] && (n > 0 || !s.flags["-skip-empty-file"]) {
		_, err = io.WriteString(w, "\n")
	}
	return err
}

func (s *shell) text(args []string) {
	for _, e := range withoutChecksums(s.match(args, s.defaultFS)) {
		s.read(e, 0, -1, func(r io.Reader) error { return copyDecoded(s.stdout, r, e.Path.Base()) })
	}
}

// copyDecoded copies a file uncompressed, or refuses one that is packed in a way that jobs cannot read either.
func copyDecoded(w io.Writer, r io.Reader, name string) error {
	in := bufio.NewReaderSize(r, codec.MaxPeekBytes)
	format, err := codec.Detect(name, in.Peek)
	if err != nil {
		return err
	}
	r = in
	if format != nil {
		unpacked, err := format.NewReader(in)
		if err != nil {
			return err
		}
		defer unpacked.Close()
		r = unpacked
	}
	_, err = io.Copy(w, r)
	return err
}
