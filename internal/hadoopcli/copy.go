package hadoopcli

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/storage"
)

// localPaths, as a default file system, makes plain paths local.
const localPaths = ""

func (s *shell) put(args []string) {
	sources, dest := splitDestination(args)
	if len(sources) == 1 && sources[0] == "-" {
		if to, exists, ok := s.target(dest, s.defaultFS); ok && s.mayWrite(to, exists) {
			s.failAt(to.shown, s.client.WriteFrom(s.ctx, to.Path, interruptible{s.ctx, s.stdin}))
		}
		return
	}
	// The shell has expanded local names already, so one that exists is no pattern.
	var entries []entry
	for _, source := range sources {
		if e, exists, ok := s.target(source, localPaths); exists {
			entries = append(entries, e)
		} else if ok {
			entries = append(entries, s.match([]string{source}, localPaths)...)
		}
	}
	s.place(entries, dest, s.defaultFS, s.copy)
}

func (s *shell) get(args []string) {
	sources, dest := splitDestination(args)
	s.place(s.match(sources, s.defaultFS), dest, localPaths, s.copy)
}

func (s *shell) cp(args []string) {
	sources, dest := splitDestination(args)
	s.place(s.match(sources, s.defaultFS), dest, s.defaultFS, s.copy)
}

func (s *shell) mv(args []string) {
	sources, dest := splitDestination(args)
	s.place(s.match(sources, s.defaultFS), dest, s.defaultFS, func(from, to entry, exists bool) {
		switch {
		case exists:
			s.failAt(to.shown, fs.ErrExist)
		case !from.Path.SameStore(to.Path):
			s.failAt(from.shown, errors.New("does not match target filesystem: use -cp, then -rm"))
		case !s.failAt(to.shown, s.client.MkdirAll(s.ctx, to.Path.Dir())):
			s.failAt(from.shown, s.client.Rename(s.ctx, from.Path, to.Path))
		}
	})
}

func splitDestination(args []string) (sources []string, dest string) {
	if len(args) == 1 {
		return args, "."
	}
	return args[:len(args)-1], args[len(args)-1]
}

// place works out where each source goes: into dest if that is a folder, or else to dest itself.
func (s *shell) place(sources []entry, dest, defaultFS string, act func(from, to entry, exists bool)) {
	if len(sources) == 0 {
		return
	}
	to, exists, ok := s.target(dest, defaultFS)
	if !ok {
		return
	}
	into := to.IsDir || len(sources) > 1 || dest == "." || strings.HasSuffix(dest, "/") && !sources[0].IsDir
	if into && exists && !to.IsDir {
		s.failAt(dest, errors.New("is not a directory"))
		return
	}
	for _, from := range sources {
		target, exists := to, exists
		if into {
			if target, exists, ok = s.lookIn(to, from.Path.Base()); !ok {
				continue
			}
		}
		if from.Path.Contains(target.Path) {
			s.failAt(from.shown, errors.New("the destination is the source itself, or inside it"))
			continue
		}
		act(from, target, exists)
	}
}

func (s *shell) lookIn(dir entry, name string) (e entry, exists, ok bool) {
	return s.look(dir.Path.Join(name), joinShown(dir.shown, name))
}

func (s *shell) mayWrite(to entry, exists bool) bool {
	switch {
	case to.IsDir:
		return !s.failAt(to.shown, syscall.EISDIR)
	case exists && !s.flags["-f"]:
		return !s.failAt(to.shown, fs.ErrExist)
	}
	return true
}

func (s *shell) copy(from, to entry, exists bool) {
	if !from.IsDir {
		if s.mayWrite(to, exists) {
			s.copyFile(from, to)
		}
		return
	}
	children := s.children(from)
	if s.failAt(to.shown, s.client.MkdirAll(s.ctx, to.Path)) {
		return
	}
	for _, child := range children {
		if s.fail(s.ctx.Err()) {
			return
		}
		name := child.Path.Base()
		if !exists { // so nothing is in it either
			s.copy(child, entry{Info: storage.Info{Path: to.Path.Join(name)}, shown: joinShown(to.shown, name)}, false)
		} else if target, exists, ok := s.lookIn(to, name); ok {
			s.copy(child, target, exists)
		}
	}
}

func (s *shell) copyFile(from, to entry) {
	w, err := s.client.Create(s.ctx, to.Path)
	if s.failAt(to.shown, err) {
		return
	}
	defer w.Discard()
	meter := newMeter(s.stderr, from)
	copied := s.read(from, 0, -1, copyTo(io.MultiWriter(w, meter)))
	if meter.clear(); copied {
		s.failAt(to.shown, w.Close())
	}
}
