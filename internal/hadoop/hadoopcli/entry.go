package hadoopcli

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/storage"
)

// maxDepth stops a walk that symbolic links lead in a circle.
const maxDepth = 1000

// entry is a file or folder, with its name spelt in the way that the user spelt the argument.
// A listing of hdfs:///a must give names under hdfs:///a, whatever that stands for.
type entry struct {
	storage.Info
	shown string
	depth int
}

func joinShown(dir, name string) string {
	if dir == "." {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// origin is the part of an argument from which its path starts: "s3://bucket/", "/" or ".".
func origin(arg string) string {
	scheme, rest, isURL := strings.Cut(arg, ":/")
	switch {
	case isURL && !strings.Contains(scheme, "/"):
		if after, ok := strings.CutPrefix(rest, "/"); ok {
			host, _, _ := strings.Cut(after, "/")
			return scheme + "://" + host + "/"
		}
		return scheme + ":///"
	case path.IsAbs(arg):
		return "/"
	}
	return "."
}

// find gives what a pattern matches. Plain paths lie on defaultFS.
func (s *shell) find(pattern, defaultFS string) ([]entry, error) {
	p, err := s.client.ResolvePattern(pattern, defaultFS)
	if err != nil {
		return nil, err
	}
	start, err := s.client.Resolve(origin(pattern), defaultFS)
	if err != nil {
		return nil, err
	}
	infos, err := s.client.Glob(s.ctx, p)
	entries := make([]entry, len(infos))
	for i, info := range infos {
		entries[i] = entry{Info: info, shown: origin(pattern)}
		if relative, _ := filepath.Rel(start.Name, info.Path.Name); relative != "." {
			entries[i].shown = joinShown(origin(pattern), relative)
		}
	}
	return entries, err
}

// match gives what the patterns match, and reports each that matches nothing.
func (s *shell) match(patterns []string, defaultFS string) (all []entry) {
	for _, pattern := range patterns {
		entries, err := s.find(pattern, defaultFS)
		if !s.fail(err) && len(entries) == 0 {
			s.failAt(pattern, fs.ErrNotExist)
		}
		all = append(all, entries...)
	}
	return all
}

// target looks at a path that need not exist. It reports any error itself.
func (s *shell) target(arg, defaultFS string) (e entry, exists, ok bool) {
	p, err := s.client.Resolve(arg, defaultFS)
	if s.fail(err) {
		return entry{}, false, false
	}
	return s.look(p, arg)
}

func (s *shell) look(p storage.Path, shown string) (e entry, exists, ok bool) {
	info, err := s.client.Stat(s.ctx, p)
	if errors.Is(err, fs.ErrNotExist) {
		return entry{Info: storage.Info{Path: p}, shown: shown}, false, true
	}
	return entry{Info: info, shown: shown}, err == nil, !s.failAt(shown, err)
}

func (s *shell) children(dir entry) []entry {
	if dir.depth == maxDepth {
		s.failAt(dir.shown, errors.New("the folders are nested too deeply"))
		return nil
	}
	infos, err := s.client.List(s.ctx, dir.Path)
	s.failAt(dir.shown, err)
	entries := make([]entry, len(infos))
	for i, info := range infos {
		entries[i] = entry{Info: info, shown: joinShown(dir.shown, info.Path.Base()), depth: dir.depth + 1}
	}
	return entries
}

// descend visits e and then, if it is a folder and visit says so, what is in it.
func (s *shell) descend(e entry, visit func(entry) (enter bool)) {
	if visit(e) && e.IsDir {
		for _, child := range s.children(e) {
			s.descend(child, visit)
		}
	}
}

// walk visits root and all under it, a folder before its content.
func (s *shell) walk(root entry, visit func(entry)) {
	s.descend(root, func(e entry) bool {
		visit(e)
		return s.ctx.Err() == nil
	})
	if root.depth == 0 {
		s.fail(s.ctx.Err())
	}
}

func orHome(args []string) []string {
	if len(args) == 0 {
		return []string{"."}
	}
	return args
}
