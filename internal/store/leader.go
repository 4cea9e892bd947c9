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
	lanes   loop.Locks[lane]
	tidying loop.Locks[string]
	// inFlight counts the uploads that are in memory.
	inFlight share.Usage
	// rowsDue and recoveryDue wake their loops.
	rowsDue, recoveryDue chan struct{}
	// recovered is notified when abandoned shrinks, and inputMoved when any job's input is written or read.
	recovered, inputMoved loop.Signal

	// These are for Health.
	unwritable, unmovable, unrecoverable, uncleared problem
	lost                                            atomic.Int64

	mu sync.Mutex
	// current has the segments that take pieces. readable has those too, and the ones that are being sealed, by user and ID.
	current  map[lane]*openSegment
	readable map[string]map[uint64]*openSegment
	// abandoned has the IDs, by user, of the segments that are open and have no writer.
	abandoned map[string][]uint64
	// losers has, by user, the attempts whose results are stored and will never be wanted.
	losers map[string][]fsm.AttemptKey
	// lastUpload is when each node last tried one.
	lastUpload map[string]int64
	// inputRead is how far each job's task has read its input.
	inputRead map[uint64]int64
	over      bool
}

// Lead runs the store for one term, and returns when ctx has ended and so has all of its work.
func (s *Store) Lead(ctx context.Context, leading Leading) {
	l := &Leader{
		Store: s, Leading: leading, ctx: ctx, began: leading.Term.Now(), cache: newCache(), rowsDue: make(chan struct{}, 1), recoveryDue: make(chan struct{}, 1),
		current: map[lane]*openSegment{}, readable: map[string]map[uint64]*openSegment{}, abandoned: map[string][]uint64{},
		losers: map[string][]fsm.AttemptKey{}, lastUpload: map[string]int64{}, inputRead: map[uint64]int64{},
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
