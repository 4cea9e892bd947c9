package store

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/store/replica"
)

const (
	// lookPause spaces the looks at the state, which changes with every upload.
	lookPause = 250 * time.Millisecond
	// recheck finds what changed on the disk alone, such as a copy that was removed by hand.
	recheck    = 5 * time.Second
	retryPause = time.Second
	// restFactor keeps each loop over all of a large store to a small part of the time.
	restFactor = 20
)

// Follow makes this server's disk follow the state, until ctx ends. Each kind of work has a loop of its own,
// so that a long repair, or a place that does not answer, holds up no deletion.
func (s *Store) Follow(ctx context.Context) {
	onChange := func(work func(context.Context, *fsm.View) error) func(context.Context) {
		return func(ctx context.Context) { s.onChange(ctx, recheck, work) }
	}
	scrub := func(ctx context.Context) {
		for loop.Sleep(ctx, recheck) {
			s.Files.Scrub(ctx)
		}
	}
	stop := loop.Start(ctx, onChange(s.removeUnwanted), onChange(s.repair), onChange(s.removeMoved), scrub)
	<-ctx.Done()
	stop()
}

// storeVersion changes whenever the store's records do.
type storeVersion struct {
	changes, lastFile uint64
	files, stored     int
}

func versionOf(view *fsm.View) storeVersion {
	return storeVersion{view.Meta().StoreChanges, view.Meta().LastFile, view.FileCount(), view.StoredFileCount()}
}

// onChange does some work after each change to the store's records, soon after it has failed, and otherwise at an interval.
func (s *Store) onChange(ctx context.Context, interval time.Duration, work func(context.Context, *fsm.View) error) {
	var seen storeVersion
	var dueAt time.Time
	for pause := time.Duration(0); loop.Sleep(ctx, pause); {
		view, began := s.Machine.View(), time.Now()
		pause = lookPause
		if versionOf(view) == seen && began.Before(dueAt) {
			continue
		}
		seen = versionOf(view)
		err := work(ctx, view)
		dueAt = time.Now().Add(interval)
		if err != nil {
			dueAt = time.Now().Add(retryPause)
		}
		// By the store's size, and not by the time taken, most of which may have been a transfer.
		pause = max(pause, restFactor*time.Duration(view.FileCount()+view.SegmentCount())*time.Microsecond)
	}
}

func withoutSize(f replica.File) replica.File {
	return replica.File{Digest: f.Digest, Generation: f.Generation}
}

// recorded returns all the files that have a record, with no sizes. That includes those which are still being uploaded.
func recorded(view *fsm.View) map[replica.File]bool {
	files := map[replica.File]bool{}
	for file := range view.Files() {
		files[withoutSize(Staged(file).File)] = true
	}
	for segment := range view.Segments() {
		files[withoutSize(sealedObject(segment).File)] = true
	}
	return files
}

// removeUnwanted deletes the copies that the state has dropped. What it has yet to hear of stays.
func (s *Store) removeUnwanted(_ context.Context, view *fsm.View) error {
	meta, wanted := view.Meta(), recorded(view)
	for _, f := range s.Files.List() {
		if f.Generation <= meta.Index && !wanted[f] && !s.isKept(f) {
			s.Files.Remove(f)
		}
	}
	unwanted := map[replica.GrowingName]bool{}
	for _, name := range s.Growing.List() {
		unwanted[name] = name.Epoch < meta.Epoch || name.Epoch == meta.Epoch && name.ID <= meta.LastSegment
	}
	for segment := range view.Segments() {
		if name := GrowingName(segment); unwanted[name] {
			unwanted[name] = fsm.IsSealed(segment) && s.hasSuperseded(sealedObject(segment))
		}
	}
	for name, remove := range unwanted {
		if remove && !s.isKeptOpen(name) {
			s.Growing.Remove(name)
		}
	}
	s.growingBytes.Store(s.Growing.DiskUsed())
	return nil
}

// hasSuperseded reports whether a sealed segment's open copy is of no more use.
func (s *Store) hasSuperseded(o Object) bool {
	s.Growing.Finish(GrowingName(o.Segment), o.File)
	return o.Place != "" || s.Files.Exists(o.File)
}

// repair fetches what belongs on this disk and is not there.
func (s *Store) repair(ctx context.Context, view *fsm.View) error {
	open := map[replica.GrowingName]bool{}
	for _, name := range s.Growing.List() {
		open[name] = true
	}
	var wanted []replica.File
	for o := range Objects(view) {
		if o.Segment != nil && open[GrowingName(o.Segment)] {
			s.Growing.Finish(GrowingName(o.Segment), o.File)
		}
		if o.Place == "" {
			wanted = append(wanted, o.File)
		}
	}
	lacking := s.Files.Lacking(wanted)
	// The slowest server lacks each new file for a moment, which is no news.
	var left atomic.Int64
	left.Store(int64(len(lacking)))
	announce := time.AfterFunc(retryPause, func() { s.lacking.Store(left.Load()) })
	defer announce.Stop()
	err := s.Files.FetchAll(ctx, lacking, s.Servers(), func(still int) {
		left.Store(int64(still))
		s.lacking.Store(min(s.lacking.Load(), int64(still)))
	})
	s.lacking.Store(left.Load())
	return err
}

// removeMoved deletes the copies of what lies in a place, but only once this server has seen it there.
// A folder that only the leader has, or a bucket that only it may read, must not cost the other copies.
func (s *Store) removeMoved(ctx context.Context, view *fsm.View) (err error) {
	here := map[replica.File]bool{}
	for _, f := range s.Files.List() {
		here[f] = true
	}
	for o := range Objects(view) {
		if o.Place == "" || !here[withoutSize(o.File)] || !s.Places.IsWanted(o.Place) || s.isKept(o.File) {
			continue
		}
		unseen := s.Places.Check(ctx, o.Place, o.File)
		if unseen == nil {
			s.Files.Remove(o.File)
			continue
		}
		err = unseen
		// One file that is missing holds up no other, but a place that is down would be asked for each.
		if !errors.Is(unseen, fs.ErrNotExist) {
			break
		}
	}
	// What has been dropped meanwhile may rightly be gone.
	if err == nil || versionOf(view) == versionOf(s.Machine.View()) {
		s.unseen.note(s.Log, "this server cannot see the store's files under --store, so it keeps its own copies", err)
	}
	return err
}

// ReadyToVote fetches all that belongs on this disk, since a voter counts towards the majority that is promised to have it.
func (s *Store) ReadyToVote(ctx context.Context) error {
	for segment := range s.Machine.View().Segments() {
		if fsm.IsSealed(segment) {
			continue
		}
		var failures []error
		voters := s.Voters()
		for _, voter := range voters {
			if err := s.Growing.CatchUp(ctx, GrowingName(segment), voter); err != nil {
				failures = append(failures, err)
			}
		}
		if len(voters)-len(failures) <= len(voters)/2 {
			return errors.Join(failures...)
		}
	}
	// What is lost must not keep a cluster from replacing its servers.
	if err := s.repair(ctx, s.Machine.View()); !errors.Is(err, replica.ErrLost) {
		return err
	}
	return nil
}
