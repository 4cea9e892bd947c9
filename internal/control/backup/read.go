package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"log/slog"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
)

const maxManifestBytes = 64 << 10

// errDamaged is wrapped by the errors for an archive that is cut short or altered.
var errDamaged = errors.New("the backup is damaged")

// Contents is a backup that has been checked.
type Contents struct {
	Manifest Manifest
	// State is a machine that no server runs.
	State  *fsm.Machine
	Copies Copies
	// Store is what the backup really holds.
	Store Inventory
	// LostFiles has the digests of the files that it was to hold, and that no server could supply.
	LostFiles []string
}

// Keeper takes the store's files from a backup.
type Keeper interface {
	Put(replica.File, io.Reader) error
	PutOpen(replica.GrowingName, io.Reader) error
}

type reader struct {
	archive *tar.Reader
	// sums hashes the list of sums that the entries so far call for.
	sums hash.Hash
}

// Read reads a backup to its end. It passes each of the store's files to keep, if that is not nil, before the whole has been checked.
func Read(r io.Reader, keep Keeper) (*Contents, error) {
	if keep == nil {
		keep = keepNothing{}
	}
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

func read(r io.Reader, keep Keeper) (*Contents, error) {
	in := reader{archive: tar.NewReader(r), sums: sha256.New()}
	contents := &Contents{State: fsm.New(slog.New(slog.DiscardHandler)), Copies: NewCopies()}
	if header, err := in.archive.Next(); err != nil || header.Name != manifestName {
		return nil, fmt.Errorf("this is not a jobtracker backup, which is a tar archive that begins with %s; if it was compressed, unpack it first", manifestName)
	}
	_, err := in.take(manifestName, func(r io.Reader) error {
		return json.NewDecoder(io.LimitReader(r, maxManifestBytes)).Decode(&contents.Manifest)
	})
	if err != nil {
		return nil, damaged(manifestName, err)
	}
	// The first release held every shipped file, and did not say so.
	contents.Manifest.Include = cmp.Or(contents.Manifest.Include, Files)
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
func (in reader) files(contents *Contents, keep Keeper) error {
	view := contents.State.View()
	// Each is taken off as it comes.
	objects, open := map[string]store.Object{}, map[string]replica.GrowingName{}
	for o := range store.Objects(view) {
		if contents.Manifest.Include.covers(o) {
			objects[entryName(o)] = o
		}
	}
	for _, segment := range OpenSegments(view) {
		open[openEntryName(store.GrowingName(segment))] = store.GrowingName(segment)
	}
	for {
		header, err := in.archive.Next()
		if err != nil {
			return damaged(sumsName, errors.New("it is missing, so the archive is cut short or altered"))
		}
		if header.Name == sumsName {
			break
		}
		o, isWhole := objects[header.Name]
		name, isOpen := open[header.Name]
		switch {
		case isWhole && header.Size == o.Size:
			err = in.keepEntry(header.Name, o.Digest, func(r io.Reader) error { return keep.Put(o.File, r) })
			contents.Copies.Whole[o.File] = true
		case isOpen:
			err = in.keepEntry(header.Name, "", func(r io.Reader) error { return keep.PutOpen(name, r) })
			contents.Copies.Open[name] = header.Size
		default:
			err = damaged(header.Name, errors.New("the state names no such file"))
		}
		if err != nil {
			return err
		}
		delete(objects, header.Name)
		delete(open, header.Name)
	}
	for _, o := range objects {
		contents.LostFiles = append(contents.LostFiles, o.Digest)
	}
	slices.Sort(contents.LostFiles)
	contents.Store = contents.Copies.Inventory(view)
	return nil
}

// keepEntry blames damage before it blames put, which damage makes fail too. An open segment has no digest.
func (in reader) keepEntry(name, digest string, put func(io.Reader) error) error {
	var putErr error
	sum, err := in.take(name, func(r io.Reader) error {
		putErr = put(r)
		return nil
	})
	switch {
	case err != nil:
		return damaged(name, err)
	case digest != "" && hex.EncodeToString(sum) != digest:
		return damaged(name, errors.New("its checksum is wrong"))
	}
	return putErr
}

// keepNothing is for a backup that is only checked.
type keepNothing struct{}

func (keepNothing) Put(replica.File, io.Reader) error            { return nil }
func (keepNothing) PutOpen(replica.GrowingName, io.Reader) error { return nil }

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
