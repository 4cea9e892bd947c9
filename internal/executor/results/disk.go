package results

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

// All in this file needs the account's rights to be in force. Those are not enough alone: a link into /proc leads to what
// this process has open, and to other tasks' folders, past the folders above them that are closed to the account.
// So links are followed by their text, and whatever is opened must also be within the account's reach by its own path.

// tree is a folder in which results are sought.
type tree struct {
	root    string
	account *syscall.Credential
	// tooWide is set once a pattern has met a folder with more entries than are looked at.
	tooWide bool
	// fault is the first failure of the disk or the node that may have hidden a match. A search for a pattern passes over all errors.
	fault error
}

func (t *tree) noteFault(err error) {
	if t.fault == nil && executor.IsNodeFault(err) {
		t.fault = withoutPath(err)
	}
}

func isInProc(name string) bool { return name == "/proc" || strings.HasPrefix(name, "/proc/") }

// checkReach fails unless an open file is the one that was found, and the account can reach it by its own path.
func (f File) checkReach(opened *os.File) error {
	info, err := opened.Stat()
	if err != nil {
		return err
	}
	// A new file can get the number of one that was removed.
	if !os.SameFile(info, f.info) || info.Mode().Type() != f.info.Mode().Type() {
		return errChanged
	}
	if f.account == nil {
		return nil
	}
	actual, err := os.Readlink(fmt.Sprint("/proc/self/fd/", opened.Fd()))
	if err != nil {
		return err
	}
	if reached, err := os.Lstat(actual); err != nil || !os.SameFile(info, reached) || isInProc(actual) {
		return fs.ErrPermission
	}
	return nil
}

// open never waits, as it would for a pipe that has taken a file's place.
func (f File) open() (*os.File, error) {
	file, err := os.OpenFile(f.source, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := f.checkReach(file); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// describe gives a link no target yet, and what is never kept the kind of a link too.
func (t *tree) describe(name, source string, info fs.FileInfo) File {
	file := File{ResultFile: &api.ResultFile{Path: name, Kind: api.ResultFile_LINK, Mode: uint32(info.Mode().Perm())}, source: source, info: info, account: t.account}
	if info.Mode().IsRegular() {
		file.Kind, file.SizeBytes = api.ResultFile_FILE, info.Size()
	} else if info.IsDir() {
		file.Kind = api.ResultFile_FOLDER
	}
	return file
}

// neverKept is true of sockets, pipes, devices and the links that lead outside.
func (f File) neverKept() bool { return f.Kind == api.ResultFile_LINK && f.LinkTarget == "" }

// follow returns what a path leads to, through any links.
func (t *tree) follow(name string) (_ File, err error) {
	defer func() { t.noteFault(err) }()
	source, err := filepath.EvalSymlinks(filepath.Join(t.root, name))
	if err != nil {
		return File{}, err
	}
	if isInProc(source) {
		return File{}, fs.ErrPermission
	}
	info, err := os.Lstat(source)
	if err != nil {
		return File{}, err
	}
	return t.describe(name, source, info), nil
}

// eachEntry passes on what a folder holds, in no order, and follows no link. It reports whether there was anything.
func (t *tree) eachEntry(folder File, each func(File) error) (hasEntries bool, err error) {
	// Only a folder has a ".", so this does not wait on a pipe either.
	root, err := os.OpenRoot(folder.source + "/.")
	if err != nil {
		return false, err
	}
	defer root.Close()
	opened, err := root.Open(".")
	if err != nil {
		return false, err
	}
	defer opened.Close()
	if err := folder.checkReach(opened); err != nil {
		return false, err
	}
	for {
		names, err := opened.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return hasEntries, nil
		} else if err != nil {
			return hasEntries, err
		}
		hasEntries = true
		for _, name := range names {
			info, err := root.Lstat(name)
			if errors.Is(err, fs.ErrNotExist) {
				continue // In a working folder, other programs come and go.
			} else if err != nil {
				return true, err
			}
			entry := t.describe(path.Join(folder.Path, name), filepath.Join(folder.source, name), info)
			if info.Mode().Type() == fs.ModeSymlink {
				target, _ := root.Readlink(name) // With none, it is skipped.
				entry.LinkTarget = t.keptTarget(entry, target)
			}
			if err := each(entry); err != nil {
				return true, err
			}
		}
	}
}

// keptTarget returns a link's target as a clean, relative path, or "" if it leads outside the tree.
func (t *tree) keptTarget(link File, target string) string {
	if target == "" {
		return ""
	}
	// After a name that is a link, ".." does not undo that name, so cleaning can change where a target leads.
	mayChange := target != path.Clean(target) && strings.Contains(target, "..")
	if filepath.IsAbs(target) {
		target, _ = filepath.Rel(filepath.Join(t.root, path.Dir(link.Path)), target) // Both are absolute.
	}
	if !filepath.IsLocal(path.Join(path.Dir(link.Path), target)) {
		return ""
	}
	if mayChange {
		before, _ := filepath.EvalSymlinks(link.source) // What leads nowhere gives "".
		after, _ := filepath.EvalSymlinks(filepath.Join(filepath.Dir(link.source), target))
		if before != after {
			return ""
		}
	}
	return path.Clean(target)
}

// Open makes a tree an fs.FS, in which patterns are sought. That needs only Stat and ReadDir.
func (t *tree) Open(string) (fs.File, error) { return nil, errors.ErrUnsupported }

// Stat implements fs.StatFS.
func (t *tree) Stat(name string) (fs.FileInfo, error) {
	file, err := t.follow(name)
	return file.info, err
}

// ReadDir implements fs.ReadDirFS, but does not sort.
func (t *tree) ReadDir(name string) (_ []fs.DirEntry, err error) {
	defer func() { t.noteFault(err) }()
	folder, err := t.follow(name)
	if err != nil {
		return nil, err
	}
	if folder.Kind != api.ResultFile_FOLDER {
		return nil, syscall.ENOTDIR
	}
	opened, err := folder.open()
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	entries, err := opened.ReadDir(maxLookedAt + 1)
	t.tooWide = t.tooWide || len(entries) > maxLookedAt
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return entries, err
}

// withoutPath drops the node's own path from an error.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
