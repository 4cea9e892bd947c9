package hadoopcli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/storage"
)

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
		if e.IsDir {
			s.failAt(e.shown, s.client.Remove(s.ctx, e.Path))
		} else {
			s.failAt(e.shown, errors.New("is not a directory"))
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
			s.failAt(e.shown, s.remove(e))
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
	if err := s.client.RemoveAll(s.ctx, e.Path); err != nil {
		return err
	}
	s.printLine("Deleted %s", e.shown)
	return nil
}

// trashIsOn refuses a setting that it cannot read, since to guess "off" would delete for good.
func trashIsOn(interval string) (bool, error) {
	minutes, err := strconv.ParseFloat(cmp.Or(interval, "0"), 64)
	if err != nil {
		return false, fmt.Errorf("fs.trash.interval in Hadoop's configuration is %.60q; write a number of minutes, such as 1440, or pass -skipTrash", interval)
	}
	return minutes > 0, nil
}

// trash moves e to the user's trash on HDFS, if fs.trash.interval asks for that. The name node empties it.
func (s *shell) trash(e entry) (bool, error) {
	if s.flags["-skipTrash"] || e.Path.Scheme != storage.SchemeHDFS {
		return false, nil
	}
	conf, err := s.client.HadoopConfig()
	if err != nil {
		return false, err
	}
	if on, err := trashIsOn(conf.Get("fs.trash.interval")); !on {
		return false, err
	}
	trash := e.Path
	trash.Name = "/user/" + s.client.UserName() + "/.Trash"
	if trash.Contains(e.Path) {
		return false, nil
	}
	if e.Path.Contains(trash) {
		return false, errors.New("it holds the trash: use -skipTrash")
	}
	target := trash.Join("Current", e.Path.Name)
	if _, err := s.client.Stat(s.ctx, target); err == nil {
		target.Name += strconv.FormatInt(time.Now().UnixMilli(), 10)
	}
	if err = s.client.MkdirAll(s.ctx, target.Dir()); err == nil {
		err = s.client.Rename(s.ctx, e.Path, target)
	}
	if err != nil {
		return false, fmt.Errorf("it cannot be moved to the trash (-skipTrash deletes it at once): %v", err) //nolint:errorlint // the fault is the trash's, not this path's
	}
	complain(s.stderr, 0, "Moved: '%s' to trash at: %s", e.Path, target)
	return true, nil
}
