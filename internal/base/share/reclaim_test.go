package share_test

import (
	"strings"
	"testing"

	"example.com/jobtracker/internal/base/share"
)

func TestReclaimTakesTheOldestOfWhoeverHoldsMost(t *testing.T) {
	// A thing is its user's letter and its age. One with a "!" is in use.
	for things, want := range map[string]string{
		"a1 b1 b2":              "",
		"a1 b1 b2 b3 b4":        "b1 b2",
		"a1 a2 a3 b1 b2 b3":     "a1 b1 a2",
		"a1 b1! b2 b3":          "b2",
		"a1 b1! b2! b3! b4! b5": "b5",
	} {
		var given []string
		share.Reclaim(strings.Fields(things), share.Amount{Items: share.Unlimited, Bytes: 30},
			func(thing string) (string, share.Amount) { return thing[:1], share.One(10) },
			func(thing string) bool {
				if !strings.HasSuffix(thing, "!") {
					given = append(given, thing)
				}
				return !strings.HasSuffix(thing, "!")
			})
		if got := strings.Join(given, " "); got != want {
			t.Errorf("of %s, gave up %q, want %q", things, got, want)
		}
	}
}
