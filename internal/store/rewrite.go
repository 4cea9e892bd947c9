package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
)

const (
	// rewriteBatchBytes is how much is gathered for one append.
	rewriteBatchBytes = 1 << 20
	rewriteTimeout    = 2 * time.Minute
	// recoveries is how many users' segments are recovered at once.
	recoveries = 8
)

// rewrite replaces some of a user's segments, all of one class, with one that has the pieces which are still wanted.
func (l *Leader) rewrite(ctx context.Context, sources []*statepb.Segment) error {
	ctx, cancel := context.WithTimeout(ctx, rewriteTimeout)
	defer cancel()
	user := sources[0].User
	if err := l.Files.CheckRoom(0, true); err != nil {
		return err
	}
	target, err := l.openSegment(lane{user: user, class: sources[0].Class}, true)
	if err != nil {
		return err
	}
	defer target.writer.Close()
	var replaced []uint64
	for _, source := range sources {
		if err = l.copyWanted(ctx, source, target); err != nil {
			break
		}
		replaced = append(replaced, source.Id)
	}
	if err == nil {
		err = l.seal(ctx, target, replaced)
	}
	if err != nil {
		return errors.Join(err, l.discard(user, target.name.ID))
	}
	return nil
}

func (l *Leader) copyWanted(ctx context.Context, source *statepb.Segment, target *openSegment) error {
	view, writtenAt := l.Machine.View(), source.WrittenAt
	var batch []segment.Piece
	batchBytes := 0
	flush := func() error {
		pieces := batch
		batch, batchBytes = nil, 0
		return target.add(ctx, pieces, writtenAt, true)
	}
	take := func(piece segment.Piece) error {
		if !isWanted(view, source, piece.Key) {
			return nil
		}
		batch, batchBytes = append(batch, piece), batchBytes+len(piece.Data)
		if batchBytes < rewriteBatchBytes {
			return nil
		}
		return flush()
	}
	scan := l.scanSealed
	if !fsm.IsSealed(source) {
		scan, writtenAt = l.scanAbandoned, l.Term.Now()
	}
	if err := scan(ctx, source, take); err != nil {
		return err
	}
	return flush()
}

func isWanted(view *fsm.View, source *statepb.Segment, key segment.Key) bool {
	// The history that a restore or a recovery has dropped may have added to a segment that was open.
	if cut := source.Rewound; cut != nil && (key.Job > cut.LastJob || key.Stream == wirepb.Stream_ROW && uint64(key.End) > cut.Index) {
		return false
	}
	if isResult(key.Stream) && hasLost(view, attemptOf(key)) {
		return false
	}
	return wantsPieces(view.Job(key.Job), source.Class)
}

func (l *Leader) scanSealed(ctx context.Context, source *statepb.Segment, each func(segment.Piece) error) error {
	content, err := l.OpenObject(ctx, sealedObject(source))
	if err != nil {
		return err
	}
	defer content.Close()
	var scanner segment.Scanner
	if err := scanner.Scan(content, each); err != nil || scanner.Ended {
		return err
	}
	return fmt.Errorf("%w at byte %d of %s", segment.ErrDamaged, scanner.Offset, sealedObject(source).Name())
}

// scanAbandoned reads the copies of a majority of voters, one of which has each piece that was ever acknowledged.
func (l *Leader) scanAbandoned(ctx context.Context, source *statepb.Segment, each func(segment.Piece) error) error {
	name := GrowingName(source)
	const pastAnyEnd = maxSegmentBytes << 10
	servers, err := l.answeringMajority(ctx, func(ctx context.Context, server string) (io.ReadCloser, error) {
		return l.Growing.Open(ctx, server, name, pastAnyEnd)
	})
	if err != nil {
		return err
	}
	var scanner segment.Scanner
	var tooNew error
	// Again while that gets further, since a copy may be damaged in one place and be the only one to have the rest.
	for reached := int64(-1); scanner.Offset > reached && !scanner.Ended; {
		reached = scanner.Offset
		for _, server := range servers {
			content, err := l.Growing.Open(ctx, server, name, scanner.Offset)
			if err != nil {
				return err
			}
			err = errors.Join(scanner.Scan(content, each), content.Close())
			if errors.Is(err, segment.ErrTooNew) {
				tooNew = err // Or else this one copy is damaged in its header.
			} else if err != nil {
				return err
			}
		}
	}
	if scanner.Offset == 0 {
		return tooNew
	}
	return nil
}

// answeringMajority returns the voters that answer, the quickest first. Past a majority it waits only a moment,
// for the sake of a piece that a server which has lost its disk once had.
func (l *Leader) answeringMajority(ctx context.Context, ask func(context.Context, string) (io.ReadCloser, error)) (servers []string, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	voters := l.Voters()
	var mu sync.Mutex
	var failures []error
	var asking sync.WaitGroup
	for _, voter := range voters {
		asking.Go(func() {
			answer, err := ask(ctx, voter)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = append(failures, err)
				return
			}
			answer.Close()
			servers = append(servers, voter)
			if len(servers) == len(voters)/2+1 {
				time.AfterFunc(lookPause, cancel)
			}
		})
	}
	asking.Wait()
	if len(servers) <= len(voters)/2 {
		return nil, fmt.Errorf("too few servers answer: %w", errors.Join(failures...))
	}
	return servers, nil
}

// keepRecovering rewrites the segments that have no writer. Appending to them would not do: the last leader may not know
// yet that it has been replaced, and its writes could mix with these.
func (l *Leader) keepRecovering(ctx context.Context) {
	for {
		l.mu.Lock()
		users := slices.Collect(maps.Keys(l.abandoned))
		l.mu.Unlock()
		var recovering errgroup.Group
		recovering.SetLimit(recoveries)
		for _, user := range users {
			recovering.Go(func() error { return l.recoverSegments(ctx, user) })
		}
		err := recovering.Wait()
		l.unrecoverable.note(l.Log, "the newest logs and results cannot be read, since their segments cannot be recovered", err)
		var retry <-chan time.Time
		if err != nil {
			retry = time.After(retryPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-l.recoveryDue:
		}
	}
}

func (l *Leader) recoverSegment(ctx context.Context, source *statepb.Segment) error {
	switch {
	case source == nil, fsm.IsSealed(source):
		return nil
	case source.IsRewrite:
		return l.discard(source.User, source.Id)
	}
	return l.rewrite(ctx, []*statepb.Segment{source})
}

func (l *Leader) recoverSegments(ctx context.Context, user string) error {
	l.mu.Lock()
	ids := slices.Clone(l.abandoned[user])
	l.mu.Unlock()
	for _, id := range ids {
		if err := l.recoverSegment(ctx, l.Machine.View().Segment(user, id)); err != nil {
			return err
		}
		l.mu.Lock()
		l.abandoned[user] = slices.DeleteFunc(l.abandoned[user], func(other uint64) bool { return other == id })
		if len(l.abandoned[user]) == 0 {
			delete(l.abandoned, user)
		}
		l.mu.Unlock()
		l.recovered.Notify()
	}
	return nil
}
