package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// ErrNotLeading means that another server must be asked, or this one in a moment.
var ErrNotLeading = errors.New("this server does not lead")

// Term is the part of a leader's term that the store uses.
type Term interface {
	Commit(context.Context, *statepb.Command) (*statepb.Result, error)
	// Now is on the replicated clock.
	Now() int64
}

// Leading is what the store needs of a server that leads.
type Leading struct {
	Term Term
	// Confirm returns nil only if this server still led at some moment after the call began.
	Confirm func(context.Context) error
	// Pool returns the store's limit as it is now, and DiskRoom its part of the servers' disks.
	Pool     func() share.Pool
	DiskRoom func() int64
}

// Leader writes and reads the store during one term.
type Leader struct {
	*Store
	Leading
	// ctx ends with the term. Commits use it, so that none is left in doubt while the term lasts.
	ctx   context.Context
	began int64
	cache *cache
	// work is what goes on in the background, beside the loops.
	work sync.WaitGroup
	// lanes lets one caller at a time append to a lane's segment or seal it, and tidying does so for each user's sealed segments.
	// An upload holds its lane in admitting from its admission to its append. The order is admitting, then either of the others, then mu.
	lanes, admitting loop.Locks[lane]
	tidying          loop.Locks[string]
	// inFlight counts the uploads that are in memory, and staging the shipped files that are arriving.
	inFlight, staging share.Usage
	// refusedAt is when a write last failed, on the replicated clock.
	refusedAt atomic.Int64
	// rowsDue and recoveryDue wake their loops.
	rowsDue, recoveryDue chan struct{}
	// recovered is notified when abandoned shrinks.
	recovered loop.Signal
	// inputMoved is notified when a job's input is written or read. Jobs are spread over these, so that a busy one wakes few others.
	inputMoved [256]loop.Signal

	// These are for Health.
	unwritable, unmovable, unrecoverable, uncleared problem
	lost                                            atomic.Int64

	mu sync.Mutex
	// current has the segments that take pieces. readable has those too, and the ones that are being sealed, by user and ID.
	current  map[lane]*openSegment
	readable map[string]map[uint64]*openSegment
	// abandoned has the IDs, by user, of the segments that are open and have no writer.
	abandoned map[string][]uint64
	// notes is by user and segment. A user's are guarded by their tidying lock.
	notes map[string]map[uint64]*segmentNote
	// placed has the files that are known to lie in this epoch's places.
	placed map[placedFile]bool
	// lastUpload is when each attempt whose row waits last sent some of its files.
	lastUpload map[fsm.AttemptKey]int64
	// inputRead is how far each job's task has read its input.
	inputRead map[uint64]int64
	over      bool
}

// Lead runs the store for one term, and returns when ctx has ended and so has all of its work.
func (s *Store) Lead(ctx context.Context, leading Leading) {
	l := &Leader{
		Store: s, Leading: leading, ctx: ctx, began: leading.Term.Now(), cache: newCache(), rowsDue: make(chan struct{}, 1), recoveryDue: make(chan struct{}, 1),
		current: map[lane]*openSegment{}, readable: map[string]map[uint64]*openSegment{}, abandoned: map[string][]uint64{},
		notes: map[string]map[uint64]*segmentNote{}, placed: map[placedFile]bool{}, lastUpload: map[fsm.AttemptKey]int64{}, inputRead: map[uint64]int64{},
	}
	for segment := range s.Machine.View().Segments() {
		if !fsm.IsSealed(segment) {
			l.abandoned[segment.User] = append(l.abandoned[segment.User], segment.Id)
		}
	}
	s.leader.Store(l)
	stop := loop.Start(ctx, l.keepRecovering, l.keepSealing, l.keepStoringRows, l.keepTidying, l.keepMoving, l.keepSweeping, l.keepClearing)
	<-ctx.Done()
	s.leader.Store(nil)
	stop()

	l.mu.Lock()
	l.over = true
	for _, open := range l.current {
		l.work.Go(open.writer.Close)
	}
	l.mu.Unlock()
	l.work.Wait()
}

// Leader returns the present term's, or ErrNotLeading.
func (s *Store) Leader() (*Leader, error) {
	if l := s.leader.Load(); l != nil && l.ctx.Err() == nil {
		return l, nil
	}
	return nil, ErrNotLeading
}

// confirm is Confirm for this term alone: the server may since have lost an election and won the next.
func (l *Leader) confirm(ctx context.Context) error {
	if err := l.Confirm(ctx); err != nil {
		return err
	}
	if l.ctx.Err() != nil {
		return ErrNotLeading
	}
	return nil
}

// discard drops an open segment whose pieces nobody needs. It spares one that is sealed, as a seal that seemed to fail may have done.
func (l *Leader) discard(user string, id uint64) error {
	return persist(l.ctx, func() error {
		_, err := l.commit(&statepb.Command{Kind: &statepb.Command_ReplaceSegments{ReplaceSegments: &statepb.ReplaceSegments{User: user, Discarded: id}}})
		return err
	})
}

func (l *Leader) commit(command *statepb.Command) (*statepb.Result, error) {
	result, err := l.Term.Commit(l.ctx, command)
	if err == nil && result.Error != nil {
		return nil, errors.New(result.Error.Message)
	}
	return result, err
}

func (l *Leader) replace(user string, sealed *statepb.Segment, dropped []uint64) error {
	_, err := l.commit(&statepb.Command{Kind: &statepb.Command_ReplaceSegments{ReplaceSegments: &statepb.ReplaceSegments{User: user, Sealed: sealed, Dropped: dropped}}})
	return err
}
