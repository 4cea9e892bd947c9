package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/store/replica"
)

// A file leaves a place only once the state has dropped it. That holds for one that has been moved on, too:
// two URLs may name one folder, and its old copy would then be its new one.
const (
	// sweepInterval spaces the listings of the places, which find what no change to the state tells of. Each has a price.
	sweepInterval = 10 * time.Minute
	// unfinishedAge is past the time that writing any file takes.
	unfinishedAge = time.Hour
)

// placedFile is a file, with no size, that lies in a place.
type placedFile struct {
	place string
	file  replica.File
}

func (l *Leader) notePlaced(place string, f replica.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.placed[placedFile{place, withoutSize(f)}] = true
}

// keepSweeping deletes from the places what the state has dropped, or never came to record.
func (l *Leader) keepSweeping(ctx context.Context) {
	var sweptAt time.Time
	l.onChange(ctx, recheck, func(ctx context.Context, view *fsm.View) error {
		if l.Places.Root() == "" && len(view.Meta().StorePlaces) == 0 {
			return nil
		}
		s := &sweep{Leader: l, view: view, wanted: recorded(view), sizes: map[placedFile]int64{}}
		var unlisted error
		if time.Since(sweptAt) >= sweepInterval {
			if unlisted = s.listPlaces(ctx); unlisted == nil {
				sweptAt = time.Now()
			}
		}
		return errors.Join(unlisted, s.removeDropped(ctx))
	})
}

// sweep is one look at the places, by one view.
type sweep struct {
	*Leader
	view   *fsm.View
	wanted map[replica.File]bool
	// sizes has what the listings have found.
	sizes map[placedFile]int64
}

// removeDropped goes by name, so that its work does not grow with the store.
func (s *sweep) removeDropped(ctx context.Context) (failure error) {
	var dropped []placedFile
	s.mu.Lock()
	for p := range s.placed {
		if p.file.Generation <= s.view.Meta().Index && !s.wanted[p.file] && !s.isKept(p.file) {
			dropped = append(dropped, p)
		}
	}
	s.mu.Unlock()
	failing := map[string]bool{}
	for _, p := range dropped {
		if failing[p.place] {
			continue
		}
		if err := s.Places.Remove(ctx, p.place, p.file.Name()); err != nil {
			failing[p.place], failure = true, err
			continue
		}
		s.mu.Lock()
		delete(s.placed, p)
		s.mu.Unlock()
	}
	return failure
}

func (s *sweep) listPlaces(ctx context.Context) error {
	cluster := s.Transport.ClusterID()
	home := s.Places.Home(cluster)
	if home != "" {
		earlier, err := s.Places.EarlierHomes(ctx, cluster)
		if err != nil {
			return err
		}
		for _, place := range earlier {
			if err := s.listEarlierHome(ctx, place); err != nil {
				return err
			}
		}
		if _, err := s.listOwn(ctx, home); err != nil {
			return err
		}
		s.restoreMissing(ctx)
	}
	for _, place := range s.view.Meta().StorePlaces {
		if place != home {
			s.listFormerHome(ctx, place)
		}
	}
	return nil
}

// list notes the sizes of the files in a place, and returns all that it has but folders.
func (s *sweep) list(ctx context.Context, place string) ([]storage.Info, error) {
	listed, err := s.Places.List(ctx, place)
	listed = slices.DeleteFunc(listed, func(found storage.Info) bool { return found.IsDir })
	for _, found := range listed {
		if f, named := replica.ParseName(found.Path.Base()); named {
			s.sizes[placedFile{place, f}] = found.Size
		}
	}
	return listed, err
}

// listOwn is for a place that only this epoch writes to.
func (s *sweep) listOwn(ctx context.Context, place string) (empty bool, _ error) {
	listed, err := s.list(ctx, place)
	if err != nil {
		return false, err
	}
	for _, found := range listed {
		if f, named := replica.ParseName(found.Path.Base()); named {
			s.notePlaced(place, f)
		} else if time.Since(found.ModTime) > unfinishedAge {
			err = errors.Join(err, s.Places.Remove(ctx, place, found.Path.Base()))
		}
	}
	return len(listed) == 0, err
}

// listFormerHome is for the place of an earlier --store. That may be out of reach for good, which holds up nothing else.
func (s *sweep) listFormerHome(ctx context.Context, place string) {
	empty, err := s.listOwn(ctx, place)
	if empty {
		_, err = s.commit(&statepb.Command{Kind: &statepb.Command_MoveFiles{MoveFiles: &statepb.MoveFiles{Emptied: place}}})
	}
	if err != nil && ctx.Err() == nil {
		s.Log.Warn("cannot remove the files of expired jobs from an earlier --store", "place", place, "error", err)
	}
}

// listEarlierHome is for the place of an earlier epoch, whose cluster may still run if this one was restored from its backup
// as a drill. So it is left alone until nothing has been written there for as long as jobs are kept.
func (s *sweep) listEarlierHome(ctx context.Context, place string) error {
	listed, err := s.list(ctx, place)
	isRecent := func(found storage.Info) bool {
		return time.Since(found.ModTime).Milliseconds() < s.view.Meta().Settings.GetRetainMillis()
	}
	if err != nil || slices.ContainsFunc(listed, isRecent) {
		return err
	}
	for _, found := range listed {
		if f, named := replica.ParseName(found.Path.Base()); named && (s.wanted[f] || s.isKept(f)) {
			continue
		}
		if err := s.Places.Remove(ctx, place, found.Path.Base()); err != nil {
			return err
		}
	}
	return nil
}

// restoreMissing writes again what a place lacks, if a server still has it, and counts the rest as lost.
func (s *sweep) restoreMissing(ctx context.Context) {
	const maxTries = 100
	var lost int64
	for o := range Objects(s.view) {
		size, listed := s.sizes[placedFile{o.Place, withoutSize(o.File)}]
		if listed && size == o.Size || !s.Places.IsWanted(o.Place) {
			continue
		}
		onServers := Object{File: o.File, Segment: o.Segment}
		if lost >= maxTries || s.unlessDropped(o, s.copyTo(ctx, o.Place, onServers)) != nil {
			lost++
		}
	}
	s.lost.Store(lost)
}
