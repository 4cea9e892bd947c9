package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/replica"
)

// With --store, the servers' disks only hold what is open or on its way. So a write is as quick and as safe as without,
// S3 gets few and large objects, and jobs go on while it is down, for as long as those disks have room.
const (
	// movers is small, since each may hold a part of an upload to S3 in memory.
	movers = 4
	// movesPerCommand bounds how long a file that has been copied stays on the disks.
	movesPerCommand = 16
	// sweepInterval is for what no change to the state tells of. Each listing of a bucket has a price.
	sweepInterval = 10 * time.Minute
	// unfinishedAge is past the time that writing any file takes.
	unfinishedAge = time.Hour
)

// keepMoving brings every object to where this server's --store says, also from where an earlier one did.
func (l *Leader) keepMoving(ctx context.Context) {
	l.onChange(ctx, sweepInterval, func(ctx context.Context, view *fsm.View) (err error) {
		if refusal := view.Require(2, "it"); refusal != nil && l.Places.Root() != "" {
			err = errors.New(refusal.Message)
			l.unmovable.note(l.Log, "--store is not in use yet", err)
			return err
		}
		var misplaced []Object
		for o := range Objects(view) {
			if !l.Places.IsWanted(o.Place) {
				misplaced = append(misplaced, o)
			}
		}
		for objects := range slices.Chunk(misplaced, movesPerCommand) {
			moved, failure := l.move(ctx, objects)
			err = cmp.Or(err, failure)
			// One file that is lost holds up no other, but a place that is down would be asked for each.
			if failure != nil && moved == 0 && !errors.Is(failure, replica.ErrNotFound) {
				break
			}
		}
		l.unmovable.note(l.Log, "the store's files cannot be moved to where --store says, so they stay where they are", err)
		return err
	})
}

func (l *Leader) move(ctx context.Context, objects []Object) (moved int, _ error) {
	command := &statepb.MoveFiles{Place: l.Places.Home(l.Transport.ClusterID())}
	var mu sync.Mutex
	var copying errgroup.Group
	copying.SetLimit(movers)
	for _, o := range objects {
		copying.Go(func() error {
			if err := l.copyTo(ctx, command.Place, o); err != nil {
				return l.unlessDropped(o, err)
			}
			mu.Lock()
			defer mu.Unlock()
			command.Files = append(command.Files, &statepb.MoveFiles_Moved{Sha256: o.Digest, Generation: o.Generation, User: o.Segment.GetUser(), Segment: o.Segment.GetId()})
			return nil
		})
	}
	failure := copying.Wait()
	if len(command.Files) == 0 {
		return 0, failure
	}
	_, err := l.commit(&statepb.Command{Kind: &statepb.Command_MoveFiles{MoveFiles: command}})
	return len(command.Files), errors.Join(failure, err)
}

// unlessDropped is nil for an object that the state has dropped since.
func (l *Leader) unlessDropped(o Object, err error) error {
	view := l.Machine.View()
	if o.Segment != nil && view.Segment(o.Segment.User, o.Segment.Id) == nil || o.Segment == nil && view.File(o.Digest).GetGeneration() != o.Generation {
		return nil
	}
	return err
}

func (l *Leader) copyTo(ctx context.Context, place string, o Object) error {
	content, err := l.OpenObject(ctx, o)
	if err != nil {
		return err
	}
	defer content.Close()
	if place != "" {
		return l.Places.Put(ctx, place, o.File, content)
	}
	if err := l.Files.Put(o.File, content); err != nil {
		return err
	}
	return l.Files.Replicate(ctx, o.File, l.Voters())
}

// keepSweeping deletes from under --store what the state has dropped, or never came to record.
func (l *Leader) keepSweeping(ctx context.Context) {
	if l.Places.Root() == "" {
		return
	}
	var known map[replica.File]bool
	var sweptAt time.Time
	l.onChange(ctx, sweepInterval, func(ctx context.Context, view *fsm.View) error {
		wanted, due := recorded(view), time.Since(sweptAt) >= sweepInterval
		for f := range known {
			due = due || !wanted[f] && f.Digest != ""
		}
		if due {
			if err := l.sweep(ctx, view, wanted); err != nil {
				return err
			}
			sweptAt = time.Now()
		}
		known = wanted
		return nil
	})
}

func (l *Leader) sweep(ctx context.Context, view *fsm.View, wanted map[replica.File]bool) error {
	cluster := l.Transport.ClusterID()
	earlier, err := l.Places.EarlierHomes(ctx, cluster)
	if err != nil {
		return err
	}
	home, sizes := l.Places.Home(cluster), map[string]int64{}
	for _, place := range append(earlier, home) {
		listed, err := l.Places.List(ctx, place)
		if err != nil {
			return err
		}
		for _, found := range listed {
			f, ours := replica.ParseName(found.Path.Base())
			age := time.Since(found.ModTime)
			switch {
			case found.IsDir:
			case ours && (wanted[f] || l.isKept(f) || place == home && f.Generation > view.Meta().Index):
				sizes[place+"/"+f.Name()] = found.Size
			// The cluster of an earlier epoch may still run, if this one was restored from its backup as a drill.
			case place != home && age.Milliseconds() < view.Meta().Settings.GetRetainMillis():
			case ours || age > unfinishedAge:
				err = errors.Join(err, l.Places.Remove(ctx, found))
			}
		}
		if err != nil {
			return err
		}
	}
	l.restoreMissing(ctx, view, sizes)
	return nil
}

// restoreMissing writes again what a place lacks, if a server still has it, and counts the rest as lost.
func (l *Leader) restoreMissing(ctx context.Context, view *fsm.View, sizes map[string]int64) {
	const maxTries = 100
	var lost int64
	for o := range Objects(view) {
		if size, listed := sizes[o.Place+"/"+o.Name()]; o.Place == "" || !l.Places.IsWanted(o.Place) || listed && size == o.Size {
			continue
		}
		onServers := Object{File: o.File, Segment: o.Segment}
		if lost >= maxTries || l.unlessDropped(o, l.copyTo(ctx, o.Place, onServers)) != nil {
			lost++
		}
	}
	l.lost.Store(lost)
}
