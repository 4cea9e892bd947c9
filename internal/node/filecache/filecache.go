// Package filecache keeps jobs' files on a node by their SHA-256, in bounded space.
//
// A file is checked against its digest when it arrives, at its first use after a restart, and whenever its size
// or time has changed. Files in use are never evicted, so they alone can take the cache past its limit.
// Room is taken from the user whose files take most.
// All methods are safe for concurrent use.
package filecache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"example.com/jobtracker/internal/base/share"
)

// minCharge is what the smallest file counts as, which bounds the number of files too.
const minCharge = 64 << 10

// partSuffix is on a file that is on its way. Its entry's turn keeps it to one writer.
const partSuffix = ".part"

// ErrCorrupt means that the bytes fetched do not have the digest asked for.
var ErrCorrupt = errors.New("its bytes do not match its SHA-256")

// Fetch gets a file by passing its bytes to save. After an error from save, it may call it again with another source.
type Fetch func(ctx context.Context, digest string, save func(io.Reader) error) error

// Cache is a folder of files.
type Cache struct {
	dir   string
	limit int64
	fetch Fetch

	mu      sync.Mutex
	entries map[string]*entry
	total   int64
	uses    uint64
}

type entry struct {
	// Guarded by Cache.mu.
	readers int
	lastUse uint64
	// owner is the first user to ask for it since the cache was opened.
	owner  string
	charge int64

	// turn is held to read or change the rest, so that one of many readers fetches.
	turn     chan struct{}
	verified fs.FileInfo
	lines    *lineIndex
}

func newEntry() *entry { return &entry{turn: make(chan struct{}, 1)} }

// Open takes over dir, with what an earlier run left there.
func Open(dir string, limit int64, fetch Fetch) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	c := &Cache{dir: dir, limit: limit, fetch: fetch, entries: map[string]*entry{}}
	for _, file := range found {
		if info, err := file.Info(); err == nil && isDigest(file.Name()) {
			c.entries[file.Name()] = newEntry()
			c.account(c.entries[file.Name()], info.Size())
		} else {
			os.RemoveAll(filepath.Join(dir, file.Name()))
		}
	}
	c.Shrink(limit)
	return c, nil
}

func isDigest(name string) bool {
	return len(name) == 2*sha256.Size && strings.Trim(name, "0123456789abcdef") == ""
}

// Places gives the paths at which a file may take room, whole or on its way.
func (c *Cache) Places(digest string) []string {
	if !isDigest(digest) {
		return nil
	}
	return []string{filepath.Join(c.dir, digest), filepath.Join(c.dir, digest+partSuffix)}
}

// File is a cached file that is in use. Its user must not write to it.
type File struct {
	Path  string
	cache *Cache
	entry *entry
}

// Get returns a file for a user, after fetching it if need be. Release it when done.
func (c *Cache) Get(ctx context.Context, user, digest string) (*File, error) {
	return c.GetFrom(ctx, user, digest, c.fetch)
}

// GetFrom is Get for a file that is not a staged one.
func (c *Cache) GetFrom(ctx context.Context, user, digest string, fetch Fetch) (*File, error) {
	if !isDigest(digest) {
		return nil, fmt.Errorf("%.80q is not a SHA-256", digest)
	}
	c.mu.Lock()
	if c.entries[digest] == nil {
		c.entries[digest] = newEntry()
	}
	file := &File{Path: filepath.Join(c.dir, digest), cache: c, entry: c.entries[digest]}
	c.uses++
	file.entry.readers, file.entry.lastUse, file.entry.owner = file.entry.readers+1, c.uses, cmp.Or(file.entry.owner, user)
	c.mu.Unlock()
	if err := file.inTurn(ctx, func() error { return c.ensure(ctx, digest, file, fetch) }); err != nil {
		file.Release()
		return nil, err
	}
	return file, nil
}

func (f *File) inTurn(ctx context.Context, do func() error) error {
	select {
	case f.entry.turn <- struct{}{}:
		defer func() { <-f.entry.turn }()
		return do()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Release lets the file be evicted.
func (f *File) Release() {
	f.cache.mu.Lock()
	f.entry.readers--
	if f.entry.readers == 0 && f.entry.charge == 0 {
		delete(f.cache.entries, filepath.Base(f.Path))
	}
	f.cache.mu.Unlock()
	f.cache.Shrink(f.cache.limit)
}

func (c *Cache) ensure(ctx context.Context, digest string, file *File, fetch Fetch) error {
	e := file.entry
	info, err := os.Stat(file.Path)
	if err == nil && e.verified != nil && info.Size() == e.verified.Size() && info.ModTime().Equal(e.verified.ModTime()) {
		return nil
	}
	if err != nil || !matches(file.Path, digest) {
		if err := fetch(ctx, digest, func(r io.Reader) error { return save(r, file.Path, digest) }); err != nil {
			return err
		}
		if info, err = os.Stat(file.Path); err != nil {
			return err
		}
	}
	e.verified, e.lines = info, nil
	c.account(e, info.Size())
	c.Shrink(c.limit)
	return nil
}

func (c *Cache) account(e *entry, size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total += max(size, minCharge) - e.charge
	e.charge = max(size, minCharge)
}

func matches(path, digest string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return copyChecked(io.Discard, file, digest) == nil
}

func copyChecked(w io.Writer, r io.Reader, digest string) error {
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), r); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != digest {
		return ErrCorrupt
	}
	return nil
}

// save needs no fsync, since a file that a crash has spoilt fails its next check.
func save(r io.Reader, path, digest string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	part, err := os.OpenFile(path+partSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(copyChecked(part, r, digest), part.Chmod(0o400), part.Close()); err == nil {
		err = os.Rename(part.Name(), path)
	}
	if err != nil {
		os.Remove(part.Name())
	}
	return err
}

// Shrink evicts files that are not in use, each user's least recently used first, until limit bytes are left.
func (c *Cache) Shrink(limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total <= limit {
		return
	}
	byAge := slices.SortedFunc(maps.Keys(c.entries), func(a, b string) int {
		return cmp.Compare(c.entries[a].lastUse, c.entries[b].lastUse)
	})
	holding := func(digest string) (string, share.Amount) {
		return c.entries[digest].owner, share.One(c.entries[digest].charge)
	}
	share.Reclaim(byAge, share.Amount{Items: share.Unlimited, Bytes: limit}, holding, func(digest string) bool {
		e := c.entries[digest]
		if e.readers == 0 {
			os.Remove(filepath.Join(c.dir, digest))
			delete(c.entries, digest)
			c.total -= e.charge
		}
		return e.readers == 0
	})
}
