package serverlist

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAListFollowsHintsButNotToAServerThatJustFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := New([]string{"a", "b", "a"})
		want := func(order ...string) {
			t.Helper()
			if got := list.InOrder(); !slices.Equal(got, order) || list.Next() != order[0] {
				t.Fatalf("the order is %v and the next %s; want %v", got, list.Next(), order)
			}
		}
		list.Learn([]string{"gone"})
		list.Learn([]string{"c", "", "b"})
		want("a", "b", "c")
		list.Failed("a")
		want("b", "c", "a")
		list.Answered("b", "a")
		want("b", "c", "a")
		time.Sleep(ignoreHintFor + 1)
		list.Answered("b", "a")
		want("a", "b", "c")
	})
}

func TestAServerThatHangsHoldsUpNoQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, servers := time.Now(), []string{"hung", "old", "new"}
		termLed := func(ctx context.Context, address string) uint64 {
			switch {
			case address == "hung":
				<-ctx.Done()
			case address == "old":
				return 1
			case time.Since(began) >= time.Second:
				return 2
			}
			return 0
		}
		search := Search{Servers: func() []string { return servers }, TermLed: termLed, LeastPause: time.Millisecond}
		if found := search.After(t.Context(), 1); found != (Leader{"new", 2}) || time.Since(began) > time.Second+firstPause {
			t.Errorf("found %v after %v", found, time.Since(began))
		}

		ask := func(ctx context.Context, address string) (uint64, error) { return termLed(ctx, address), ctx.Err() }
		answers := AskAll(t.Context(), servers, ask, func(term uint64) bool { return term == 2 })
		if answers[0].Err == nil || answers[2] != (Answer[uint64]{Address: "new", Value: 2}) {
			t.Errorf("the answers are %v", answers)
		}
	})
}
