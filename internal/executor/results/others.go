package results

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"example.com/jobtracker/api"
)

// otherSearch finds the new files of a task's own folder that nobody declared. It follows no link.
type otherSearch struct {
	*tree
	collection
	outputs *outputSearch
	shipped map[string]bool
	// tempDir is the path of the job's own TMPDIR, if that lies in the folder.
	tempDir string
}

func (s *otherSearch) find() []File {
	info, err := os.Lstat(s.root)
	if err != nil {
		s.unkept(".", err)
	} else if info.IsDir() {
		_ = s.visit(s.describe(".", s.root, info)) // It has noted what there is to say.
	}
	slices.SortFunc(s.files, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.SizeBytes, b.SizeBytes), strings.Compare(a.Path, b.Path))
	})
	return s.files
}

// visit returns fs.SkipAll once it has looked at too much.
func (s *otherSearch) visit(file File) error {
	isFolder := file.Kind == api.ResultFile_FOLDER
	outputKind, isOutput := s.outputs.kinds[file.Path]
	_, covered := s.outputs.covered[file.Path]
	sameTree := s.outputs.root == s.root
	switch {
	case file.Path == s.tempDir, sameTree && covered:
		return nil
	case isFolder && (isOutput && outputKind == api.ResultFile_FOLDER || !isOutput && s.shipped[file.Path]):
		_, err := s.visitEntries(file)
		return err
	case s.shipped[file.Path] && !isFolder, sameTree && isOutput:
		return nil
	case !s.lookAtOneMore():
		s.unkept(file.Path, errTooMany)
		return fs.SkipAll
	case isOutput:
		Unkept(s.leftOut, file.Path, "an output from the working folder has the same path")
		return nil
	case file.neverKept():
		s.skip(file.Path)
		return nil
	case isFolder:
		hasEntries, err := s.visitEntries(file)
		if err != nil || isImplied(file, hasEntries) {
			return err
		}
	}
	if err := s.add(file); err != nil {
		s.unkept(file.Path, err)
	}
	return nil
}

// visitEntries counts a folder that cannot be read as one file that is not kept.
func (s *otherSearch) visitEntries(folder File) (hasEntries bool, err error) {
	hasEntries, err = s.eachEntry(folder, s.visit)
	if err != nil && !errors.Is(err, fs.SkipAll) {
		s.unkept(folder.Path, err)
		return true, nil
	}
	return hasEntries, err
}

func (s *otherSearch) unkept(name string, err error) {
	switch {
	case errors.Is(err, errTooMany):
		Unkept(s.leftOut, name, errTooMany.Error())
	case errors.Is(err, errNotUTF8):
		Unkept(s.leftOut, name, "their names are not UTF-8")
	default:
		Unkept(s.leftOut, name, Unreadable(err))
	}
}

// Unreadable is the reason for files that were not kept because of an error in reading them.
func Unreadable(err error) string { return "they could not be read: " + withoutPath(err).Error() }
