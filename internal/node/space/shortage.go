package space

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

// Of gives an amount in the measure that is short.
func (s *shortage) Of(a share.Amount) int64 {
	if s.inodes {
		return a.Items
	}
	return a.Bytes
}

// Describe puts such an amount in words.
func (s *shortage) Describe(a share.Amount) string {
	if s.inodes {
		return fmt.Sprintf("%d files", a.Items)
	}
	return units.Bytes(a.Bytes)
}

// holdsMost returns the user who does, unless that is too little to blame. The usage counts the short measure as bytes.
func (s *shortage) holdsMost(usage *share.Usage) (user string, found bool) {
	user, found = usage.MustGiveUp(share.Amount{})
	if held, _ := usage.Held(user); !found || held.Bytes < s.reserve/2 {
		return "", false
	}
	return user, true
}

// isExplainedBy reports whether claims come to at least half of what the disk has lost since it had so much free.
// If not, something else has filled it, however much a user holds.
func (s *shortage) isExplainedBy(claims []Claim, earlier share.Amount) bool {
	var held int64
	for _, c := range claims {
		held += s.Of(c.Taken)
	}
	return 2*held >= s.Of(earlier)-(s.reserve-s.missing)
}

func (s *shortage) blames(claims []Claim) string {
	var usage share.Usage
	for _, c := range claims {
		usage.Add(c.User, share.Amount{Bytes: s.Of(c.Taken)})
	}
	user, _ := s.holdsMost(&usage)
	return user
}

// Covers reports whether a path is on the disk.
func (s *shortage) Covers(path string) bool {
	device, err := deviceOf(path)
	return err == nil && device == s.device
}

func deviceOf(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return uint64(stat.Dev), err //nolint:unconvert // Dev's type differs by system
}

// Claim is what a user holds of a disk in one place.
type Claim struct {
	User  string
	Taken share.Amount
	// GiveUp has it freed. It is nil for what is on its way out already.
	GiveUp func()
	// Cheap says that no work is lost with it.
	Cheap bool
}

func cheapOnes(claims []Claim) []Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return !c.Cheap })
}

// choose returns the claims to give up. If all who hold much could not free enough, it spares their work.
func (s *shortage) choose(claims []Claim) (victims []Claim, enough bool) {
	var usage share.Usage
	missing, byUser := s.missing, map[string][]Claim{}
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Compare(s.Of(b.Taken), s.Of(a.Taken)) })
	cheap := cheapOnes(claims)
	for _, c := range slices.Concat(cheap, slices.DeleteFunc(claims, func(c Claim) bool { return c.Cheap })) {
		if c.GiveUp == nil {
			missing -= s.Of(c.Taken)
		} else {
			usage.Add(c.User, share.Amount{Bytes: s.Of(c.Taken)})
			byUser[c.User] = append(byUser[c.User], c)
		}
	}
	for missing > 0 {
		user, found := s.holdsMost(&usage)
		if !found {
			return cheap, false
		}
		victim := byUser[user][0]
		victims, byUser[user], missing = append(victims, victim), byUser[user][1:], missing-s.Of(victim.Taken)
		usage.Release(user, share.Amount{Bytes: s.Of(victim.Taken)})
	}
	return victims, true
}
