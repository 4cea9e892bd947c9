package hadoopcli

import (
	"errors"
	"io"
	"slices"
	"syscall"

	"example.com/jobtracker/internal/storage"
)

func (s *shell) put(args []string) {
	sources, dest := splitDestination(args)
	if len(sources) == 1 && sources[0] == "-" {
		if to, exists, ok := s.target(dest, s.defaultFS); ok && s.mayWrite(to, exists) {
			s.write(s.client, to, func(w io.Writer) bool { return !s.failAt(to.shown, copyTo(w)(interruptible{s.ctx, s.stdin})) })
		}
		return
	}
	s.place(s.localSources(sources), dest, s.defaultFS, s.copy)
}

// localSources takes a name that exists for no pattern, since the shell has expanded it already.
func (s *shell) localSources(names []string) (entries []entry) {
	for _, name := range names {
		if e, exists, ok := s.target(name, localPaths); exists {
			entries = append(entries, e)
		} else if ok {
			entries = append(entries, s.match([]string{name}, localPaths)...)
		}
	}
	return entries
}

func (s *shell) moveFromLocal(args []string) {
	sources, dest := splitDestination(args)
	s.place(s.localSources(sources), dest, s.defaultFS, s.moveByCopy)
}

// moveByCopy removes a local source only when all of it has been copied.
func (s *shell) moveByCopy(from, to entry, exists bool) {
	var listed []entry
	failures := s.failures
	s.descend(from, func(e entry) bool {
		listed = append(listed, e)
		return !isLink(e)
	})
	s.copy(from, to, exists)
	if s.failures > failures {
		return
	}
	// What has come or changed since the listing stays.
	for _, e := range slices.Backward(listed) {
		if now, err := s.client.Stat(s.ctx, e.Path); err == nil && (now.Size != e.Size || now.Version != e.Version) {
			s.failAt(e.shown, storage.ErrChanged)
		} else {
			s.failAt(e.shown, s.client.Remove(s.ctx, e.Path))
		}
	}
}

func (s *shell) appendToFile(args []string) {
	names, dest := splitDestination(args)
	var sources []entry
	if !slices.Equal(names, []string{"-"}) {
		sources = s.localSources(names)
	}
	to, exists, ok := s.target(dest, s.defaultFS)
	for _, source := range sources {
		if source.IsDir {
			s.failAt(source.shown, syscall.EISDIR)
		} else if source.Path == to.Path {
			s.failAt(source.shown, errors.New("it is the destination itself"))
		}
	}
	if !ok || s.status != 0 || to.IsDir && s.failAt(dest, syscall.EISDIR) {
		return
	}
	open := s.client.Create
	if exists {
		open = s.client.Append
	}
	w, err := open(s.ctx, to.Path)
	if s.failAt(dest, err) {
		return
	}
	defer w.Discard()
	if sources == nil {
		s.failAt(dest, copyTo(w)(interruptible{s.ctx, s.stdin}))
	}
	for _, source := range sources {
		if !s.read(source, 0, -1, copyTo(w)) {
			return
		}
	}
	if s.status == 0 {
		s.failAt(dest, w.Close())
	}
}
