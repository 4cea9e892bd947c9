// Package backup owns the format of a backup: a tar archive that holds, in this order, backup.json, the state as a snapshot,
// the store's open segments under open/, its shipped files under files/ and sealed segments under segments/,
// and SHA256SUMS for all of those.
//
// Both writing and reading stream. Read accepts only an archive that is whole and unaltered.
package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
)

const (
	// format 2 adds segments. A state of cluster version 1 has none, and is written in format 1, which its release reads.
	format       = 2
	manifestName = "backup.json"
	stateName    = "state"
	sumsName     = "SHA256SUMS"
	// entryOverhead is about what tar and the list of sums add to a file.
	entryOverhead = 900
)

// Manifest says where and when a backup was taken, and what it holds of the store.
type Manifest struct {
	Format    int       `json:"format"`
	ClusterID string    `json:"cluster_id"`
	Server    string    `json:"server"`
	Version   string    `json:"version"`
	Taken     time.Time `json:"taken"`
	Include   Include   `json:"include"`
	// Store is written before the files, so Held counts any that no server could then supply. Contents does not.
	Store Inventory `json:"store"`
}

func entryName(o store.Object) string {
	if o.Segment == nil {
		return "files/" + o.Digest
	}
	return "segments/" + o.Name()
}

func openEntryName(name replica.GrowingName) string { return "open/" + name.String() }

// OpenSegment is one that has been measured.
type OpenSegment struct {
	Name replica.GrowingName
	Size int64
	Copy func(io.Writer) error
}

// Source is what goes into a backup.
type Source struct {
	Manifest Manifest
	View     *fsm.View
	// OpenSegments has all of the view's, if the manifest includes segments.
	OpenSegments []OpenSegment
	// Open returns a file of the store. One for which it returns replica.ErrNotFound is left out, and Read reports that.
	Open func(store.Object) (io.ReadCloser, error)
	// Sized is told roughly how long the archive will be, before its first byte.
	Sized func(bytes int64)
}

// plan returns the manifest, and the whole files that it covers.
func (s Source) plan() (manifest Manifest, objects []store.Object) {
	copies := NewCopies()
	for o := range store.Objects(s.View) {
		if s.Manifest.Include.covers(o) {
			objects, copies.Whole[o.File] = append(objects, o), true
		}
	}
	for _, open := range s.OpenSegments {
		copies.Open[open.Name] = open.Size
	}
	manifest = s.Manifest
	manifest.Format, manifest.Store = format, copies.Inventory(s.View)
	if s.View.Version() == 1 {
		manifest.Format = 1
	}
	return manifest, objects
}

// Write writes a backup.
func Write(w io.Writer, source Source) error {
	manifest, objects := source.plan()
	encoded, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return err
	}
	// tar wants each size first, and encoding the state twice costs less than a copy of it.
	stateBytes, err := source.View.WriteTo(io.Discard)
	if err != nil {
		return err
	}
	held := manifest.Store.Held.Sum()
	source.Sized(stateBytes + held.Bytes + (4+held.Files)*entryOverhead)

	out := &writer{archive: tar.NewWriter(w), taken: manifest.Taken}
	if err := out.addWhole(manifestName, int64(len(encoded)), bytes.NewReader(encoded)); err != nil {
		return err
	}
	if err := out.addWhole(stateName, stateBytes, source.View); err != nil {
		return err
	}
	for _, open := range source.OpenSegments {
		if err := out.add(openEntryName(open.Name), open.Size, open.Copy); err != nil {
			return err
		}
	}
	for _, o := range objects {
		if err := out.addObject(o, source.Open); err != nil {
			return err
		}
	}
	if err := out.addWhole(sumsName, int64(out.sums.Len()), bytes.NewReader(out.sums.Bytes())); err != nil {
		return err
	}
	return out.archive.Close()
}

type writer struct {
	archive *tar.Writer
	taken   time.Time
	sums    bytes.Buffer
}

func (w *writer) add(name string, size int64, fill func(io.Writer) error) error {
	if err := w.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.taken}); err != nil {
		return err
	}
	hash := sha256.New()
	err := fill(io.MultiWriter(w.archive, hash))
	w.sums.WriteString(sumLine(hash.Sum(nil), name))
	return err
}

func (w *writer) addWhole(name string, size int64, content io.WriterTo) error {
	return w.add(name, size, func(to io.Writer) error {
		_, err := content.WriteTo(to)
		return err
	})
}

// addObject checks what it copies, since a place does not, and a reader would blame the backup.
func (w *writer) addObject(o store.Object, open func(store.Object) (io.ReadCloser, error)) error {
	content, err := open(o)
	if errors.Is(err, replica.ErrNotFound) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the store's file %s: %w", o.Name(), err)
	}
	defer content.Close()
	err = w.add(entryName(o), o.Size, func(to io.Writer) error {
		return replica.Check(o.File, io.TeeReader(io.LimitReader(content, o.Size), to))
	})
	if errors.Is(err, replica.ErrMismatch) {
		return fmt.Errorf("the store's file %s is damaged: %w; delete it from under --store, and it counts as lost", o.Name(), err)
	} else if err != nil {
		return fmt.Errorf("cannot copy the store's file %s: %w", o.Name(), err)
	}
	return nil
}

func sumLine(sum []byte, name string) string { return fmt.Sprintf("%x  %s\n", sum, name) }
