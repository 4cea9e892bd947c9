// Package backup owns the format of a backup: a tar archive that holds, in this order, backup.json,
// the state as a snapshot, each staged file under files/, and SHA256SUMS for all of those.
//
// Both writing and reading stream. Read accepts only an archive that is whole and unaltered.
package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/replica"
)

const (
	format       = 1
	manifestName = "backup.json"
	stateName    = "state"
	filesPrefix  = "files/"
	sumsName     = "SHA256SUMS"
	// entryOverhead is about what tar and the list of sums add to a file.
	entryOverhead = 900
)

// Manifest says where and when a backup was taken.
type Manifest struct {
	Format    int       `json:"format"`
	ClusterID string    `json:"cluster_id"`
	Server    string    `json:"server"`
	Version   string    `json:"version"`
	Taken     time.Time `json:"taken"`
}

// Staged names a file's bytes in the store.
func Staged(file *statepb.File) replica.File {
	return replica.File{Digest: file.Sha256, Generation: file.Generation, Size: file.SizeBytes}
}

// StoredFiles returns the staged files whose upload is complete.
func StoredFiles(view *fsm.View) (files []replica.File) {
	for file := range view.Files() {
		if slices.ContainsFunc(file.Holds, (*statepb.File_Hold).GetStored) {
			files = append(files, Staged(file))
		}
	}
	return files
}

// Source is what goes into a backup.
type Source struct {
	Manifest Manifest
	View     *fsm.View
	// Open returns a staged file. One for which it returns replica.ErrNotFound is left out, and Read reports that.
	Open func(replica.File) (io.ReadCloser, error)
	// Sized is told roughly how long the archive will be, before its first byte.
	Sized func(bytes int64)
}

// Write writes a backup.
func Write(w io.Writer, source Source) error {
	source.Manifest.Format = format
	manifest, err := json.MarshalIndent(source.Manifest, "", "  ")
	if err != nil {
		return err
	}
	// tar wants each size first, and encoding the state twice costs less than a copy of it.
	stateBytes, err := source.View.WriteTo(io.Discard)
	if err != nil {
		return err
	}
	files, total := StoredFiles(source.View), stateBytes+4*entryOverhead
	for _, file := range files {
		total += file.Size + entryOverhead
	}
	source.Sized(total)

	archive, sums := tar.NewWriter(w), new(bytes.Buffer)
	add := func(name string, size int64, content io.WriterTo) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: source.Manifest.Taken}); err != nil {
			return err
		}
		hash := sha256.New()
		_, err := content.WriteTo(io.MultiWriter(archive, hash))
		sums.WriteString(sumLine(hash.Sum(nil), name))
		return err
	}
	if err := add(manifestName, int64(len(manifest)), bytes.NewReader(manifest)); err != nil {
		return err
	}
	if err := add(stateName, stateBytes, source.View); err != nil {
		return err
	}
	for _, file := range files {
		content, err := source.Open(file)
		if errors.Is(err, replica.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(add(filesPrefix+file.Digest, file.Size, bufio.NewReader(content)), content.Close()); err != nil {
			return err
		}
	}
	if err := add(sumsName, int64(sums.Len()), bytes.NewReader(sums.Bytes())); err != nil {
		return err
	}
	return archive.Close()
}

func sumLine(sum []byte, name string) string { return fmt.Sprintf("%x  %s\n", sum, name) }
