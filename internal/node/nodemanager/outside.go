package nodemanager

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/executor/proc"
)

// The functions in this file find what tasks have put on a disk outside the node's folders.

const (
	// searchTime bounds the search of all attempts together, since a working folder may hold any number of files.
	searchTime = time.Second
	// hungMountWait is how long a search may overrun before it is taken to hang.
	hungMountWait = time.Second
	// clockSlack covers the coarse times that files are given.
	clockSlack = time.Second

	sharedTemp, sharedLastingTemp = "/tmp", "/var/tmp"
)

// footprint is what one attempt holds outside.
type footprint struct {
	*survey
	meter dirtree.Meter
	// unnamed files are freed when it ends. The others are in byPlace, by the folder in which they were sought.
	unnamed share.Amount
	byPlace map[string]share.Amount
	// written is all that its processes have written anywhere.
	written share.Amount
}

// footprintOf measures the files that an attempt's processes have open for writing. It also searches the folders of those,
// its working folder and the temporary ones, for files of its account that have changed since it began.
// With no processes, the attempt has ended.
func (s *survey) footprintOf(ctx context.Context, a *attempt, pids []int, patience time.Duration) footprint {
	// Nothing interrupts a call to a mount that hangs, so the goroutine is then left behind, and no second is sent after it.
	if !a.searching.TryLock() {
		return footprint{}
	}
	result := make(chan footprint, 1)
	go func() {
		f := footprint{survey: s, byPlace: map[string]share.Amount{}}
		owner, uid := executor.OwnerOf(s.layout.work(a.id)), uint32(os.Geteuid())
		if owner != nil {
			uid = owner.Uid
		}
		_ = executor.As(owner, func() error { // if it cannot be, the attempt has not run either
			f.written = proc.Written(pids)
			places := append(f.addOpenFiles(pids), a.workingDir, sharedTemp, sharedLastingTemp)
			if len(pids) == 0 || s.of(f.written) > s.reserve/100 {
				f.addChangedFiles(places, uid, a.accepted.Add(-clockSlack), time.Now().Add(patience))
			}
			return nil
		})
		a.searching.Unlock()
		result <- f
	}()
	select {
	case f := <-result:
		return f
	case <-time.After(patience + hungMountWait):
	case <-ctx.Done():
	}
	return footprint{}
}

func (f *footprint) addOpenFiles(pids []int) (folders []string) {
	for _, file := range proc.OpenFiles(pids, filepath.IsAbs) {
		switch dir := filepath.Dir(file.Path); {
		case !file.Writable || uint64(file.Dev) != f.device: //nolint:unconvert // Dev's type differs by system
		case file.Nlink == 0:
			f.unnamed = f.unnamed.Plus(f.meter.File(&file.Stat_t))
		case !f.isClaimed(file.Path):
			f.byPlace[dir] = f.byPlace[dir].Plus(f.meter.File(&file.Stat_t))
		}
	}
	return slices.Collect(maps.Keys(f.byPlace))
}

func (f *footprint) addChangedFiles(places []string, uid uint32, since, deadline time.Time) {
	for _, place := range places {
		resolved, err := filepath.EvalSymlinks(place)
		if place == "" || err != nil || f.isClaimed(resolved) {
			continue
		}
		_ = filepath.WalkDir(resolved, func(path string, entry fs.DirEntry, err error) error { // what cannot be read is not counted
			var stat unix.Stat_t
			switch {
			case time.Now().After(deadline):
				return fs.SkipAll
			case err != nil || unix.Lstat(path, &stat) != nil:
			case f.claimed[path] || uint64(stat.Dev) != f.device: //nolint:unconvert // Dev's type differs by system
				if entry.IsDir() {
					return fs.SkipDir
				}
			case stat.Uid == uid && time.Unix(stat.Ctim.Unix()).After(since):
				f.byPlace[resolved] = f.byPlace[resolved].Plus(f.meter.File(&stat))
			}
			return nil
		})
	}
}

// named sums byPlace, and gives the place that has most.
func (f *footprint) named() (all share.Amount, mostly string) {
	for place, taken := range f.byPlace {
		if all = all.Plus(taken); f.of(taken) > f.of(f.byPlace[mostly]) {
			mostly = place
		}
	}
	return all, mostly
}

// held counts no more than was written, since a file may have been large before, or be the work of another with that account.
func (f *footprint) held() share.Amount {
	named, _ := f.named()
	return f.unnamed.Plus(share.Amount{Items: min(named.Items, f.written.Items), Bytes: min(named.Bytes, f.written.Bytes)})
}

// isClaimed reports whether a path lies in one of those that have claims of their own.
func (s *survey) isClaimed(path string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if s.claimed[path] {
			return true
		}
	}
	return false
}

// tempClaims are for what assigned IDs have in /tmp. Only tasks run under those, so the node may remove it.
func (m *manager) tempClaims(s *survey) (claims []claim) {
	users := m.accounts.Assigned()
	if len(users) == 0 || !s.covers(sharedTemp) {
		return nil
	}
	paths := map[uint32][]string{}
	entries, _ := os.ReadDir(sharedTemp) // what cannot be read is not counted
	for _, entry := range entries {
		var stat unix.Stat_t
		if path := filepath.Join(sharedTemp, entry.Name()); unix.Lstat(path, &stat) == nil && users[stat.Uid] != "" {
			paths[stat.Uid], s.claimed[path] = append(paths[stat.Uid], path), true
		}
	}
	for id := range paths {
		taken := s.folders(paths[id]...)
		claims = append(claims, claim{user: users[id], taken: taken, giveUp: func() {
			// They go at a later look, since an attempt that ran on without its files could pass for a success.
			if m.stopFillers(s.describe(taken)+" in "+sharedTemp+" with its user's other tasks", func(a *attempt) bool { return a.record.RanAs.AssignedID == id }) {
				return
			}
			m.log.Warn("removing a user's files, which fill the disk", "user", users[id], "folder", sharedTemp, "holds", s.describe(taken))
			for _, path := range paths[id] {
				if err := executor.As(&syscall.Credential{Uid: id, Gid: id}, func() error { return dirtree.Remove(path) }); err != nil {
					m.log.Warn("cannot remove a file", "error", err)
				}
			}
		}})
	}
	return claims
}
