package mapreduce

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"example.com/jobtracker/internal/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/unpack"
)

// maxShippedDepth stops a folder that links to itself.
const maxShippedDepth = 32

// fetchFiles copies files into dir under their aliases, and unpacks the archives.
func fetchFiles(ctx context.Context, store *storage.Client, files []conf.Fetched, dir string) error {
	for _, file := range files {
		if err := fetchFile(ctx, store, file, filepath.Join(dir, file.Alias)); err != nil {
			return fmt.Errorf("ship %s: %w", file.Path, err)
		}
	}
	return nil
}

func fetchFile(ctx context.Context, store *storage.Client, file conf.Fetched, target string) error {
	info, err := store.Stat(ctx, file.Path)
	switch {
	case err != nil:
		return err
	case !file.Archive:
		return download(ctx, store, info, target, 0)
	case file.Path.IsLocal():
		return unpack.Extract(ctx, file.Path.Name, target, unpack.Limits{})
	}
	holder, err := os.MkdirTemp(filepath.Dir(target), ".archive")
	if err != nil {
		return err
	}
	defer os.RemoveAll(holder)
	archive := filepath.Join(holder, file.Alias)
	if err := download(ctx, store, info, archive, 0); err != nil {
		return err
	}
	return unpack.Extract(ctx, archive, target, unpack.Limits{})
}

// download copies a file or folder. As in Hadoop, files become executable and read-only.
func download(ctx context.Context, store *storage.Client, info storage.Info, target string, depth int) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if info.IsDir {
		if depth == maxShippedDepth {
			return fmt.Errorf("its folders nest deeper than the limit of %d", maxShippedDepth)
		}
		children, err := store.List(ctx, info.Path)
		err = cmp.Or(err, os.Mkdir(target, 0o755))
		for i := 0; i < len(children) && err == nil; i++ {
			if name := children[i].Path.Base(); conf.ValidAlias(name) {
				err = download(ctx, store, children[i], filepath.Join(target, name), depth+1)
			}
		}
		return err
	}
	copied, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	if info.Size == 0 { // which is also what a pipe or a device shows
		return copied.Close()
	}
	source, err := store.Open(ctx, info.Path, 0, -1)
	if err == nil {
		defer source.Close()
		_, err = io.Copy(copied, source)
	}
	return cmp.Or(err, copied.Close())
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
