package mapreduce

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/unpack"
)

// shippedVersions sums up each file that tasks fetch, so that all can insist on the same.
func (a *attempt) shippedVersions(ctx context.Context) (versions []byte, err error) {
	for _, file := range a.config.Fetched {
		tree, err := listShipped(ctx, a.store, file.Path)
		if err != nil {
			return nil, a.unseen(file.Path, fmt.Errorf("ship %s: %w", file.Path, err))
		}
		versions = append(versions, versionOf(tree)...)
	}
	return versions, nil
}

// fetchShipped gives a task on a node the files that its job names by URL, as setup saw them.
func (a *attempt) fetchShipped(ctx context.Context) error {
	if len(a.config.Fetched) == 0 {
		return nil
	}
	setup, err := a.setupWinner(ctx)
	if err != nil {
		return err
	}
	versions, err := a.readScratch(ctx, setup, shippedFile, 0, -1)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a node of cluster version 1 leaves none
		return err
	}
	return fetchFiles(ctx, a.store, a.config.Fetched, bytes.NewBuffer(versions), a.WorkDir)
}

// fetchFiles copies files into dir under their aliases, and unpacks the archives. Versions may be empty.
func fetchFiles(ctx context.Context, store *storage.Client, files []conf.Fetched, versions *bytes.Buffer, dir string) error {
	for _, file := range files {
		if err := fetchFile(ctx, store, file, versions.Next(sha256.Size), filepath.Join(dir, file.Alias)); err != nil {
			return fmt.Errorf("ship %s: %w", file.Path, err)
		}
	}
	return nil
}

func fetchFile(ctx context.Context, store *storage.Client, file conf.Fetched, version []byte, target string) error {
	tree, err := listShipped(ctx, store, file.Path)
	switch {
	case err != nil:
		return err
	case len(version) > 0 && !bytes.Equal(version, versionOf(tree)):
		return storage.ErrChanged
	case !file.Archive:
		return store.Download(ctx, tree, target, 0o555) // executable and read-only, as in Hadoop
	case file.Path.IsLocal():
		return unpack.Extract(ctx, file.Path.Name, target, unpack.Limits{})
	}
	holder, err := os.MkdirTemp(filepath.Dir(target), ".archive")
	if err != nil {
		return err
	}
	defer os.RemoveAll(holder)
	archive := filepath.Join(holder, file.Alias)
	if err := store.Download(ctx, tree, archive, 0o555); err != nil {
		return err
	}
	return unpack.Extract(ctx, archive, target, unpack.Limits{})
}

func listShipped(ctx context.Context, store *storage.Client, path storage.Path) ([]storage.Info, error) {
	info, err := store.Stat(ctx, path)
	if err != nil {
		return nil, err
	}
	return store.ListTree(ctx, info)
}

func versionOf(tree []storage.Info) []byte {
	hash := sha256.New()
	for _, entry := range tree {
		if !entry.IsDir {
			fmt.Fprintf(hash, "%q %d %d\n", tree[0].Path.Rel(entry.Path), entry.Size, entry.Version)
		}
	}
	return hash.Sum(nil)
}

// linkFiles gives a local task the files that were fetched once for its job.
func linkFiles(entries []os.DirEntry, from, to string) error {
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		if entry.IsDir() || os.Link(source, target) != nil {
			if err := os.Symlink(source, target); err != nil {
				return err
			}
		}
	}
	return nil
}
