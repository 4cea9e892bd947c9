package hadoopcli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/storage"
)

// localPaths, as a default file system, makes plain paths local.
const localPaths = ""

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
		default:
			if s.failAt(to.shown, s.client.MkdirAll(s.ctx, to.Path.Dir())) || s.failAt(from.shown, s.client.Rename(s.ctx, from.Path, to.Path)) {
				return
			}
			s.failAt(from.shown, s.keepParent(from))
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
	to, exists, ok := s.destination(dest, defaultFS)
	if !ok {
		return
	}
	// The folder that stands in for HDFS may not have been made yet.
	into := to.IsDir || dest == origin(dest) || len(sources) > 1 || strings.HasSuffix(dest, "/") && !sources[0].IsDir
	if into && exists && !to.IsDir {
		s.failAt(dest, errNotAFolder)
		return
	}
	taken := map[storage.Path]bool{}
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
		if taken[target.Path] && !from.IsDir {
			s.failAt(from.shown, fmt.Errorf("it would replace %s, which an earlier source has just become", target.shown))
			continue
		}
		taken[target.Path] = true
		act(from, target, exists)
	}
}

// destination is target, but a pattern must match one thing.
func (s *shell) destination(dest, defaultFS string) (e entry, exists, ok bool) {
	if e, exists, ok = s.target(dest, defaultFS); exists || !ok || !strings.ContainsAny(dest, "*?") {
		return e, exists, ok
	}
	matches := s.match([]string{dest}, defaultFS)
	if len(matches) > 1 {
		s.failAt(dest, errors.New("too many matches"))
	} else if len(matches) == 1 {
		return matches[0], true, true
	}
	return e, false, false
}

func (s *shell) lookIn(dir entry, name string) (e entry, exists, ok bool) {
	return s.look(dir.Path.Join(name), joinShown(dir.shown, name))
}

func (s *shell) mayWrite(to entry, exists bool) bool {
	switch {
	case to.IsDir:
		return !s.failAt(to.shown, syscall.EISDIR)
	case exists && !s.flags["-f"] && !isDevice(to):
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
	if s.failAt(to.shown, s.makeFolderFor(to)) {
		return
	}
	if s.flags["-p"] {
		defer func() { s.failAt(to.shown, s.preserve(from, to)) }()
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

// writingClient keeps a copy private until it has its source's mode, if it is to get that.
func (s *shell) writingClient(to entry) (*storage.Client, error) {
	switch {
	case !s.flags["-p"]:
		return s.client, nil
	case !to.Path.IsLocal() && to.Path.Scheme != storage.SchemeHDFS:
		return nil, errors.New("S3 keeps no owner, mode or time; leave out -p")
	}
	return s.private, s.client.MkdirAll(s.ctx, to.Path.Dir())
}

func (s *shell) makeFolderFor(to entry) error {
	client, err := s.writingClient(to)
	if err != nil {
		return err
	}
	return client.MkdirAll(s.ctx, to.Path)
}

func (s *shell) copyFile(from, to entry) {
	client, err := s.writingClient(to)
	if s.failAt(to.shown, err) {
		return
	}
	written := s.write(client, to, func(w io.Writer) bool {
		meter := newMeter(s.stderr, from)
		defer meter.clear()
		return s.read(from, 0, -1, copyTo(io.MultiWriter(w, meter)))
	})
	if written && s.flags["-p"] && !isDevice(to) {
		s.failAt(to.shown, s.preserve(from, to))
	}
}

// isDevice reports whether e is a pipe, a device or a name such as /dev/stdout, which no new file may replace.
func isDevice(e entry) bool {
	if !e.Path.IsLocal() {
		return false
	}
	info, err := os.Stat(e.Path.Name)
	return err == nil && !info.IsDir() && (!info.Mode().IsRegular() || slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, e.Path.Dir().Name))
}

// write makes a file of what fill writes, unless fill reports a failure. It says whether the file was made.
func (s *shell) write(client *storage.Client, to entry, fill func(io.Writer) bool) bool {
	if isDevice(to) {
		device, err := os.OpenFile(to.Path.Name, os.O_WRONLY|os.O_APPEND, 0)
		if s.failAt(to.shown, err) {
			return false
		}
		filled := fill(device)
		return !s.failAt(to.shown, device.Close()) && filled
	}
	w, err := client.Create(s.ctx, to.Path)
	if s.failAt(to.shown, err) {
		return false
	}
	defer w.Discard()
	if !fill(w) {
		return false
	}
	// Somebody else may have taken the name while the copy ran.
	if !s.flags["-f"] {
		if now, exists, ok := s.look(to.Path, to.shown); !ok || !s.mayWrite(now, exists) {
			return false
		}
	}
	return !s.failAt(to.shown, w.Close())
}
