package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/internal/storage/hadoopconf"
)

// defaultBlockSize is what Hadoop assumes for a store that has no blocks.
const defaultBlockSize = 32 << 20

// Info describes a file or folder.
type Info struct {
	Path        Path
	Size        int64
	IsDir       bool
	BlockSize   int64
	ModTime     time.Time
	Mode        fs.FileMode // permission bits, with sticky, setgid and setuid
	Owner       string      // a name on HDFS, a number locally, empty on S3
	Group       string
	Replication int
	// Version changes with a file's content, and is the same on every machine. 0 means unknown.
	Version uint64
	// InEncryptionZone is set, on HDFS, for a zone's own folder and all under it.
	InEncryptionZone bool
}

// Writer is a file being written. It is not buffered on the local file system.
type Writer interface {
	// Close makes the data durable. A file whose Close failed does not count as written.
	io.WriteCloser
	// Discard gives the file up. After Close it does nothing, so it can be deferred.
	Discard()
}

// backend is what the local file system, HDFS and S3 each implement. Its errors need not name the path.
type backend interface {
	stat(ctx context.Context, p Path) (Info, error)
	list(ctx context.Context, dir Path) ([]Info, error)
	open(ctx context.Context, request readRequest) (io.ReadCloser, error)
	mkdirAll(ctx context.Context, dir Path) error
	remove(ctx context.Context, p Path) error
	removeAll(ctx context.Context, p Path) error
	rename(ctx context.Context, from, to Path) error
	close()
}

// store is one file system or bucket, with the things that a treeStore and an s3Store do in different ways.
type store interface {
	backend
	create(ctx context.Context, p Path) (Writer, error)
	unfinished(ctx context.Context, dir Path) ([]Unfinished, error)
	committer(dir Path, job string) committer
}

// Client reaches every store. The zero value is ready to use, and its fields must not change after the first call.
type Client struct {
	// Settings are Hadoop's, as -D gives them. They count for more than the site files and AWS's own settings.
	Settings map[string]string
	// Site replaces the site files, for a caller that has read them.
	Site *hadoopconf.Config
	// HadoopEnv replaces os.Getenv for Hadoop's variables. AWS's library reads the process's own environment.
	HadoopEnv func(string) string
	// RetryFor is how long one call retries a store that has stopped answering; zero means a minute.
	RetryFor time.Duration
	// Umask clears bits from the mode of each new file and folder, beyond those that are cleared anyway.
	Umask fs.FileMode
	// NoGrants gives no object on S3 an ACL for anyone but the bucket's owner, whatever the site files say.
	NoGrants bool

	forJob bool

	mu     sync.Mutex
	stores map[Path]store

	confOnce   sync.Once
	site, conf hadoopconf.Config
	confErr    error
}

// Close drops the client's connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.stores {
		s.close()
	}
	c.stores = nil
}

func (c *Client) store(p Path) (store, error) {
	if p.IsLocal() {
		return treeStore{localFS{client: c}}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	root := Path{Scheme: p.Scheme, Host: p.Host}
	if s, ok := c.stores[root]; ok {
		return s, nil
	}
	s, err := c.connect(root)
	if err != nil {
		return nil, err
	}
	if c.stores == nil {
		c.stores = map[Path]store{}
	}
	c.stores[root] = s
	return s, nil
}

func (c *Client) connect(root Path) (store, error) {
	switch {
	case root.isS3():
		return c.newS3(root.Host)
	case root.Scheme == SchemeHDFS:
		h, err := c.newHDFS(root.Host)
		return treeStore{h}, err
	}
	return nil, fmt.Errorf("the scheme %q is not supported", root.Scheme)
}

// call runs f on p's store and names the operation and path in its error.
func call[T any](c *Client, op string, p Path, f func(store) (T, error)) (result T, err error) {
	s, err := c.store(p)
	if err == nil {
		result, err = f(s)
	}
	return result, pathError(op, p, err)
}

func (c *Client) do(op string, p Path, f func(store) error) error {
	_, err := call(c, op, p, func(s store) (struct{}, error) { return struct{}{}, f(s) })
	return err
}

func pathError(op string, p Path, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := err.(*fs.PathError); ok && inner.Path == p.Name { //nolint:errorlint // only the outermost layer repeats the path
		err = inner.Err
	}
	return &fs.PathError{Op: op, Path: p.String(), Err: err}
}

// Stat describes p, following symbolic links.
func (c *Client) Stat(ctx context.Context, p Path) (Info, error) {
	return call(c, "stat", p, func(s store) (Info, error) { return s.stat(ctx, p) })
}

// List gives all that a folder holds, hidden names included, sorted by name.
func (c *Client) List(ctx context.Context, dir Path) ([]Info, error) {
	infos, err := call(c, "list", dir, func(s store) ([]Info, error) { return s.list(ctx, dir) })
	sortInfos(infos)
	return infos, err
}

func sortInfos(infos []Info) { slices.SortFunc(infos, compareInfos) }

// compareInfos puts a file before a folder of the same name, which S3 allows.
func compareInfos(a, b Info) int {
	switch {
	case a.Path.Name != b.Path.Name || a.IsDir == b.IsDir:
		return strings.Compare(a.Path.Name, b.Path.Name)
	case a.IsDir:
		return 1
	}
	return -1
}

// Create writes p, making the folders above it. The file appears, or replaces another, whole and at Close.
func (c *Client) Create(ctx context.Context, p Path) (Writer, error) {
	return call(c, "create", p, func(s store) (Writer, error) { return s.create(ctx, p) })
}

// WriteFrom creates p with all of r.
func (c *Client) WriteFrom(ctx context.Context, p Path, r io.Reader) error {
	w, err := c.Create(ctx, p)
	if err != nil {
		return err
	}
	return pathError("write", p, fill(w, r))
}

func fill(w Writer, r io.Reader) error {
	defer w.Discard()
	if _, err := io.Copy(w, r); err != nil {
		return err
	}
	return w.Close()
}

// MkdirAll makes a folder and those above it.
func (c *Client) MkdirAll(ctx context.Context, dir Path) error {
	return c.do("mkdir", dir, func(s store) error { return s.mkdirAll(ctx, dir) })
}

// Remove deletes a file or an empty folder.
func (c *Client) Remove(ctx context.Context, p Path) error {
	return c.do("remove", p, func(s store) error { return s.remove(ctx, p) })
}

// RemoveAll deletes p and all under it, if it exists. It refuses the root of a store.
func (c *Client) RemoveAll(ctx context.Context, p Path) error {
	return c.do("remove", p, func(s store) error {
		if p.Name == "/" {
			return errors.New("the root cannot be removed")
		}
		return s.removeAll(ctx, p)
	})
}

// Rename moves a file or folder within one store, replacing a file. On S3 it copies, then deletes.
func (c *Client) Rename(ctx context.Context, from, to Path) error {
	return c.do("rename", from, func(s store) error {
		if !from.SameStore(to) {
			return fmt.Errorf("%s is on another file system", to)
		}
		if from.Contains(to) {
			return errors.New("it cannot be moved into itself")
		}
		return s.rename(ctx, from, to)
	})
}

// ExplainUnseen adds, to an error that a node met on p, what the nodes need in order to see p.
// Errors of other kinds are returned as they are.
func ExplainUnseen(p Path, err error) error {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	need := "a local path must be on a file system that every node mounts at the same place (such as NFS), open to the job's account; otherwise use s3:// or hdfs://"
	switch {
	case p.isS3():
		need = "a task needs AWS credentials that may use this bucket, from the job, its account or its node"
	case p.Scheme == SchemeHDFS:
		need = "a task needs an HDFS account that may use this path, which -cmdenv HADOOP_USER_NAME=NAME chooses"
	}
	return fmt.Errorf("%w: this node cannot see it, and a cluster needs shared storage: %s", err, need)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
