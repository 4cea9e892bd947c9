package fetch

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"example.com/jobtracker/api"
)

// modeOf never has the bits for set-user-ID, set-group-ID or sticky.
func modeOf(file *api.ResultFile) fs.FileMode { return fs.FileMode(file.Mode).Perm() }

// pathSet checks the files of one task's listing, each once.
type pathSet struct {
	// leaves has the paths of the files and links, below which nothing can lie.
	leaves, seen map[string]bool
	reserved     string
}

func newPathSet(files []*api.ResultFile, reserved string) *pathSet {
	s := &pathSet{leaves: map[string]bool{}, seen: map[string]bool{}, reserved: reserved}
	for _, file := range files {
		if file.Kind != api.ResultFile_FOLDER {
			s.leaves[file.Path] = true
		}
	}
	return s
}

// check says why a file must not be written.
func (s *pathSet) check(file *api.ResultFile) error {
	top, _, _ := strings.Cut(file.Path, "/")
	switch {
	case !fs.ValidPath(file.Path) || file.Path == "." || strings.ContainsRune(file.Path, 0):
		return errors.New("its path is not a plain one inside the folder")
	case strings.EqualFold(top, s.reserved):
		return errors.New("its path is where unfinished files lie")
	case s.seen[file.Path]:
		return errors.New("it is listed twice")
	}
	s.seen[file.Path] = true
	for above := path.Dir(file.Path); above != "."; above = path.Dir(above) {
		if s.leaves[above] {
			return errors.New("its path leads through a file or a link")
		}
	}
	switch file.Kind {
	case api.ResultFile_FOLDER:
	case api.ResultFile_FILE:
		if file.SizeBytes < 0 || len(file.Sha256) != 2*sha256.Size {
			return errors.New("it has no size or no checksum")
		}
	case api.ResultFile_LINK:
		// A clean target has ".." only at its start, where real folders lie, so that links cannot lead outside together either.
		target := file.LinkTarget
		if target != path.Clean(target) || path.IsAbs(target) || !filepath.IsLocal(path.Join(path.Dir(file.Path), target)) {
			return errors.New("it is a link that may lead outside the folder")
		}
	default:
		return errors.New("it is of a kind that only a newer client knows")
	}
	return nil
}
