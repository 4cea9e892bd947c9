// Package unpack turns zip, jar, tar, tar.gz and tgz archives into folders. Whatever an archive
// holds, nothing is written outside the folder, and no more than the limits allow.
package unpack

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// Limits bound one archive. A zero field takes its default, which a large Python environment fits.
type Limits struct {
	Bytes   int64 // unpacked, in all; 32 GiB
	Entries int   // files, links and folders; 1,000,000
}

// ErrLimit means that an archive is larger than its Limits.
var ErrLimit = errors.New("the archive is too large")

const maxLinkBytes = 4096

func hasSuffix(name string, suffixes ...string) bool {
	for _, suffix := range suffixes {
		if strings.HasSuffix(strings.ToLower(name), suffix) {
			return true
		}
	}
	return false
}

// IsArchive reports whether Hadoop would unpack a file of this name.
func IsArchive(name string) bool { return hasSuffix(name, ".zip", ".jar", ".tar", ".tar.gz", ".tgz") }

// Extract unpacks the file archive into dir, which it makes and which must not exist. The format is
// told from the content, so the file may have any name. On failure dir is removed.
func Extract(ctx context.Context, archive, dir string, limits Limits) error {
	return ExtractSome(ctx, archive, dir, limits, func(string) bool { return true })
}

// ExtractSome is Extract for only the entries whose names are wanted.
func ExtractSome(ctx context.Context, archive, dir string, limits Limits, wanted func(name string) bool) (err error) {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := os.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("unpack %s: %w", filepath.Base(archive), err), os.RemoveAll(dir))
		}
	}()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	limits = Limits{Bytes: cmp.Or(limits.Bytes, 32<<30), Entries: cmp.Or(limits.Entries, 1_000_000)}
	return extract(f, &folder{ctx: ctx, root: root, limits: limits, wanted: wanted, made: map[string]bool{".": true}})
}

func extract(f *os.File, out *folder) error {
	in := bufio.NewReaderSize(f, 64<<10)
	head, _ := in.Peek(262)
	if strings.HasPrefix(string(head), "\x1f\x8b") {
		z, err := gzip.NewReader(in)
		if err != nil {
			return err
		}
		if err := extractTar(z, out); err != nil {
			return err
		}
		// The checksum follows the tar's padding.
		return out.copy(io.Discard, z, 1<<20)
	}
	if !strings.HasSuffix(string(head), "ustar") {
		// A zip is known by its end: an executable jar starts with a script.
		info, err := f.Stat()
		if err != nil {
			return err
		}
		z, err := zip.NewReader(f, info.Size())
		if err == nil || errors.Is(err, zip.ErrInsecurePath) {
			return extractZip(z, out)
		}
	}
	err := extractTar(in, out)
	if out.entries == 0 && (len(head) == 0 || errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)) {
		return errors.New("it is not a whole zip, jar, tar, tar.gz or tgz archive")
	}
	return err
}

func extractTar(r io.Reader, out *folder) error {
	for t := tar.NewReader(r); ; {
		h, err := t.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		e := entry{name: h.Name, mode: h.FileInfo().Mode(), modTime: h.ModTime, content: t}
		switch h.Typeflag {
		case tar.TypeXGlobalHeader:
			if err := out.count(); err != nil {
				return err
			}
			continue
		case tar.TypeLink:
			e.hardLink, e.target = true, h.Linkname
		case tar.TypeSymlink:
			e.target = h.Linkname
		}
		if err := out.add(e); err != nil {
			return err
		}
	}
}

func extractZip(z *zip.Reader, out *folder) error {
	for _, f := range z.File {
		if err := extractZipEntry(f, out); err != nil {
			return err
		}
	}
	return nil
}

func extractZipEntry(f *zip.File, out *folder) error {
	if f.Flags&1 != 0 {
		return fmt.Errorf("%q is encrypted", f.Name)
	}
	r, err := f.Open()
	if err != nil {
		return fmt.Errorf("%q: %w", f.Name, err)
	}
	defer r.Close()
	e := entry{name: f.Name, mode: f.Mode(), modTime: f.Modified, content: r}
	if madeOnWindows := f.CreatorVersion>>8 == 0; madeOnWindows {
		if e.name = strings.ReplaceAll(e.name, `\`, "/"); strings.HasSuffix(e.name, "/") {
			e.mode |= fs.ModeDir
		}
	}
	if e.mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(r, maxLinkBytes+1))
		if err != nil {
			return fmt.Errorf("%q: %w", f.Name, err)
		}
		e.target = string(target)
	}
	return out.add(e)
}
