package results

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/pattern"
)

// outputSearch finds the files that a job declares. A link that a pattern matches stands for what it leads to.
type outputSearch struct {
	*tree
	collection
	// kinds has the paths of the outputs, and of all folders above them.
	kinds map[string]api.ResultFile_Kind
	// covered has the paths that are outputs with all that is below them, and says whether that includes a file.
	covered map[string]bool
	// links are added last, since another pattern may match one, or lead through it.
	links []File
	// shipped has what was there at the start.
	shipped map[string]bool
	// forSteps says that other steps take the outputs for whole, and see no note on what was skipped.
	forSteps bool
}

// unreadableError names an output that the account cannot read.
type unreadableError struct {
	name  string
	cause error
}

func (e unreadableError) Error() string {
	return fmt.Sprintf("%q cannot be read: %v", shortName(e.name), withoutPath(e.cause))
}

func (e unreadableError) Unwrap() error { return e.cause }

func (s *outputSearch) find(patterns []string) ([]File, error) {
	var missing []string
	for _, p := range patterns {
		hasFile, err := s.addMatches(p)
		if err := cmp.Or(err, s.fault); err != nil {
			return nil, fmt.Errorf("it exited with status 0, but its output %q cannot be kept: %w", p, err)
		}
		if !hasFile {
			missing = append(missing, fmt.Sprintf("%q", p))
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("it exited with status 0, but left no file for its output %s", strings.Join(missing, " or "))
	}
	for _, link := range s.links {
		if err := s.addOnce(link); err != nil {
			return nil, fmt.Errorf("it exited with status 0, but its outputs cannot be kept: %w", err)
		}
	}
	slices.SortFunc(s.files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return s.files, nil
}

// addMatches reports whether a pattern has given any file. An empty folder is none.
func (s *outputSearch) addMatches(p string) (hasFile bool, err error) {
	// A folder stands for all that is in it already, and then keeps its links as links.
	p = path.Clean(p)
	for path.Base(p) == "**" {
		p = path.Dir(p)
	}
	addMatch := func(name string, _ fs.DirEntry) error {
		file, err := s.follow(name)
		if errors.Is(err, fs.ErrPermission) {
			return unreadableError{name, err}
		} else if err != nil || file.neverKept() {
			return nil
		}
		if err := s.addFoldersAbove(name); err != nil {
			return err
		}
		found, err := s.addAll(file, name)
		// An input that a wildcard happens to match must not pass for what the task was to leave.
		isInput := name != p && s.shipped[name] && file.Kind == api.ResultFile_FILE
		hasFile = hasFile || found && !isInput
		return err
	}
	if err := addMatch(p, nil); err != nil || pattern.IsPlain(p) {
		return hasFile, err
	}
	if err := doublestar.GlobWalk(s.tree, p, addMatch, doublestar.WithNoFollow()); err != nil {
		return false, err
	}
	if s.tooWide {
		return false, fmt.Errorf("it is sought in a folder with more than %d entries, which is the limit", maxLookedAt)
	}
	return hasFile, nil
}

func (s *outputSearch) addFoldersAbove(name string) error {
	for above := path.Dir(name); above != "."; above = path.Dir(above) {
		if _, known := s.kinds[above]; known {
			break
		}
		folder, err := s.follow(above)
		if err == nil && folder.Kind != api.ResultFile_FOLDER {
			err = errChanged
		}
		if err != nil {
			return unreadableError{above, err}
		}
		if err := s.addFolder(folder, true); err != nil {
			return err
		}
	}
	return nil
}

// addAll adds a file, or a folder with all that is in it. match is the path that the pattern matched.
func (s *outputSearch) addAll(file File, match string) (hasFile bool, err error) {
	if hasFile, known := s.covered[file.Path]; known {
		return hasFile, nil
	}
	if file.Kind == api.ResultFile_FILE {
		opened, err := file.open()
		if err != nil {
			return false, unreadableError{file.Path, err}
		}
		opened.Close()
		s.covered[file.Path] = true
		return true, s.addOnce(file)
	}
	var entryErr error
	hasEntries, err := s.eachEntry(file, func(entry File) error {
		var found bool
		found, entryErr = s.addEntry(entry, match)
		hasFile = hasFile || found
		return entryErr
	})
	if entryErr != nil {
		return false, entryErr
	} else if err != nil {
		return false, unreadableError{file.Path, err}
	}
	s.covered[file.Path] = hasFile
	return hasFile, s.addFolder(file, hasEntries)
}

// addEntry keeps a link within the matched folder as a link, and one to a file elsewhere as that file.
// It follows none to a folder, so no walk can go in circles.
func (s *outputSearch) addEntry(entry File, match string) (hasFile bool, err error) {
	if !s.lookAtOneMore() {
		return false, errTooMany
	}
	if entry.Kind != api.ResultFile_LINK {
		return s.addAll(entry, match)
	}
	target := path.Join(path.Dir(entry.Path), entry.LinkTarget)
	staysInside := !entry.neverKept() && (match == "." || strings.HasPrefix(target+"/", match+"/"))
	if !staysInside {
		file, err := s.follow(entry.Path)
		if errors.Is(err, fs.ErrPermission) {
			return false, unreadableError{entry.Path, err}
		} else if err == nil && file.Kind == api.ResultFile_FILE {
			return s.addAll(file, match)
		} else if err == nil && file.Kind == api.ResultFile_FOLDER && s.forSteps {
			return false, fmt.Errorf("%q is a link to a folder outside it, whose files no later step would get; copy them, or declare the link itself as an output", shortName(entry.Path))
		}
	}
	if entry.neverKept() {
		s.skip(entry.Path)
	} else {
		s.links = append(s.links, entry)
	}
	return false, nil
}

func (s *outputSearch) addFolder(folder File, hasEntries bool) error {
	if isImplied(folder, hasEntries) {
		s.kinds[folder.Path] = folder.Kind
		return nil
	}
	return s.addOnce(folder)
}

func (s *outputSearch) addOnce(file File) error {
	if _, known := s.kinds[file.Path]; known {
		return nil
	}
	s.kinds[file.Path], file.Declared = file.Kind, true
	return s.add(file)
}
