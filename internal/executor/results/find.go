// Package results finds the files that a task has left, for a node and for the local runner alike.
//
// It looks, and opens, with the rights of the task's account, so no link can hand out what the task could not have read.
package results

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor"
)

const (
	// maxFiles and maxNameBytes bound an attempt's outputs, and also its other files. Their listing must fit one upload.
	maxFiles     = 100_000
	maxNameBytes = 12 << 20
	// maxCounted is where counting what is past those limits stops.
	maxCounted = 1_000_000
	maxNamed   = 5
)

// Rule says which of a task's files are results. It is stored as JSON.
type Rule struct {
	Outputs     []string `json:",omitempty"`
	OnlyOutputs bool     `json:",omitempty"`
	// WorkingDir is where outputs are sought, if not in the task's own folder.
	WorkingDir string `json:",omitempty"`
	// HasFiles says that the folder was not empty at the start, so that NoteShipped has been called.
	HasFiles bool                `json:",omitempty"`
	Account  *syscall.Credential `json:",omitempty"`
}

// RuleFor returns nil for a kind of job that has no results.
func RuleFor(spec *api.JobSpec, account *syscall.Credential) *Rule {
	if spec.GetCommand() == nil {
		return nil
	}
	return &Rule{Outputs: spec.Outputs, OnlyOutputs: spec.OnlyOutputs, WorkingDir: spec.GetCommand().WorkingDir, HasFiles: len(spec.Files) > 0 && !spec.OnlyOutputs, Account: account}
}

// ShippedList is the file that NoteShipped writes. It lies beside the task's folder, out of the task's reach.
func ShippedList(dir string) string { return dir + ".shipped" }

// NoteShipped lists all that is in a task's folder before it starts, none of which is a result unless it is declared.
func (r *Rule) NoteShipped(dir string) error {
	if r == nil || !r.HasFiles {
		return nil
	}
	var list []byte
	err := filepath.WalkDir(dir, func(found string, _ fs.DirEntry, err error) error {
		list = append(append(list, strings.TrimPrefix(found, dir+"/")...), 0)
		return err
	})
	if err != nil {
		return err
	}
	return os.WriteFile(ShippedList(dir), list, 0o600)
}

// Found is what a task has left.
type Found struct {
	// Outputs are in the order of their paths, and Others smallest first, so that as many as can be are kept.
	Outputs, Others []File
	// LeftOut counts what is neither. It has no files.
	LeftOut *api.TaskResults
}

// CountOthers counts all that the listing of the other files accounts for.
func (f Found) CountOthers() int64 {
	return int64(len(f.Others)) + f.LeftOut.UnkeptFiles + f.LeftOut.SkippedFiles
}

// Unkept counts a file that should have been kept. The reason is for anyone to read, so it names no file.
func Unkept(in *api.TaskResults, name, reason string) {
	in.UnkeptFiles, in.UnkeptReason = in.UnkeptFiles+1, cmp.Or(in.UnkeptReason, reason)
	if len(in.UnkeptPaths) < maxNamed {
		in.UnkeptPaths = append(in.UnkeptPaths, shortName(name))
	}
}

// Find looks at the folder of a task that has succeeded. An error fails the task: it says which output is missing
// or cannot be kept. The other files are found all the same.
func (r *Rule) Find(dir string) (found Found, missing error) {
	s := &search{account: r.Account, leftOut: &api.TaskResults{}, declared: map[string]bool{}}
	found.LeftOut = s.leftOut
	wantsOthers := !r.OnlyOutputs && !isEmpty(dir)
	if len(r.Outputs) == 0 && !wantsOthers {
		return found, nil
	}
	var shipped []byte
	if r.HasFiles {
		var err error
		if shipped, err = os.ReadFile(ShippedList(dir)); err != nil {
			Unkept(s.leftOut, ".", "its node could not tell new files from shipped ones")
			wantsOthers = false
		}
	}
	err := executor.As(r.Account, func() error {
		found.Outputs, missing = s.findOutputs(cmp.Or(r.WorkingDir, dir), r.Outputs)
		if wantsOthers {
			found.Others = s.findOthers(dir, shipped, r.WorkingDir != "")
		}
		return nil
	})
	return found, cmp.Or(err, missing)
}

// isEmpty spares most tasks a change of account.
func isEmpty(dir string) bool {
	folder, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(1)
	return len(names) == 0
}

type search struct {
	account *syscall.Credential
	leftOut *api.TaskResults
	// declared has the paths that the outputs have covered.
	declared map[string]bool

	// The rest is of the kind of file that is being sought.
	files     []File
	nameBytes int
}

var errTooMany = fmt.Errorf("there are more than %d files, which is the limit; pack them, as with tar", maxFiles)

func (s *search) findOutputs(root string, patterns []string) ([]File, error) {
	var missing []string
	for _, pattern := range patterns {
		matched := false
		err := glob(root, path.Clean(pattern), func(name string) error {
			// Only here is a link to a folder followed, so no walk can go in circles.
			info, err := os.Stat(filepath.Join(root, name))
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%q cannot be read", name)
			} else if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
				return nil
			}
			matched = true
			return s.addOutput(root, name, info)
		})
		if err != nil {
			return nil, fmt.Errorf("it exited with status 0, but its output %q cannot be kept: %w", pattern, err)
		}
		if !matched {
			missing = append(missing, fmt.Sprintf("%q", pattern))
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("it exited with status 0, but left no file for its output %s", strings.Join(missing, " or "))
	}
	slices.SortFunc(s.files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return s.files, nil
}

func glob(root, pattern string, each func(name string) error) error {
	if _, err := os.Lstat(filepath.Join(root, pattern)); err == nil {
		return each(pattern)
	}
	return doublestar.GlobWalk(os.DirFS(root), pattern, func(name string, _ fs.DirEntry) error { return each(name) }, doublestar.WithNoFollow())
}

func (s *search) addOutput(root, name string, info fs.FileInfo) error {
	if s.declared[name] {
		return nil
	}
	s.declared[name] = true
	file, kept := s.describe(root, name, info)
	if !kept {
		return nil
	}
	file.Declared = true
	if info.Mode().IsRegular() {
		opened, err := file.open()
		if err != nil {
			return fmt.Errorf("%q cannot be read: %w", name, withoutPath(err))
		}
		opened.Close()
	}
	if !info.IsDir() {
		return s.add(file)
	}
	entries, err := os.ReadDir(file.source)
	if err != nil {
		return fmt.Errorf("%q cannot be read: %w", name, withoutPath(err))
	}
	if err := s.addFolder(file, len(entries) == 0); err != nil {
		return err
	}
	for _, entry := range entries {
		inside := path.Join(name, entry.Name())
		info, err := os.Stat(filepath.Join(root, inside))
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%q cannot be read", inside)
		} else if err != nil || info.IsDir() {
			if info, err = entry.Info(); err != nil {
				return fmt.Errorf("%q cannot be read: %w", inside, withoutPath(err))
			}
		}
		if err := s.addOutput(root, inside, info); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) findOthers(root string, shippedList []byte, outputsLieElsewhere bool) []File {
	s.files, s.nameBytes = nil, 0
	shipped := map[string]bool{}
	for name := range bytes.SplitSeq(shippedList, []byte{0}) {
		shipped[string(name)] = true
	}
	_ = filepath.WalkDir(root, func(found string, entry fs.DirEntry, err error) error { // It notes each error itself.
		name, _ := filepath.Rel(root, found)
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case s.leftOut.UnkeptFiles >= maxCounted:
			return fs.SkipAll
		case shipped[name], s.declared[name] && !outputsLieElsewhere:
		case err != nil:
			Unkept(s.leftOut, name, unreadable)
		case name == ".":
		case s.declared[name] && !info.IsDir():
			Unkept(s.leftOut, name, "an output from the working folder has the same path")
		case !s.declared[name]:
			s.addOther(root, name, info)
		}
		return nil
	})
	slices.SortStableFunc(s.files, func(a, b File) int { return cmp.Compare(a.SizeBytes, b.SizeBytes) })
	return s.files
}

const unreadable = "the task's account could not read them"

func (s *search) addOther(root, name string, info fs.FileInfo) {
	file, kept := s.describe(root, name, info)
	var err error
	switch {
	case !kept:
	case info.IsDir():
		err = s.addFolder(file, isEmpty(file.source))
	default:
		err = s.add(file)
	}
	if errors.Is(err, errTooMany) {
		Unkept(s.leftOut, name, errTooMany.Error())
	} else if err != nil {
		Unkept(s.leftOut, name, "their names are not UTF-8")
	}
}

// describe reports false, and counts it as skipped, for what is never kept.
func (s *search) describe(root, name string, info fs.FileInfo) (File, bool) {
	file := File{ResultFile: &api.ResultFile{Path: name, Mode: uint32(info.Mode().Perm())}, source: filepath.Join(root, name), info: info, account: s.account}
	switch info.Mode().Type() {
	case 0:
		file.SizeBytes = info.Size()
		return file, true
	case fs.ModeDir:
		file.Kind = api.ResultFile_FOLDER
		return file, true
	case fs.ModeSymlink:
		target, err := os.Readlink(file.source)
		if err == nil && !filepath.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(name), target)) {
			file.Kind, file.LinkTarget = api.ResultFile_LINK, path.Clean(target)
			return file, true
		}
	}
	s.leftOut.SkippedFiles++
	if len(s.leftOut.SkippedPaths) < maxNamed {
		s.leftOut.SkippedPaths = append(s.leftOut.SkippedPaths, shortName(name))
	}
	return file, false
}

// addFolder leaves out one that its files imply, and whose mode a usual umask gives.
func (s *search) addFolder(folder File, empty bool) error {
	if folder.Path == "." || !empty && (folder.Mode == 0o755 || folder.Mode == 0o775) {
		return nil
	}
	return s.add(folder)
}

func (s *search) add(file File) error {
	if !utf8.ValidString(file.Path + "/" + file.LinkTarget) {
		return fmt.Errorf("the name %q is not UTF-8", file.Path)
	}
	s.nameBytes += len(file.Path) + len(file.LinkTarget)
	if len(s.files) == maxFiles || s.nameBytes > maxNameBytes {
		return errTooMany
	}
	s.files = append(s.files, file)
	return nil
}

// withoutPath drops the node's own path from an error.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// shortName keeps a listing that has no files small enough for the store to take from any user.
func shortName(name string) string { return units.Cut(strings.ToValidUTF8(name, "\uFFFD"), 256) }
