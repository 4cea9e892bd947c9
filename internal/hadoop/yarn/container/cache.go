package container

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor/dirtree"
)

// A cache is a folder that containers fill, each in its own process, and that the node manager trims.
// An entry is a folder named by its key. It appears by a rename, and changes only under its lock.
const (
	partSuffix = ".part"
	contentDir = "content"
	// sizeLink holds the size as its target, which can be read without opening anything of a task's making.
	sizeLink = "size"
	locksDir = "locks"
	pinsDir  = "pins"
)

// bootID is in every key, so that entries need no sync: those from before a crash of the machine are never used.
var bootID = sync.OnceValue(func() []byte {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return id
})

func keyOf(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(slices.Clone(bootID()), parts...))
	return fmt.Sprintf("%x", sum[:16])
}

// lock takes one of 256 locks, whose files need never be removed.
func lock(cache, key string, how int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Join(cache, locksDir), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(cache, locksDir, fmt.Sprintf("%.2s", key)), os.O_RDWR|os.O_CREATE|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), how)
	for errors.Is(err, syscall.EINTR) {
		err = syscall.Flock(int(file.Fd()), how)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// pin keeps an entry for as long as the application's folder lasts. It comes before the entry's lock.
func pin(applicationDir, key string) error {
	return os.MkdirAll(filepath.Join(applicationDir, pinsDir, key), 0o700)
}

// cached returns the path of an entry's content, which is called name. If there is none, fill makes it at target.
func cached(cache, key, name string, fill func(target string) error) (string, error) {
	held, err := lock(cache, key, syscall.LOCK_EX)
	if err != nil {
		return "", err
	}
	defer held.Close()
	entry := filepath.Join(cache, key)
	content := filepath.Join(entry, contentDir, name)
	if _, err := os.Lstat(content); err == nil {
		return content, os.Chtimes(entry, time.Time{}, time.Now())
	}
	part := entry + partSuffix
	defer func() { _ = dirtree.Remove(part) }() // the node's sweep tries again
	if err := errors.Join(dirtree.Remove(entry), dirtree.Remove(part), os.MkdirAll(filepath.Join(part, contentDir), 0o700)); err != nil {
		return "", err
	}
	if err := fill(filepath.Join(part, contentDir, name)); err != nil {
		return "", err
	}
	if err := finishEntry(part); err != nil {
		return "", err
	}
	return content, os.Rename(part, entry)
}

// finishEntry records an entry's size, and makes its files read-only and executable, as Hadoop does.
func finishEntry(entry string) error {
	var size int64
	err := filepath.WalkDir(entry, func(path string, file fs.DirEntry, err error) error {
		if err != nil || !file.Type().IsRegular() {
			return err
		}
		info, err := file.Info()
		if err != nil {
			return err
		}
		size += info.Size()
		return os.Chmod(path, 0o500)
	})
	if err != nil {
		return err
	}
	return os.Symlink(strconv.FormatInt(size, 10), filepath.Join(entry, sizeLink))
}

// Entry is a resource in a user's cache.
type Entry struct {
	cache, key string
	Bytes      int64
	Used       time.Time
	// Unfinished says that it is being fetched, or that its container was killed meanwhile.
	Unfinished bool
}

// Entries lists a cache. Call it, and Evict, with the rights of the cache's owner.
func Entries(cache string) []Entry {
	var entries []Entry
	files, _ := os.ReadDir(cache) // what cannot be listed cannot be removed either
	for _, file := range files {
		if info, err := file.Info(); err == nil && file.Name() != locksDir {
			entry := Entry{cache: cache, Used: info.ModTime()}
			entry.key, entry.Unfinished = strings.CutSuffix(file.Name(), partSuffix)
			text, _ := os.Readlink(filepath.Join(cache, file.Name(), sizeLink))
			size, _ := strconv.ParseUint(text, 10, 44)
			entry.Bytes = int64(size)
			entries = append(entries, entry)
		}
	}
	return entries
}

// Evict removes an entry and reports true, unless it is being fetched or one of the applications, given by their folders, has used it.
func (e Entry) Evict(applicationDirs func() []string) bool {
	held, err := lock(e.cache, e.key, syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return false
	}
	defer held.Close()
	entry := filepath.Join(e.cache, e.key)
	if err := dirtree.Remove(entry + partSuffix); err != nil || e.Unfinished {
		return err == nil
	}
	pinned := slices.ContainsFunc(applicationDirs(), func(dir string) bool {
		_, err := os.Lstat(filepath.Join(dir, pinsDir, e.key))
		return err == nil
	})
	return !pinned && os.Rename(entry, entry+partSuffix) == nil && dirtree.Remove(entry+partSuffix) == nil
}
