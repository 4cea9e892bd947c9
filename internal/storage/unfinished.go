package storage

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"
)

// Unfinished is a Create that has been neither closed nor discarded: a hidden file, or on S3 a multipart upload.
type Unfinished struct {
	// Time is when it was begun or last written to, by the store's clock.
	Time time.Time
	// Discard removes it. If its writer still runs, that one's Close fails.
	Discard func(context.Context) error
}

// ListUnfinished gives the unfinished writes in a folder, whoever began them.
func (c *Client) ListUnfinished(ctx context.Context, dir Path) ([]Unfinished, error) {
	found, err := call(c, "list the unfinished writes in", dir, func(s store) ([]Unfinished, error) { return s.unfinished(ctx, dir) })
	return found, ignoreMissing(err)
}

func (t treeStore) unfinished(ctx context.Context, dir Path) (found []Unfinished, _ error) {
	entries, err := t.list(ctx, dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Path.Base(), draftPrefix) {
			discard := func(ctx context.Context) error {
				return pathError("remove", entry.Path, ignoreMissing(t.remove(ctx, entry.Path)))
			}
			found = append(found, Unfinished{entry.ModTime, discard})
		}
	}
	return found, err
}

func (s *s3Store) unfinished(ctx context.Context, dir Path) (found []Unfinished, _ error) {
	uploads, err := s.listUploads(ctx, dir, prefixOf(dir))
	if err == nil && len(uploads) == 0 {
		// MinIO matches a prefix only as a whole key. Elsewhere the whole bucket may be out of bounds.
		uploads, err = s.listUploads(ctx, dir, "")
		if errors.Is(err, fs.ErrPermission) {
			return nil, nil
		}
	}
	for _, u := range uploads {
		discard := func(ctx context.Context) error { return pathError("abort an upload in", dir, u.abort(ctx)) }
		found = append(found, Unfinished{u.begun, discard})
	}
	return found, err
}
