package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"example.com/jobtracker/api"
)

// errConflict means that something else lies at a file's path, or where a folder above it belongs.
var errConflict = errors.New("something else is there")

// ownerRights let a fetch write in a folder whose own mode would not.
const ownerRights = 0o700

// taskFolders makes the folders of one task. Those that it returns from are real folders, and no links.
type taskFolders struct {
	root      *os.Root
	overwrite bool
	modes     map[string]fs.FileMode
	// ready has the outcome for each folder that has been asked for, and made says which of them are new.
	ready map[string]error
	made  map[string]bool
	// toClose has the folders that get their own modes only when their files are in them, parents first.
	toClose []string
}

func newTaskFolders(root *os.Root, task *listedTask, overwrite bool) *taskFolders {
	return &taskFolders{root: root, overwrite: overwrite, modes: task.modes, ready: map[string]error{".": nil}, made: map[string]bool{}}
}

// ensure makes a folder, and those above it.
func (f *taskFolders) ensure(name string) error {
	err, known := f.ready[name]
	if known {
		return err
	}
	err = f.ensure(path.Dir(name))
	if err == nil {
		err = f.prepare(name)
	}
	f.ready[name] = err
	return err
}

func (f *taskFolders) prepare(name string) error {
	mode, listed := f.modes[name]
	if !listed {
		mode = 0o777 // which the umask narrows
	}
	info, err := f.root.Lstat(name)
	switch {
	case err == nil && info.IsDir():
		// A folder that was here keeps its mode, unless that is one which a fetch has given it.
		listed = listed && (f.overwrite || info.Mode().Perm()|ownerRights == mode|ownerRights)
	case err == nil && !f.overwrite:
		return errConflict
	case err == nil:
		if err := f.root.Remove(name); err != nil {
			return err
		}
		fallthrough
	default:
		if err := f.root.Mkdir(name, mode|ownerRights); err != nil {
			return err
		}
		f.made[name] = true
	}
	if !listed {
		return nil
	}
	if mode&ownerRights != ownerRights {
		f.toClose = append(f.toClose, name)
	}
	return f.setMode(name, mode|ownerRights)
}

// setMode keeps the set-group-ID bit that a folder has from its parent.
func (f *taskFolders) setMode(name string, mode fs.FileMode) error {
	info, err := f.root.Lstat(name)
	if err != nil || info.Mode().Perm() == mode {
		return err
	}
	return f.root.Chmod(name, mode|info.Mode()&fs.ModeSetgid)
}

// close gives the folders their own modes.
func (f *taskFolders) close(failed func(name string, err error)) {
	for _, name := range slices.Backward(f.toClose) {
		if err := f.setMode(name, f.modes[name]); err != nil {
			failed(name, err)
		}
	}
}

// presence is what lies at the path of a file or a link.
type presence int

const (
	absent presence = iota
	identical
	different
)

// compare looks at what lies at a path whose folders are ready. It tells progress of the bytes that it reads.
func (f *taskFolders) compare(name string, file *api.ResultFile, progress io.Writer) (presence, error) {
	info, err := f.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return absent, nil
	case err != nil:
		return absent, err
	case file.Kind == api.ResultFile_LINK:
		if target, err := f.root.Readlink(name); err == nil && target == file.LinkTarget {
			return identical, nil
		}
		return different, nil
	case !info.Mode().IsRegular() || info.Size() != file.SizeBytes || f.overwrite && info.Mode() != modeOf(file):
		return different, nil
	}
	existing, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrPermission) {
		return different, nil
	} else if err != nil {
		return absent, err
	}
	defer existing.Close()
	digest := sha256.New()
	if _, err := io.Copy(io.MultiWriter(digest, progress), io.LimitReader(existing, file.SizeBytes+1)); err != nil {
		return absent, err
	}
	if hex.EncodeToString(digest.Sum(nil)) != file.Sha256 {
		return different, nil
	}
	return identical, nil
}

// publish gives a finished file or link its name. Only with replace does it take the place of another.
func publish(root *os.Root, partial, name string, replace bool) error {
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !replace:
		return errConflict // It has come since the comparison, or the file system takes two names for one.
	case info.IsDir():
		if err := root.Remove(name); err != nil {
			return fmt.Errorf("a folder is in its place: %w", withoutPath(err))
		}
	}
	return root.Rename(partial, name)
}

// withoutPath leaves the cause of an error, for a message that names the file itself.
func withoutPath(err error) error {
	switch err.(type) { //nolint:errorlint // One that is wrapped has words of its own.
	case *fs.PathError, *os.LinkError:
		return errors.Unwrap(err)
	}
	return err
}
