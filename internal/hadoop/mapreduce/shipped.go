package mapreduce

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/unpack"
)

// maxShippedDepth stops a folder that links to itself.
const maxShippedDepth = 32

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
		return download(ctx, store, tree, target)
	case file.Path.IsLocal():
		return unpack.Extract(ctx, file.Path.Name, target, unpack.Limits{})
	}
	holder, err := os.MkdirTemp(filepath.Dir(target), ".archive")
	if err != nil {
		return err
	}
	defer os.RemoveAll(holder)
	archive := filepath.Join(holder, file.Alias)
	if err := download(ctx, store, tree, archive); err != nil {
		return err
	}
	return unpack.Extract(ctx, archive, target, unpack.Limits{})
}

// shippedEntry is a file or folder, and its path under what is shipped.
type shippedEntry struct {
	storage.Info
	relative string
}

// listShipped lists a file, or a folder and then all that is under it.
func listShipped(ctx context.Context, store *storage.Client, path storage.Path) (tree []shippedEntry, err error) {
	var add func(entry shippedEntry, depth int) error
	add = func(entry shippedEntry, depth int) error {
		if tree = append(tree, entry); !entry.IsDir {
			return context.Cause(ctx)
		}
		if depth == maxShippedDepth {
			return fmt.Errorf("its folders nest deeper than the limit of %d", maxShippedDepth)
		}
		children, err := store.List(ctx, entry.Path)
		for i := 0; i < len(children) && err == nil; i++ {
			name := children[i].Path.Base()
			if !conf.ValidAlias(name) {
				return fmt.Errorf("%s has a name that no local file can have", children[i].Path)
			}
			err = add(shippedEntry{children[i], filepath.Join(entry.relative, name)}, depth+1)
		}
		return err
	}
	info, err := store.Stat(ctx, path)
	if err == nil {
		err = add(shippedEntry{Info: info}, 0)
	}
	return tree, err
}

func versionOf(tree []shippedEntry) []byte {
	hash := sha256.New()
	for _, entry := range tree {
		if !entry.IsDir {
			fmt.Fprintf(hash, "%q %d %d\n", entry.relative, entry.Size, entry.Version)
		}
	}
	return hash.Sum(nil)
}

func download(ctx context.Context, store *storage.Client, tree []shippedEntry, target string) (err error) {
	for i := 0; i < len(tree) && err == nil; i++ {
		if path := filepath.Join(target, tree[i].relative); tree[i].IsDir {
			err = os.Mkdir(path, 0o755)
		} else {
			err = downloadFile(ctx, store, tree[i].Info, path)
		}
	}
	return err
}

// downloadFile makes the copy executable and read-only, as Hadoop does.
func downloadFile(ctx context.Context, store *storage.Client, info storage.Info, target string) error {
	source, err := store.OpenListed(ctx, info, 0, -1)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return cmp.Or(err, copied.Close(), context.Cause(ctx))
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
