package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
)

const (
	// spaceInterval is short, since a task can write a gigabyte in a second.
	spaceInterval = 200 * time.Millisecond
	// mendPatience is how long a disk may be short while room is being made, before that is a problem of the node's.
	mendPatience = 10 * time.Second
	// doubtPatience is how long it may be short with nobody to blame, since a file that is being removed is in no folder.
	doubtPatience = 2 * time.Second
	// roomMemory is how far back a shortage is traced, at least.
	roomMemory = time.Hour
	// fillerMemory is how long after a shortage a task may still fail of it.
	fillerMemory = 5 * time.Second
)

// space keeps a reserve free on the node's disks. Room is taken from the user who holds most,
// and a disk is the node's own problem only if that would not mend it.
type space struct {
	dirs    []string
	minFree int64
	// shrinkCaches drops cached files down to a size, and then waits until all that is given up has gone.
	shrinkCaches func(ctx context.Context, bytes int64)
	claims       func(context.Context, *shortage) []claim
	tell         func(problem error)

	mending atomic.Bool
	judged  loop.Signal
	// filler is from the latest shortage.
	filler atomic.Pointer[filler]

	// These belong to watch.
	roomiest      [2]map[string]share.Amount // in this period of roomMemory, and in the one before
	roomiestSince time.Time
}

// filler is the user who held most of a disk when it was short, or "" if none held much.
type filler struct {
	user string
	at   time.Time
}

// measure gives what is free on a folder's disk, and what should be.
func (s *space) measure(dir string) (free, reserve share.Amount, err error) {
	var disk unix.Statfs_t
	err = unix.Statfs(dir, &disk)
	block := int64(disk.Bsize) //nolint:unconvert // Bsize's type differs by system
	return share.Amount{Items: int64(disk.Ffree), Bytes: int64(disk.Bavail) * block},
		share.Amount{Items: int64(min(1000, disk.Files/20)), Bytes: cmp.Or(s.minFree, min(1<<30, int64(disk.Blocks)*block/20))}, err
}

// check returns a *shortage, or why a disk cannot be asked.
func (s *space) check() error {
	for _, dir := range s.dirs {
		free, reserve, err := s.measure(dir)
		if err != nil {
			return fmt.Errorf("the disk of %s cannot be read: %w", dir, err)
		}
		if short := (&shortage{dir: dir, inodes: free.Bytes >= reserve.Bytes}); short.of(free) < short.of(reserve) {
			short.device, _ = deviceOf(dir) // if it has gone since, the next check says so
			short.reserve, short.missing = short.of(reserve), short.of(reserve.Minus(free))
			return short
		}
	}
	return nil
}

// noteRoom keeps the most that each disk has had free.
func (s *space) noteRoom() {
	if time.Since(s.roomiestSince) > roomMemory {
		s.roomiest, s.roomiestSince = [2]map[string]share.Amount{{}, s.roomiest[0]}, time.Now()
	}
	for _, dir := range s.dirs {
		free, _, _ := s.measure(dir) // it could be read a moment ago
		s.roomiest[0][dir] = larger(free, s.roomiest[0][dir])
	}
}

func larger(a, b share.Amount) share.Amount {
	return share.Amount{Items: max(a.Items, b.Items), Bytes: max(a.Bytes, b.Bytes)}
}

func (s *space) shortage() *shortage {
	short, _ := errors.AsType[*shortage](s.check())
	return short
}

// watch calls checked after its first verdict.
func (s *space) watch(ctx context.Context, checked func()) {
	defer checked()
	// A disk that is short at the start gets no benefit of the doubt.
	for shortSince := time.Now().Add(-doubtPatience); ctx.Err() == nil; checked() {
		began := time.Now()
		problem, mending := s.check(), false
		if short, is := errors.AsType[*shortage](problem); is {
			shortSince = cmp.Or(shortSince, began)
			mending = s.mend(ctx, short, began.Sub(shortSince) < doubtPatience) && time.Since(shortSince) < mendPatience
			problem = s.check()
		}
		if s.mending.Store(mending && problem != nil); problem == nil {
			shortSince = time.Time{}
			s.noteRoom()
		} else if mending {
			problem = nil
		}
		s.tell(problem)
		s.judged.Notify()
		// Measuring may take long, and a disk that something else has filled stays short.
		pause := spaceInterval
		if problem != nil {
			pause = max(pause, 4*time.Since(began))
		}
		loop.Sleep(ctx, pause)
	}
}

// mend makes room, and reports whether what it has given up will be enough. In doubt, it hopes that it will.
func (s *space) mend(ctx context.Context, short *shortage, inDoubt bool) bool {
	ctx, cancel := context.WithTimeout(ctx, mendPatience)
	defer cancel()
	// The caches keep a little for now, so that one who fills the disk does not empty them for all.
	if s.shrinkCaches(ctx, short.reserve); s.shortage() == nil {
		return true
	}
	claims := s.claims(ctx, short)
	if !short.explains(claims, larger(s.roomiest[0][short.dir], s.roomiest[1][short.dir])) {
		claims = cheapOnes(claims)
	}
	if user := short.fillerOf(claims); user != "" || !inDoubt {
		s.filler.Store(&filler{user, time.Now()})
	}
	// What was removed while it was being measured must count as free.
	s.shrinkCaches(ctx, short.reserve)
	now := s.shortage()
	if now == nil || now.device != short.device || now.inodes != short.inodes {
		return true
	}
	victims, enough := now.choose(claims)
	if !enough && inDoubt {
		return true
	}
	for _, victim := range victims {
		victim.giveUp()
	}
	if !enough {
		s.shrinkCaches(ctx, 0)
	}
	return enough
}

// await returns once no disk is short, or a shortage has been judged and again no longer holds.
func (s *space) await(ctx context.Context, again func() bool) {
	// The first verdict may have been under way already.
	for verdicts := 0; ctx.Err() == nil && s.check() != nil && (verdicts < 2 || again()); verdicts++ {
		select {
		case <-s.judged.Next():
		case <-ctx.Done():
		}
	}
}

// settle waits while room is being made, and returns the problem that is left.
func (s *space) settle(ctx context.Context) error {
	if s.check() == nil {
		return nil
	}
	s.await(ctx, s.mending.Load)
	return s.check()
}

// crowdsOut reports whether a disk is short, or just was, and not of a user's own doing.
func (s *space) crowdsOut(ctx context.Context, user string) bool {
	ctx, cancel := context.WithTimeout(ctx, mendPatience)
	defer cancel()
	began := time.Now()
	s.await(ctx, func() bool {
		last := s.filler.Load()
		return last == nil || last.at.Before(began)
	})
	last := s.filler.Load()
	return last != nil && last.user != user && (time.Since(last.at) < fillerMemory || s.check() != nil)
}

// excuse drops a refusal for want of room while the disk is short, which this check alone judges.
func (s *space) excuse(err error) error {
	if isNoRoom(err) && s.shortage() != nil {
		return nil
	}
	return err
}

func isNoRoom(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
