package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"example.com/jobtracker/internal/base/units"
)

// entry is one member of an archive of any format.
type entry struct {
	name     string
	mode     fs.FileMode
	modTime  time.Time
	content  io.Reader
	target   string // of a link
	hardLink bool
}

// folder writes entries through an os.Root, which follows no link out of itself. A symbolic link
// may still point outside, as a virtual environment's python does; nothing is written through it.
type folder struct {
	ctx     context.Context
	root    *os.Root
	limits  Limits
	wanted  func(name string) bool
	bytes   int64
	entries int
	made    map[string]bool // folders
}

const maxLinkBytes = 4096

var errOutside = errors.New("it leads outside the archive's folder")

func (f *folder) count() error {
	f.entries++
	if f.entries > f.limits.Entries {
		return fmt.Errorf("%w: it has more than the limit of %d entries", ErrLimit, f.limits.Entries)
	}
	return f.ctx.Err()
}

func (f *folder) add(e entry) error {
	if err := f.place(e); err != nil {
		return fmt.Errorf("%q: %w", e.name, err)
	}
	return nil
}

func (f *folder) place(e entry) error {
	if !f.wanted(e.name) {
		return f.count()
	}
	name := path.Clean(e.name)
	if e.mode.IsDir() && (name == "/" || f.made[name]) {
		return f.count()
	}
	if !filepath.IsLocal(name) {
		return errOutside
	}
	if e.mode.IsDir() {
		return f.mkdirs(name)
	}
	if err := errors.Join(f.count(), f.mkdirs(path.Dir(name))); err != nil {
		return err
	}
	if f.made[name] {
		return errors.New("it is both a folder and a file")
	}
	if e.hardLink && path.Clean(e.target) == name {
		return nil // tar was given one file twice
	}
	// A later entry replaces an earlier one, and never writes through it.
	if err := f.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch {
	case e.hardLink:
		if !filepath.IsLocal(e.target) {
			return errOutside
		}
		if info, err := f.root.Lstat(e.target); err == nil && info.IsDir() {
			return errors.New("it is a hard link to a folder")
		}
		return f.root.Link(e.target, name)
	case e.mode&fs.ModeSymlink != 0:
		if len(e.target) > maxLinkBytes {
			return fmt.Errorf("its target is longer than %d bytes", maxLinkBytes)
		}
		return f.root.Symlink(e.target, name)
	case !e.mode.IsRegular():
		return errors.New("devices, pipes and sockets cannot be unpacked")
	}
	return f.writeFile(name, e)
}

// mkdirs counts each folder that it makes, named in the archive or not.
func (f *folder) mkdirs(name string) error {
	if f.made[name] {
		return nil
	}
	if len(name) > maxLinkBytes {
		return fmt.Errorf("its name is longer than %d bytes", maxLinkBytes)
	}
	if err := f.mkdirs(path.Dir(name)); err != nil {
		return err
	}
	if err := f.count(); err != nil {
		return err
	}
	f.made[name] = true
	return f.root.MkdirAll(name, 0o755)
}

func (f *folder) writeFile(name string, e entry) error {
	// The owner can always read and replace it. Others get no more than the archive gives, and never write.
	perm := e.mode&0o055 | 0o600
	if e.mode&0o111 != 0 {
		perm |= 0o100
	}
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	if err := errors.Join(f.copy(file, e.content), file.Close()); err != nil {
		return err
	}
	// Python and make compare times, so they are kept.
	return f.root.Chtimes(name, time.Time{}, e.modTime)
}

func (f *folder) errTooLarge() error {
	return fmt.Errorf("%w: it unpacks to more than the limit of %s", ErrLimit, units.Bytes(f.limits.Bytes))
}

// copy counts the bytes that really come, whatever the archive declares.
func (f *folder) copy(w io.Writer, r io.Reader) error {
	for {
		n, err := io.CopyN(w, r, min(8<<20, f.limits.Bytes-f.bytes+1))
		f.bytes += n
		if f.bytes > f.limits.Bytes {
			return f.errTooLarge()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err = errors.Join(err, f.ctx.Err()); err != nil {
			return err
		}
	}
}
