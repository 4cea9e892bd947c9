// Package bundle turns what a user ships with a job (a file, a folder or a list of items) into the bytes
// that travel. The same input always gives the same bytes, so that a repeated submission has the same spec.
package bundle

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"example.com/jobtracker/internal/model/archivename"
)

const (
	// MaxBytes is the most that servers take of one file, packed folder or list.
	MaxBytes = 1 << 30
	// MaxFiles is the most that they take with one job.
	MaxFiles = 1000

	maxFolderEntries = 100_000
)

// ErrTooLarge is for what is past [MaxBytes].
var ErrTooLarge = errors.New("it is over the limit of 1 GiB; put it on storage that the nodes share")

// Content is the bytes to ship. The caller closes it.
type Content struct {
	Size       int64
	Executable bool
	// Format is an archive's, such as "tar.gz", if the bytes are to be unpacked into a folder.
	Format string
	// Items is the number of lines in a list of items.
	Items int64

	file *os.File
}

// Reader returns a new reader of all the bytes.
func (c *Content) Reader() io.Reader { return io.NewSectionReader(c.file, 0, c.Size) }

// Close releases the bytes.
func (c *Content) Close() error { return c.file.Close() }

// Open opens a file, or packs a folder. With unpack, a file must be named as an archive.
func Open(name string, unpack bool) (*Content, error) {
	content, err := open(name, unpack)
	return content, explain(name, err)
}

// CheckSize refuses a file or a folder that is too large for a cluster, without reading any file.
func CheckSize(name string) error {
	var size int64
	add := func(_, _ string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			size += info.Size()
		}
		if size > MaxBytes {
			return ErrTooLarge
		}
		return nil
	}
	info, err := os.Stat(name)
	if err == nil && info.IsDir() {
		err = (&walker{visit: add}).walk(name, "", []fs.FileInfo{info})
	} else if err == nil {
		err = add(name, "", info)
	}
	return explain(name, err)
}

func explain(name string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == name {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot ship %s: %w", name, err)
}

func open(name string, unpack bool) (*Content, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return spool(&Content{Format: "tar"}, func(w io.Writer) error {
			p := packer{tar.NewWriter(w)}
			if err := (&walker{visit: p.add}).walk(name, "", []fs.FileInfo{info}); err != nil {
				return err
			}
			return p.tar.Close()
		})
	case !info.Mode().IsRegular():
		return nil, errors.New("it is neither a plain file nor a folder")
	}
	content := &Content{Size: info.Size(), Executable: !unpack && info.Mode()&0o111 != 0}
	if unpack {
		content.Format = archivename.Format(name)
		if content.Format == "" {
			return nil, errors.New("an archive's name must end in " + archivename.Suffixes)
		}
	}
	if content.file, err = os.Open(name); err != nil {
		return nil, err
	}
	if content.Size > 0 {
		return content, nil
	}
	// A file of /proc has a size of 0, whatever it holds.
	source := content.file
	defer source.Close()
	return spool(content, func(w io.Writer) error {
		n, err := io.Copy(w, io.LimitReader(source, MaxBytes+1))
		if n > MaxBytes {
			return ErrTooLarge
		}
		return err
	})
}

// spool writes content to a file that has no name, so that no end of this process leaves it behind.
func spool(content *Content, write func(io.Writer) error) (_ *Content, err error) {
	if content.file, err = os.CreateTemp("", "jobtracker-ship-"); err != nil {
		return nil, err
	}
	buffer := bufio.NewWriter(content.file)
	if err = errors.Join(os.Remove(content.file.Name()), write(buffer), buffer.Flush()); err == nil {
		content.Size, err = content.file.Seek(0, io.SeekCurrent)
	}
	if err != nil {
		content.Close()
		return nil, err
	}
	return content, nil
}

// walker visits the files and folders in a folder. It follows links, whose targets a node would not have.
type walker struct {
	visit   func(source, name string, info fs.FileInfo) error
	entries int
}

func (w *walker) walk(folder, prefix string, ancestors []fs.FileInfo) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	w.entries += len(entries)
	if w.entries > maxFolderEntries {
		return fmt.Errorf("it holds over %d files; put it on storage that the nodes share", maxFolderEntries)
	}
	for _, entry := range entries {
		source, name := filepath.Join(folder, entry.Name()), path.Join(prefix, entry.Name())
		info, err := os.Stat(source)
		switch {
		case err != nil:
		case info.Mode().IsRegular():
			err = w.visit(source, name, info)
		case !info.IsDir():
			err = fmt.Errorf("%s is neither a plain file nor a folder", source)
		case slices.ContainsFunc(ancestors, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			err = fmt.Errorf("%s is a link to a folder that holds it", source)
		default:
			if err = w.visit(source, name, info); err == nil {
				err = w.walk(source, name, append(ancestors, info))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// packer writes a folder with no times or owners.
type packer struct{ tar *tar.Writer }

func (p packer) add(source, name string, info fs.FileInfo) error {
	if info.IsDir() {
		return p.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	header := &tar.Header{Name: name, Size: info.Size(), Mode: 0o644}
	if info.Mode()&0o111 != 0 {
		header.Mode = 0o755
	}
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(p.tar, file, info.Size()); err != nil {
		return fmt.Errorf("read %s: %w", source, err)
	}
	return nil
}
