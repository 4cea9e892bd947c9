package nm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/container"
)

const (
	// sweepInterval is only for caches that have grown, since the release of a job starts a sweep at once.
	sweepInterval = time.Minute
	// droppedMark is in the name of a cache that waits to be removed.
	droppedMark = ".dropped-"
	// maxCachedResources bounds the entries of all caches, which may be empty files.
	maxCachedResources = 100_000
)

// Folder is one that containers fill: an application's own, or its user's cache.
type Folder struct {
	Path string
	// User is a name of the folder's own, if no running application tells whose it is.
	User string
	// Jobs are those that use it.
	Jobs []string
}

// Folders lists them all.
func (n *Node) Folders() (folders []Folder) {
	for _, cache := range paths(n.cachesDir()) {
		folders = append(folders, Folder{Path: cache, User: cache})
	}
	caches := len(folders)
	n.mu.Lock()
	applications := maps.Clone(n.applications)
	n.mu.Unlock()
	for job, a := range applications {
		a.mu.Lock()
		user, owner := a.user, a.owner
		a.mu.Unlock()
		folders = append(folders, Folder{Path: a.files(), User: cmp.Or(user, job), Jobs: []string{job}})
		for i, cache := range folders[:caches] {
			// After a restart, only its account tells which cache may be an application's.
			mayUse := user == "" && (owner == nil || strings.HasSuffix(cache.Path, fmt.Sprint(".", owner.Uid)))
			if mayUse || cache.Path == n.cacheOf(user, owner) {
				folders[i].User, folders[i].Jobs = cmp.Or(user, cache.User), append(cache.Jobs, job)
			}
		}
	}
	return folders
}

// Drop has the next sweep remove a cache that no job uses, with whatever containers have put in it beside resources.
func (n *Node) Drop(folder Folder) {
	n.dropping.Lock()
	defer n.dropping.Unlock()
	if slices.ContainsFunc(n.Folders(), func(now Folder) bool { return now.Path == folder.Path && len(now.Jobs) == 0 }) {
		_ = os.Rename(folder.Path, fmt.Sprint(folder.Path, droppedMark, time.Now().UnixNano())) // it is offered again
	}
}

func (n *Node) keepSweeping(ctx context.Context) {
	tick := time.NewTicker(sweepInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-n.sweepNow:
		}
		n.Sweep(n.cfg.CacheBytes)
	}
}

// Sweep removes the folders that are released or dropped, and the resources that no application uses, down to a size.
func (n *Node) Sweep(bytes int64) {
	n.sweeping.Lock()
	defer n.sweeping.Unlock()
	// In this order, since an application is listed before its folder is made.
	found, used := paths(n.applicationsDir()), n.filesInUse()
	for _, dir := range found {
		if files := filepath.Join(dir, filesDir); !slices.Contains(used, files) && n.remove(files) {
			n.remove(dir)
		}
	}
	caches := slices.DeleteFunc(paths(n.cachesDir()), func(cache string) bool {
		return strings.Contains(filepath.Base(cache), droppedMark) && n.remove(cache)
	})
	n.trimCaches(caches, min(bytes, n.cfg.CacheBytes))
}

func (n *Node) remove(dir string) bool {
	err := executor.RemoveAll(dir)
	if err != nil {
		n.cfg.Log.Warn("cannot remove a folder", "error", err)
	}
	return err == nil
}

// filesInUse gives the folders that applications' containers share.
func (n *Node) filesInUse() (dirs []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, a := range n.applications {
		dirs = append(dirs, a.files())
	}
	return dirs
}

// trimCaches drops the least recently used resources of the user who has most, until the rest fit.
func (n *Node) trimCaches(caches []string, bytes int64) {
	type owned struct {
		container.Entry
		cache string
		owner *syscall.Credential
	}
	evict := func(entry owned) (gone bool) {
		_ = executor.As(entry.owner, func() error { // without the owner's rights, it stays
			gone = entry.Evict(n.filesInUse)
			return nil
		})
		return gone
	}
	var entries []owned
	for _, cache := range caches {
		owner := executor.OwnerOf(cache)
		_ = executor.As(owner, func() error { // without the owner's rights, nothing could be removed either
			for _, entry := range container.Entries(cache) {
				entries = append(entries, owned{entry, cache, owner})
			}
			return nil
		})
	}
	entries = slices.DeleteFunc(entries, func(entry owned) bool { return entry.Unfinished && evict(entry) })
	slices.SortFunc(entries, func(a, b owned) int { return a.Used.Compare(b.Used) })
	share.Reclaim(entries, share.Amount{Items: maxCachedResources, Bytes: bytes},
		func(entry owned) (string, share.Amount) { return entry.cache, share.One(entry.Bytes) }, evict)
}
