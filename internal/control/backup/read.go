package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"log/slog"
	"strings"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/store/replica"
)

const maxManifestBytes = 64 << 10

// errDamaged is wrapped by the errors for an archive that is cut short or altered.
var errDamaged = errors.New("the backup is damaged")

// Contents is a backup that has been checked.
type Contents struct {
	Manifest Manifest
	// State is a machine that no server runs.
	State     *fsm.Machine
	Files     int
	FileBytes int64
	// LostFiles holds the digests of the files that the state names and no server had.
	LostFiles map[string]bool
}

type reader struct {
	archive *tar.Reader
	// sums hashes the list of sums that the entries so far call for.
	sums hash.Hash
}

// Read reads a backup to its end. It passes each staged file to keep, if that is not nil, before the whole has been checked.
func Read(r io.Reader, keep func(replica.File, io.Reader) error) (*Contents, error) {
	from := &watchedReader{Reader: r}
	contents, err := read(from, keep)
	if from.failure != nil {
		return nil, fmt.Errorf("cannot read the backup: %w", from.failure)
	}
	return contents, err
}

// watchedReader tells a failure to read from a fault in what was read.
type watchedReader struct {
	io.Reader
	failure error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failure = err
	}
	return n, err
}

func read(r io.Reader, keep func(replica.File, io.Reader) error) (*Contents, error) {
	in := reader{archive: tar.NewReader(r), sums: sha256.New()}
	contents := &Contents{State: fsm.New(slog.New(slog.DiscardHandler)), LostFiles: map[string]bool{}}
	if header, err := in.archive.Next(); err != nil || header.Name != manifestName {
		return nil, fmt.Errorf("this is not a jobtracker backup, which is a tar archive that begins with %s; if it was compressed, unpack it first", manifestName)
	}
	_, err := in.take(manifestName, func(r io.Reader) error {
		return json.NewDecoder(io.LimitReader(r, maxManifestBytes)).Decode(&contents.Manifest)
	})
	if err != nil {
		return nil, damaged(manifestName, err)
	}
	if contents.Manifest.Format > format {
		return nil, fmt.Errorf("the backup has format %d, and this jobtracker reads up to %d; use jobtracker %.64s or later", contents.Manifest.Format, format, contents.Manifest.Version)
	}
	if header, err := in.archive.Next(); err != nil || header.Name != stateName {
		return nil, damaged(stateName, errors.New("it is missing"))
	}
	if _, err := in.take(stateName, contents.State.Restore); errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	} else if err != nil {
		return nil, damaged(stateName, err)
	}
	if err := in.files(contents, keep); err != nil {
		return nil, err
	}
	stated := sha256.New()
	if _, err := io.Copy(stated, in.archive); err != nil || !bytes.Equal(stated.Sum(nil), in.sums.Sum(nil)) {
		return nil, damaged(sumsName, errors.New("it does not match the rest"))
	}
	if _, err := in.archive.Next(); !errors.Is(err, io.EOF) {
		return nil, damaged(sumsName, errors.New("the archive does not end after it"))
	}
	_, err = io.Copy(io.Discard, r)
	return contents, err
}

// files reads up to the header of the list of sums.
func (in reader) files(contents *Contents, keep func(replica.File, io.Reader) error) error {
	wanted := map[string]replica.File{}
	for _, file := range StoredFiles(contents.State.View()) {
		wanted[file.Digest], contents.LostFiles[file.Digest] = file, true
	}
	for {
		header, err := in.archive.Next()
		if err != nil {
			return damaged(sumsName, errors.New("it is missing, so the archive is cut short or altered"))
		}
		if header.Name == sumsName {
			return nil
		}
		digest := strings.TrimPrefix(header.Name, filesPrefix)
		file := wanted[digest]
		if !contents.LostFiles[digest] || header.Size != file.Size {
			return damaged(header.Name, errors.New("the state names no such file"))
		}
		var keepErr error
		sum, err := in.take(header.Name, func(r io.Reader) error {
			if keep != nil {
				keepErr = keep(file, r)
			}
			return nil
		})
		switch {
		case err != nil:
			return damaged(header.Name, err)
		case hex.EncodeToString(sum) != digest:
			return damaged(header.Name, errors.New("its checksum is wrong"))
		case keepErr != nil:
			return keepErr
		}
		delete(contents.LostFiles, digest)
		contents.Files, contents.FileBytes = contents.Files+1, contents.FileBytes+file.Size
	}
}

// take gives the present entry to use, and returns the sum of all of it.
func (in reader) take(name string, use func(io.Reader) error) ([]byte, error) {
	hash := sha256.New()
	if err := use(io.TeeReader(in.archive, hash)); err != nil {
		return nil, err
	}
	_, err := io.Copy(hash, in.archive)
	in.sums.Write([]byte(sumLine(hash.Sum(nil), name)))
	return hash.Sum(nil), err
}

func damaged(name string, cause error) error {
	return fmt.Errorf("%w at %.100q: %w; use another copy", errDamaged, name, cause)
}
