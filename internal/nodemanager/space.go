package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/loop"
	"example.com/jobtracker/internal/share"
	"example.com/jobtracker/internal/units"
)

const (
	// spaceInterval is short, since a task can write a gigabyte in a second.
	spaceInterval = 200 * time.Millisecond
	// mendPatience is how long a disk may be short while room is being made, before that is a problem of the node's.
	mendPatience = 10 * time.Second
	// fillerMemory is how long after a shortage a task may still fail of it.
	fillerMemory = 5 * time.Second
)

// shortage is a disk with less free than its reserve, of bytes or else of inodes.
type shortage struct {
	dir    string
	device uint64
	inodes bool
	// reserve and missing are in the measure that is short.
	reserve, missing int64
}

// Error has no figure that changes, since each change of it is sent to the whole cluster.
func (s *shortage) Error() string {
	if s.inodes {
		return fmt.Sprintf("the disk of %s is full: it has almost no inodes left", s.dir)
	}
	return fmt.Sprintf("the disk of %s is full: less than %s is free", s.dir, units.Bytes(s.reserve))
}

// of gives an amount in the measure that is short.
func (s *shortage) of(a share.Amount) int64 {
	if s.inodes {
		return a.Items
	}
	return a.Bytes
}

func (s *shortage) describe(a share.Amount) string {
	if s.inodes {
		return fmt.Sprintf("%d files", a.Items)
	}
	return units.Bytes(a.Bytes)
}

// holdsMost returns the user who does, unless that is too little to blame. The ledger counts the short measure as bytes.
func (s *shortage) holdsMost(ledger *share.Ledger) (user string, found bool) {
	user, found = ledger.MustGiveUp(share.Amount{})
	if held, _ := ledger.Held(user); !found || held.Bytes < s.reserve/2 {
		return "", false
	}
	return user, true
}

func (s *shortage) fillerOf(claims []claim) string {
	var ledger share.Ledger
	for _, c := range claims {
		ledger.Add(c.user, share.Amount{Bytes: s.of(c.taken)})
	}
	user, _ := s.holdsMost(&ledger)
	return user
}

func (s *shortage) covers(path string) bool {
	device, err := deviceOf(path)
	return err == nil && device == s.device
}

func deviceOf(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return uint64(stat.Dev), err //nolint:unconvert // Dev's type differs by system
}

// claim is what a user holds of a disk in one place.
type claim struct {
	user  string
	taken share.Amount
	// giveUp has it freed. It is nil for what is on its way out already.
	giveUp func()
	// cheap says that no work is lost with it.
	cheap bool
}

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
}

// filler is the user who held most of a disk when it was short, or "" if none held much.
type filler struct {
	user string
	at   time.Time
}

// check returns a *shortage, or why a disk cannot be asked.
func (s *space) check() error {
	for _, dir := range s.dirs {
		var disk unix.Statfs_t
		device, err := deviceOf(dir)
		if err = cmp.Or(err, unix.Statfs(dir, &disk)); err != nil {
			return fmt.Errorf("the disk of %s cannot be read: %w", dir, err)
		}
		block := int64(disk.Bsize) //nolint:unconvert // Bsize's type differs by system
		if free, reserve := int64(disk.Bavail)*block, cmp.Or(s.minFree, min(1<<30, int64(disk.Blocks)*block/20)); free < reserve {
			return &shortage{dir, device, false, reserve, reserve - free}
		}
		if free, reserve := int64(disk.Ffree), int64(min(1000, disk.Files/20)); free < reserve {
			return &shortage{dir, device, true, reserve, reserve - free}
		}
	}
	return nil
}

func (s *space) shortage() *shortage {
	short, _ := errors.AsType[*shortage](s.check())
	return short
}

// watch calls checked after its first verdict.
func (s *space) watch(ctx context.Context, checked func()) {
	defer checked()
	for lastWell := time.Now(); ctx.Err() == nil; checked() {
		began := time.Now()
		problem, mending := s.check(), false
		if short, is := errors.AsType[*shortage](problem); is {
			mending = s.mend(ctx, short) && time.Since(lastWell) < mendPatience
			problem = s.check()
		}
		if s.mending.Store(mending && problem != nil); problem == nil {
			lastWell = time.Now()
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
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// mend makes room, and reports whether what it has given up will be enough.
func (s *space) mend(ctx context.Context, short *shortage) bool {
	ctx, cancel := context.WithTimeout(ctx, mendPatience)
	defer cancel()
	// The caches keep a little for now, so that one who fills the disk does not empty them for all.
	if s.shrinkCaches(ctx, short.reserve); s.shortage() == nil {
		return true
	}
	claims := s.claims(ctx, short)
	s.filler.Store(&filler{short.fillerOf(claims), time.Now()})
	// What was removed while it was being measured must count as free.
	s.shrinkCaches(ctx, short.reserve)
	now := s.shortage()
	if now == nil || now.device != short.device || now.inodes != short.inodes {
		return true
	}
	victims, enough := now.choose(claims)
	for _, victim := range victims {
		victim.giveUp()
	}
	if !enough {
		s.shrinkCaches(ctx, 0)
	}
	return enough
}

// choose returns the claims to give up. If all who hold much could not mend the disk, it spares their work.
func (s *shortage) choose(claims []claim) (victims []claim, enough bool) {
	var ledger share.Ledger
	missing, byUser := s.missing, map[string][]claim{}
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(s.of(b.taken), s.of(a.taken)) })
	cheap := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return !c.cheap })
	for _, c := range slices.Concat(cheap, slices.DeleteFunc(claims, func(c claim) bool { return c.cheap })) {
		if c.giveUp == nil {
			missing -= s.of(c.taken)
		} else {
			ledger.Add(c.user, share.Amount{Bytes: s.of(c.taken)})
			byUser[c.user] = append(byUser[c.user], c)
		}
	}
	for missing > 0 {
		user, found := s.holdsMost(&ledger)
		if !found {
			return cheap, false
		}
		victim := byUser[user][0]
		victims, byUser[user], missing = append(victims, victim), byUser[user][1:], missing-s.of(victim.taken)
		ledger.Release(user, share.Amount{Bytes: s.of(victim.taken)})
	}
	return victims, true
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
	s.await(ctx, func() bool { return false })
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
