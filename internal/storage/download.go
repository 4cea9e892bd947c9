package storage

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxTreeDepth stops a folder that links to itself.
const maxTreeDepth = 32

// ListTree gives top and, if it is a folder, all that is under it, each folder before its content.
func (c *Client) ListTree(ctx context.Context, top Info) ([]Info, error) {
	return c.appendTree(ctx, nil, top, 0)
}

func (c *Client) appendTree(ctx context.Context, tree []Info, entry Info, depth int) ([]Info, error) {
	tree = append(tree, entry)
	if !entry.IsDir {
		return tree, context.Cause(ctx)
	}
	if depth == maxTreeDepth {
		return nil, fmt.Errorf("its folders nest deeper than the limit of %d", maxTreeDepth)
	}
	children, err := c.List(ctx, entry.Path)
	for _, child := range children {
		if name := child.Path.Base(); len(name) > 255 || strings.ContainsRune(name, 0) {
			return nil, fmt.Errorf("%s has a name that no local file can have", child.Path)
		}
		if tree, err = c.appendTree(ctx, tree, child, depth+1); err != nil {
			return nil, err
		}
	}
	return tree, err
}

// Download copies what ListTree gave to a new local path, and gives its files a mode. It fails with ErrChanged as OpenListed does.
func (c *Client) Download(ctx context.Context, tree []Info, target string, mode fs.FileMode) (err error) {
	for _, entry := range tree {
		path := filepath.Join(target, tree[0].Path.Rel(entry.Path))
		if entry.IsDir {
			err = os.Mkdir(path, 0o755)
		} else {
			err = c.downloadFile(ctx, entry, path, mode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) downloadFile(ctx context.Context, file Info, target string, mode fs.FileMode) error {
	source, err := c.OpenListed(ctx, file, 0, -1)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return cmp.Or(err, copied.Close(), context.Cause(ctx))
}
