package hadoopcli

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/storage"
)

var errNotAFolder = errors.New("is not a directory")

func (s *shell) mkdir(args []string) {
	for _, arg := range args {
		e, exists, ok := s.target(arg, s.defaultFS)
		switch {
		case !ok, e.IsDir && s.flags["-p"]:
		case exists:
			s.failAt(arg, fs.ErrExist)
		case s.flags["-p"] || s.hasParent(e):
			s.failAt(arg, s.client.MkdirAll(s.ctx, e.Path))
		}
	}
}

// hasParent reports a missing parent. The home folder counts as there, since a folder or bucket
// that stands in for HDFS has had no administrator to make it.
func (s *shell) hasParent(e entry) bool {
	if home, err := s.client.Resolve(".", s.defaultFS); err == nil && home == e.Path.Dir() {
		return true
	}
	parent, _, ok := s.look(e.Path.Dir(), e.shown)
	return ok && (parent.IsDir || !s.failAt(e.shown, fs.ErrNotExist))
}

func (s *shell) touchz(args []string) {
	for _, arg := range args {
		e, _, ok := s.target(arg, s.defaultFS)
		switch {
		case !ok:
		case e.IsDir:
			s.failAt(arg, syscall.EISDIR)
		case e.Size > 0:
			s.failAt(arg, errors.New("not a zero-length file"))
		default:
			s.failAt(arg, s.client.WriteFrom(s.ctx, e.Path, strings.NewReader("")))
		}
	}
}

func (s *shell) rmdir(args []string) {
	for _, e := range s.match(args, s.defaultFS) {
		if !e.IsDir {
			s.failAt(e.shown, errNotAFolder)
		} else if err := s.client.Remove(s.ctx, e.Path); err == nil {
			s.failAt(e.shown, s.keepParent(e))
		} else if !errors.Is(err, syscall.ENOTEMPTY) || !s.flags["--ignore-fail-on-non-empty"] {
			s.failAt(e.shown, err)
		}
	}
}

func (s *shell) rm(args []string) {
	for _, arg := range args {
		entries, err := s.find(arg, s.defaultFS)
		if !s.fail(err) && len(entries) == 0 && !s.flags["-f"] {
			s.failAt(arg, fs.ErrNotExist)
		}
		for _, e := range entries {
			// On S3, the object "data" is not the folder "data/".
			if !e.IsDir && strings.HasSuffix(arg, "/") {
				s.failAt(e.shown, errNotAFolder)
			} else if !s.failAt(e.shown, s.remove(e)) {
				s.failAt(e.shown, s.keepParent(e))
			}
		}
	}
}

func (s *shell) remove(e entry) error {
	if e.IsDir && !s.flags["-r"] && !s.flags["-R"] {
		return syscall.EISDIR
	}
	// As with HDFS's own root, an empty shell variable must not cost the whole of what stands in for it.
	if root, err := s.client.Resolve("/", s.defaultFS); e.Path.Name == "/" || err == nil && root == e.Path {
		return errors.New("the root cannot be removed")
	}
	if trashed, err := s.trash(e); trashed || err != nil {
		return err
	}
	remove := s.client.Remove
	if e.IsDir {
		remove = s.client.RemoveAll
	}
	if err := remove(s.ctx, e.Path); err != nil {
		return err
	}
	s.printLine("Deleted %s", e.shown)
	return nil
}

// keepParent keeps a folder on S3 from going with the last thing in it, after which `-put a DIR` would make a file of that name.
func (s *shell) keepParent(e entry) error {
	if e.Path.IsLocal() || e.Path.Scheme == storage.SchemeHDFS {
		return nil
	}
	// The right to delete may come without the right to write, and an object may have the folder's name.
	if err := s.client.MkdirAll(s.ctx, e.Path.Dir()); !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
