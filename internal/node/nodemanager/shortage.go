package nodemanager

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/base/units"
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

// explains reports whether claims come to at least half of what the disk has lost since it had so much free.
// If not, something else has filled it, however much a user holds.
func (s *shortage) explains(claims []claim, earlier share.Amount) bool {
	var held int64
	for _, c := range claims {
		held += s.of(c.taken)
	}
	return 2*held >= s.of(earlier)-(s.reserve-s.missing)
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

func cheapOnes(claims []claim) []claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return !c.cheap })
}

// choose returns the claims to give up. If all who hold much could not mend the disk, it spares their work.
func (s *shortage) choose(claims []claim) (victims []claim, enough bool) {
	var ledger share.Ledger
	missing, byUser := s.missing, map[string][]claim{}
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(s.of(b.taken), s.of(a.taken)) })
	cheap := cheapOnes(claims)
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
