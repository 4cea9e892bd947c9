// Package external keeps the store's files away from the servers' disks: on S3, on HDFS or in a shared folder.
//
// A place is the URL of a folder. Each epoch of each cluster has one of its own below --store, named for its ID,
// so none writes over another's files. Only the servers' account may read them. All methods are safe for concurrent use.
package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/store/replica"
)

// retryFor is short, since readers wait meanwhile, and all else is tried again by its caller.
const retryFor = 3 * time.Second

// Places reaches any place, also those of an earlier --store.
type Places struct {
	client *storage.Client
	// root is nil without --store.
	root *storage.Path
	// writing is shared by the writes that are under way.
	writing sync.RWMutex
}

// Open takes --store, which may be empty, and does not touch it yet.
func Open(location string) (*Places, error) {
	p := &Places{client: &storage.Client{Umask: 0o077, NoGrants: true, RetryFor: retryFor}}
	if location == "" {
		return p, nil
	}
	root, err := p.client.Resolve(location, "")
	p.root = &root
	return p, err
}

// Close drops the connections.
func (p *Places) Close() { p.client.Close() }

// Root returns --store as a URL, or "" if there is none.
func (p *Places) Root() string {
	if p.root == nil {
		return ""
	}
	return p.root.String()
}

// Home returns the place for a cluster's new files, which is "" for the servers' disks.
func (p *Places) Home(clusterID string) string {
	if p.root == nil {
		return ""
	}
	return p.root.Join(clusterID).String()
}

// IsWanted reports whether files may stay in a place, or on the servers' disks if that is "".
func (p *Places) IsWanted(place string) bool {
	if place == "" || p.root == nil {
		return place == "" && p.root == nil
	}
	folder, err := storage.Parse(place)
	return err == nil && p.root.Join(folder.Base()) == folder
}

func pathOf(place, name string) (storage.Path, error) {
	folder, err := storage.Parse(place)
	return folder.Join(name), err
}

// Put writes a file whole, or not at all.
func (p *Places) Put(ctx context.Context, place string, f replica.File, content io.Reader) error {
	path, err := pathOf(place, f.Name())
	if err != nil {
		return err
	}
	p.writing.RLock()
	defer p.writing.RUnlock()
	file, err := p.client.Create(ctx, path)
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := replica.Check(f, io.TeeReader(content, file)); err != nil {
		return err
	}
	return file.Close()
}

// Read reads a part of a file, or all from the offset on if the length is negative. Nothing is checked.
func (p *Places) Read(ctx context.Context, place string, f replica.File, offset, length int64) (io.ReadCloser, error) {
	path, err := pathOf(place, f.Name())
	if err != nil {
		return nil, err
	}
	content, err := p.client.Open(ctx, path, offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", replica.ErrNotFound, path)
	}
	return content, err
}

// Check returns an error unless this server can see a file in its place.
func (p *Places) Check(ctx context.Context, place string, f replica.File) error {
	path, err := pathOf(place, f.Name())
	if err != nil {
		return err
	}
	info, err := p.client.Stat(ctx, path)
	if err == nil && info.Size != f.Size {
		return fmt.Errorf("%s has %d bytes, and should have %d", path, info.Size, f.Size)
	}
	return err
}

// List returns all that lies in a place.
func (p *Places) List(ctx context.Context, place string) ([]storage.Info, error) {
	folder, err := storage.Parse(place)
	if err != nil {
		return nil, err
	}
	found, err := p.client.List(ctx, folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return found, err
}

// Remove deletes a file, if it is there.
func (p *Places) Remove(ctx context.Context, place, name string) error {
	path, err := pathOf(place, name)
	if err != nil {
		return err
	}
	if err := p.client.Remove(ctx, path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// EarlierHomes returns the places of a cluster's earlier epochs.
func (p *Places) EarlierHomes(ctx context.Context, clusterID string) (places []string, err error) {
	found, err := p.List(ctx, p.Root())
	for _, info := range found {
		if info.IsDir && datadir.Succeeds(clusterID, info.Path.Base()) {
			places = append(places, info.Path.String())
		}
	}
	return places, err
}
