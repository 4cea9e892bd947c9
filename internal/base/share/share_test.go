package share

import (
	"fmt"
	"strings"
	"testing"
)

var files = Pool{Name: "files", Limit: Amount{1000, 1 << 30}, Remedy: "delete some"}

func flood(l *Usage, each Amount, users ...string) {
	for took := true; took; {
		took = false
		for _, user := range users {
			took = l.Take(files, user, each) == nil || took
		}
	}
}

func TestOneUserGetsThreeQuartersInItemsAndInBytes(t *testing.T) {
	for each, want := range map[Amount]string{
		One(1):       "user ann has 750 files, and 1 more would pass their share, which is now 750 of the limit of 1000; delete some",
		One(4 << 20): "user ann has 768 MiB of files, and 4 MiB more would pass their share, which is now 768 MiB of the limit of 1 GiB; delete some",
	} {
		var l Usage
		flood(&l, each, "ann")
		if err := l.Take(files, "ann", each); fmt.Sprint(err) != want {
			t.Errorf("got %v", err)
		}
		if err := l.Take(files, "bob", each); err != nil {
			t.Error(err)
		}
	}
}

func TestManyWhoFloodGetEqualPartsAndLeaveSome(t *testing.T) {
	var l Usage
	users := strings.Fields("a b c d e f g h i j")
	flood(&l, One(1), users...)
	for _, user := range users {
		if own, _ := l.Held(user); own.Items < 96 || own.Items > 98 {
			t.Errorf("%s has %d", user, own.Items)
		}
	}
	if err := l.Take(files, "newcomer", Amount{Items: 20}); err != nil {
		t.Error(err)
	}
}

func TestAHugeRequestDoesNotOverflow(t *testing.T) {
	var l Usage
	l.Add("ann", One(10))
	if l.Take(files, "ann", One(Unlimited)) == nil {
		t.Error("it was admitted")
	}
}

func TestRoomIsTakenFromWhoeverHoldsMost(t *testing.T) {
	var l Usage
	l.Add("many", Amount{90, 10})
	l.Add("large", Amount{10, 90})
	for limit, want := range map[Amount]string{{100, 100}: "", {99, 100}: "many", {100, 99}: "large"} {
		if user, over := l.MustGiveUp(limit); user != want || over != (want != "") {
			t.Errorf("under %v: %q, %v", limit, user, over)
		}
	}
	l.Release("many", Amount{90, 10})
	if own, total := l.Held("many"); own != (Amount{}) || total != (Amount{10, 90}) {
		t.Errorf("%v of %v", own, total)
	}
}
