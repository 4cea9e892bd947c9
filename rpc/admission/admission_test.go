package admission

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// highRate is a rate of calls that no test reaches.
const highRate = 50_000

func fill(g *Gate, class Class, user string, bytes int64) (seats []Seat, refusal *Refusal) {
	for {
		seat, refusal := g.Enter(class, user, bytes)
		if refusal != nil {
			return seats, refusal
		}
		seats = append(seats, seat)
	}
}

func TestOneUserLeavesRoomForOthersAndForOtherClasses(t *testing.T) {
	g := New(highRate)
	own, refusal := fill(g, Change, "etl", 50)
	if len(own) != 6144 || !strings.Contains(refusal.Message, "user etl") || refusal.RetryAfter <= 0 {
		t.Fatalf("one user got %d places, then %+v", len(own), refusal)
	}
	others, refusal := fill(g, Change, "analyst", 50)
	if len(others) != 1536 || !strings.Contains(refusal.Message, "user analyst") {
		t.Fatalf("another got %d places, then %+v", len(others), refusal)
	}
	if third, refusal := g.Enter(Change, "reports", 50); refusal != nil {
		t.Errorf("two users left a third no room: %v", refusal)
	} else {
		third.Leave()
	}
	for _, class := range []Class{Admin, Control, Status, Read} {
		if _, refusal := g.Enter(class, "etl", 50); refusal != nil {
			t.Errorf("class %d is refused: %v", class, refusal)
		}
	}
	for _, seat := range append(own, others...) {
		seat.Leave()
	}
	if load := g.Loads()[Change]; load.Taken != 0 || load.Refused != 2 {
		t.Errorf("afterwards: %+v", load)
	}
	if large, _ := fill(g, Change, "etl", 4<<20); len(large) != 6 {
		t.Errorf("%d of the largest requests are taken at once, want 6", len(large))
	}
}

func TestTheRateHoldsAndItsTimeToRetryIsEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(10)
		burst, refusal := fill(g, Read, "etl", 0)
		if len(burst) != 10 || !strings.Contains(refusal.Message, "10 calls a second") {
			t.Fatalf("a burst of %d, then %+v", len(burst), refusal)
		}
		if _, refusal := g.Enter(Control, "etl", 0); refusal != nil {
			t.Errorf("a kill is refused: %v", refusal)
		}
		time.Sleep(refusal.RetryAfter)
		if _, refusal := g.Enter(Read, "etl", 0); refusal != nil {
			t.Errorf("after the time to retry: %v", refusal)
		}
		time.Sleep(time.Hour)
		if saved, _ := fill(g, Read, "etl", 0); len(saved) != 10 {
			t.Errorf("an idle hour saved up %d calls, want 10", len(saved))
		}
	})
}

func listing(g *Gate, user string) *Seat { return &Seat{gate: g, class: List, user: user} }

func TestACallThatGetsNoTurnIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(highRate)
		for range g.turns.free {
			if err := listing(g, "etl").TakeTurn(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if _, refused := errors.AsType[*Refusal](listing(g, "etl").TakeTurn(t.Context())); !refused {
			t.Fatal("a call got a turn beyond the limit")
		}
		time.AfterFunc(time.Second, g.turns.end)
		if err := listing(g, "etl").TakeTurn(t.Context()); err != nil {
			t.Errorf("a turn that ended was not passed on: %v", err)
		}
	})
}

func TestLargeRequestsAndRepliesAreSharedByTheirBytes(t *testing.T) {
	g := New(highRate)
	own, refusal := fill(g, Poll, "etl", 4<<20)
	if len(own) != 48 || !strings.Contains(refusal.Message, "user etl has 192 MiB of requests and replies") {
		t.Fatalf("%d calls, then %+v", len(own), refusal)
	}
	small, _ := g.Enter(Read, "etl", 100)
	other, _ := g.Enter(Read, "analyst", 100)
	if small.TakeMemory(1<<20) == nil || other.TakeMemory(1<<20) != nil {
		t.Error("the wrong user's reply was refused")
	}
	if own[0].Leave(); small.TakeMemory(1<<20) != nil {
		t.Error("a call that left kept its memory")
	}
}

func TestTurnsGoRoundTheUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(highRate)
		g.turns.free = 0
		served := make(chan string, 200)
		for _, user := range append(slices.Repeat([]string{"etl"}, 190), "analyst", "analyst") {
			go func() {
				if listing(g, user).TakeTurn(t.Context()) == nil {
					served <- user
				}
			}()
			synctest.Wait()
		}
		for _, want := range []string{"etl", "analyst", "etl", "analyst", "etl", "etl"} {
			if g.turns.end(); <-served != want {
				t.Fatalf("it was the turn of %s", want)
			}
		}
		time.Sleep(turnTimeout)
		synctest.Wait()
		if g.turns.end(); g.turns.free != 1 || len(g.turns.waiting) != 0 {
			t.Errorf("calls that gave up are still in line: %v", g.turns.users)
		}
	})
}

func BenchmarkEnterAndLeave(b *testing.B) {
	g := New(1e9)
	for b.Loop() {
		if seat, refusal := g.Enter(Change, "etl", 50); refusal == nil {
			seat.Leave()
		}
	}
}
