// Package unpack turns zip and tar archives, plain or compressed, into folders. Whatever an archive
// holds, nothing is written outside the folder, and no more than the limits allow.
package unpack

import (
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"example.com/jobtracker/internal/model/archivename"
	"example.com/jobtracker/internal/storage/codec"
)

// Limits bound one archive. A zero field takes its default, which a large Python environment fits.
type Limits struct {
	Bytes   int64 // unpacked, in all; 32 GiB
	Entries int   // files, links and folders; 1,000,000
}

var (
	// ErrLimit means that an archive is larger than its Limits.
	ErrLimit = errors.New("the archive is too large")

	errNoArchive = errors.New("it is not a whole zip or tar archive, plain or compressed with gzip, bzip2, xz, zstd or lz4")
)

// IsArchive reports whether Hadoop would unpack a file of this name.
func IsArchive(name string) bool { return archivename.InHadoop(archivename.Format(name)) }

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
	in := bufio.NewReaderSize(f, codec.MaxPeekBytes)
	if head, _ := in.Peek(blockBytes); codec.IsTar(head) {
		return extractTars(in, out, false)
	}
	packing, err := codec.Detect("", in.Peek)
	if err != nil && !errors.As(err, new(codec.UnreadableError)) {
		return err
	}
	if packing != nil {
		unpacked, err := packing.NewReader(in)
		if err != nil {
			return err
		}
		defer unpacked.Close()
		return extractTars(bufio.NewReaderSize(unpacked, 64<<10), out, true)
	}
	// A zip is known by its end: an executable jar starts with a script.
	switch z, err := openZip(f, out.limits); {
	case err == nil, errors.Is(err, zip.ErrInsecurePath):
		return extractZip(z, out)
	case errors.As(err, new(syscall.Errno)), errors.Is(err, ErrLimit):
		return err
	}
	return extractTars(in, out, false) // one with no entries is all zeros
}
