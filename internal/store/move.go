package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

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
		// Even after an error, since the file may be there all the same.
		defer l.notePlaced(place, o.File)
		return l.Places.Put(ctx, place, o.File, content)
	}
	if err := l.Files.Put(o.File, content); err != nil {
		return err
	}
	return l.Files.Replicate(ctx, o.File, l.Voters())
}
