package space

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/executor/proc"
)

const (
	// SearchTime bounds the search of all attempts together, since a working folder may hold any number of files.
	SearchTime = time.Second
	// hungMountWait is how long a search may overrun before it is taken to hang.
	hungMountWait = time.Second
	// clockSlack covers the coarse times that files are given.
	clockSlack = time.Second
	// SharedTemp is where any task may write.
	SharedTemp        = "/tmp"
	sharedLastingTemp = "/var/tmp"
)

// Survey measures what lies on the disk that is short, each file once.
type Survey struct {
	*shortage
	space *Space
	meter dirtree.Meter
	// claimed are the folders that are measured whole, which the search outside must leave out.
	claimed map[string]bool
}

func (s *Space) newSurvey(short *shortage) *Survey {
	survey := &Survey{shortage: short, space: s, claimed: map[string]bool{}}
	for _, dir := range []string{s.layout.Data, s.layout.Tasks} {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			survey.claimed[resolved] = true
		}
	}
	return survey
}

// Folders measures those that are on the disk.
func (s *Survey) Folders(dirs ...string) (taken share.Amount) {
	for _, dir := range dirs {
		if s.Covers(filepath.Dir(dir)) {
			taken = taken.Plus(s.meter.Folder(dir))
		}
	}
	return taken
}

// TempFiles lists what some user IDs have in SharedTemp. Call it before Outside, which then leaves those out.
func (s *Survey) TempFiles(users map[uint32]string) map[uint32][]string {
	if len(users) == 0 || !s.Covers(SharedTemp) {
		return nil
	}
	paths := map[uint32][]string{}
	entries, _ := os.ReadDir(SharedTemp) // what cannot be read is not counted
	for _, entry := range entries {
		var stat unix.Stat_t
		if path := filepath.Join(SharedTemp, entry.Name()); unix.Lstat(path, &stat) == nil && users[stat.Uid] != "" {
			paths[stat.Uid], s.claimed[path] = append(paths[stat.Uid], path), true
		}
	}
	return paths
}

// isClaimed reports whether a path lies in one of those that have claims of their own.
func (s *Survey) isClaimed(path string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if s.claimed[path] {
			return true
		}
	}
	return false
}

// Writer is an attempt that may have put files outside the node's folders.
type Writer struct {
	ID, WorkingDir string
	Began          time.Time
}

// Footprint is what one attempt holds outside.
type Footprint struct {
	// Taken counts no more than was written, since a file may have been large before, or be the work of another with that account.
	Taken share.Amount
	// named counts all the files that were found and that outlast the attempt. Mostly is the place with most of them.
	named  share.Amount
	Mostly string
}

// Outside measures the files that an attempt's processes have open for writing. It also searches the folders of those,
// its working folder and the temporary ones, for files of its account that have changed since it began.
// With no processes, the attempt has ended.
func (s *Survey) Outside(ctx context.Context, attempt Writer, pids []int, limit time.Duration) Footprint {
	// Nothing interrupts a call to a mount that hangs, so the goroutine is then left behind, and no second is sent after it.
	if _, busy := s.space.searching.LoadOrStore(attempt.ID, true); busy {
		return Footprint{}
	}
	result := make(chan Footprint, 1)
	go func() {
		f := search{Survey: s, byPlace: map[string]share.Amount{}}
		owner, uid := executor.OwnerOf(s.space.layout.Work(attempt.ID)), uint32(os.Geteuid())
		if owner != nil {
			uid = owner.Uid
		}
		_ = executor.As(owner, func() error { // if it cannot be, the attempt has not run either
			f.written = proc.Written(pids)
			places := append(f.addOpenFiles(pids), attempt.WorkingDir, SharedTemp, sharedLastingTemp)
			if len(pids) == 0 || s.Of(f.written) > s.reserve/100 {
				f.addChangedFiles(places, uid, attempt.Began.Add(-clockSlack), time.Now().Add(limit))
			}
			return nil
		})
		s.space.searching.Delete(attempt.ID)
		result <- f.footprint()
	}()
	select {
	case footprint := <-result:
		return footprint
	case <-time.After(limit + hungMountWait):
	case <-ctx.Done():
	}
	return Footprint{}
}

// search is one call of Outside. It has a meter of its own, since it may outlive the call.
type search struct {
	*Survey
	meter dirtree.Meter
	// unnamed files are freed when the attempt ends. The others are in byPlace, by the folder in which they were sought.
	unnamed share.Amount
	byPlace map[string]share.Amount
	// written is all that its processes have written anywhere.
	written share.Amount
}

func (f *search) addOpenFiles(pids []int) (folders []string) {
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

func (f *search) addChangedFiles(places []string, uid uint32, since, deadline time.Time) {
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

func (f *search) footprint() (found Footprint) {
	for place, taken := range f.byPlace {
		found.named = found.named.Plus(taken)
		if f.Of(taken) > f.Of(f.byPlace[found.Mostly]) {
			found.Mostly = place
		}
	}
	found.Taken = f.unnamed.Plus(share.Amount{Items: min(found.named.Items, f.written.Items), Bytes: min(found.named.Bytes, f.written.Bytes)})
	return found
}
