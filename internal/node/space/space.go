// Package space keeps a reserve free on a node's disks. Room is taken from the user who holds most,
// and a disk is the node's own problem only if that would not free enough.
package space

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/daemon/diskspace"
	"example.com/jobtracker/internal/node/folders"
)

const (
	// checkInterval is short, since a task can write a gigabyte in a second.
	checkInterval = 200 * time.Millisecond
	// reclaimTimeout is how long a disk may be short while room is being made, before that is a problem of the node's.
	reclaimTimeout = 10 * time.Second
	// unexplainedGrace is how long it may be short with nobody to blame, since a file that is being removed is in no folder.
	unexplainedGrace = 2 * time.Second
	// mostFreePeriod is how far back a shortage is traced, at least.
	mostFreePeriod = time.Hour
	// blamePeriod is how long after a shortage a task may still fail of it.
	blamePeriod = 5 * time.Second
)

// Occupant is what takes up the disks. Watch calls it with no lock held.
type Occupant interface {
	Claims(context.Context, *Survey) []Claim
	// ShrinkCaches drops cached files down to a size, and then waits until all that is given up has gone.
	ShrinkCaches(ctx context.Context, bytes int64)
}

// Space is safe for concurrent use. Only one goroutine may call Watch.
type Space struct {
	// Dirs has a folder on each disk.
	Dirs    []string
	layout  folders.Layout
	minFree int64

	reclaiming atomic.Bool
	checked    loop.Signal
	// blamed is from the latest shortage.
	blamed atomic.Pointer[blame]
	// searching has the IDs of the attempts whose files are being sought; see Survey.Outside.
	searching sync.Map

	// These belong to Watch. They hold the most that each disk has had free in this period, and in the one before.
	mostFree, mostFreeBefore map[string]share.Amount
	periodBegan              time.Time
}

// blame names the user who held most of a disk when it was short, or "" if none held much.
type blame struct {
	user string
	at   time.Time
}

// New takes the bytes to keep free, or 0 for the default.
func New(layout folders.Layout, minFree int64) *Space {
	return &Space{Dirs: []string{layout.Data, layout.Work("")}, layout: layout, minFree: minFree}
}

// Watch checks the disks and makes room until ctx ends. After each check it reports the node's own problem, or nil.
func (s *Space) Watch(ctx context.Context, occupant Occupant, report func(problem error)) {
	shortSince := time.Now().Add(-unexplainedGrace) // a disk that is short at the start gets no grace
	for ctx.Err() == nil {
		began := time.Now()
		problem, reclaiming := s.check(), false
		if short, is := errors.AsType[*shortage](problem); is {
			shortSince = cmp.Or(shortSince, began)
			hopeful := s.reclaim(ctx, occupant, short, began.Sub(shortSince) < unexplainedGrace)
			problem = s.check()
			reclaiming = problem != nil && hopeful && time.Since(shortSince) < reclaimTimeout
		}
		s.reclaiming.Store(reclaiming)
		if problem == nil {
			shortSince = time.Time{}
			s.noteMostFree()
		} else if reclaiming {
			problem = nil
		}
		report(problem)
		s.checked.Notify()
		// Measuring may take long, and a disk that something else has filled stays short.
		pause := checkInterval
		if problem != nil {
			pause = max(pause, 4*time.Since(began))
		}
		loop.Sleep(ctx, pause)
	}
}

// measure gives what is free on a folder's disk, and what should be.
func (s *Space) measure(dir string) (free, reserve share.Amount, err error) {
	var disk unix.Statfs_t
	err = unix.Statfs(dir, &disk)
	block := int64(disk.Bsize) //nolint:unconvert // Bsize's type differs by system
	return share.Amount{Items: int64(disk.Ffree), Bytes: int64(disk.Bavail) * block},
		share.Amount{Items: int64(min(1000, disk.Files/20)), Bytes: cmp.Or(s.minFree, min(1<<30, int64(disk.Blocks)*block/20))}, err
}

// check returns a *shortage, or why a disk cannot be asked.
func (s *Space) check() error {
	for _, dir := range s.Dirs {
		free, reserve, err := s.measure(dir)
		if err != nil {
			return fmt.Errorf("the disk of %s cannot be read: %w", dir, err)
		}
		short := &shortage{dir: dir, inodes: free.Bytes >= reserve.Bytes}
		if short.Of(free) < short.Of(reserve) {
			short.device, _ = deviceOf(dir) // if it has gone since, the next check says so
			short.reserve, short.missing = short.Of(reserve), short.Of(reserve.Minus(free))
			return short
		}
	}
	return nil
}

func (s *Space) shortage() *shortage {
	short, _ := errors.AsType[*shortage](s.check())
	return short
}

func (s *Space) noteMostFree() {
	if time.Since(s.periodBegan) > mostFreePeriod {
		s.mostFree, s.mostFreeBefore, s.periodBegan = map[string]share.Amount{}, s.mostFree, time.Now()
	}
	for _, dir := range s.Dirs {
		free, _, _ := s.measure(dir) // it could be read a moment ago
		s.mostFree[dir] = larger(free, s.mostFree[dir])
	}
}

func larger(a, b share.Amount) share.Amount {
	return share.Amount{Items: max(a.Items, b.Items), Bytes: max(a.Bytes, b.Bytes)}
}

// reclaim makes room, and reports whether what it has given up will be enough. Within the grace, it assumes so.
func (s *Space) reclaim(ctx context.Context, occupant Occupant, short *shortage, inGrace bool) bool {
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	// The caches keep a little for now, so that one who fills the disk does not empty them for all.
	occupant.ShrinkCaches(ctx, short.reserve)
	if s.shortage() == nil {
		return true
	}
	claims := occupant.Claims(ctx, s.newSurvey(short))
	if !short.isExplainedBy(claims, larger(s.mostFree[short.dir], s.mostFreeBefore[short.dir])) {
		claims = cheapOnes(claims)
	}
	if user := short.blames(claims); user != "" || !inGrace {
		s.blamed.Store(&blame{user, time.Now()})
	}
	// What was removed while it was being measured must count as free.
	occupant.ShrinkCaches(ctx, short.reserve)
	now := s.shortage()
	if now == nil || now.device != short.device || now.inodes != short.inodes {
		return true
	}
	victims, enough := now.choose(claims)
	if !enough && inGrace {
		return true
	}
	for _, victim := range victims {
		victim.GiveUp()
	}
	if !enough {
		occupant.ShrinkCaches(ctx, 0)
	}
	return enough
}

// await returns once no disk is short, or Watch has looked at the shortage and again no longer holds.
func (s *Space) await(ctx context.Context, again func() bool) {
	// The first check may have been under way already.
	for checks := 0; ctx.Err() == nil && s.check() != nil && (checks < 2 || again()); checks++ {
		select {
		case <-s.checked.Next():
		case <-ctx.Done():
		}
	}
}

// AwaitRoom waits while room is being made, and returns the problem that is left.
func (s *Space) AwaitRoom(ctx context.Context) error {
	if s.check() == nil {
		return nil
	}
	s.await(ctx, s.reclaiming.Load)
	return s.check()
}

// FilledByOthers reports whether a disk is short, or just was, and not of a user's own doing.
func (s *Space) FilledByOthers(ctx context.Context, user string) bool {
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	began := time.Now()
	s.await(ctx, func() bool {
		last := s.blamed.Load()
		return last == nil || last.at.Before(began)
	})
	last := s.blamed.Load()
	return last != nil && last.user != user && (time.Since(last.at) < blamePeriod || s.check() != nil)
}

// LeftBy says what an attempt that has ended has left outside its folders, if that explains a shortage for
// which nobody is blamed. Call it only after FilledByOthers has said yes.
func (s *Space) LeftBy(ctx context.Context, attempt Writer) (amount, place string, explains bool) {
	short := s.shortage()
	if short == nil || s.blamed.Load().user != "" {
		return "", "", false
	}
	left := s.newSurvey(short).Outside(ctx, attempt, nil, SearchTime)
	return short.Describe(left.named), left.Mostly, short.Of(left.named) >= short.reserve/2
}

// UnlessFull drops a refusal for want of room while the disk is short, since Watch reports that.
func (s *Space) UnlessFull(err error) error {
	if diskspace.IsFull(err) && s.shortage() != nil {
		return nil
	}
	return err
}
