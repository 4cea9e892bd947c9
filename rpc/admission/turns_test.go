package admission

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
)

func TestASeatHasOneTurnAndLeavesWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(highRate)
		g.turns.free = 1
		first, _ := g.Enter(List, "etl", 0)
		second, _ := g.Enter(List, "analyst", 0)
		if err := errors.Join(first.TakeTurn(t.Context()), first.TakeTurn(t.Context())); err != nil {
			t.Fatal(err)
		}
		if err := second.TakeTurn(t.Context()); err == nil || !strings.Contains(err.Error(), "user analyst have had their share") {
			t.Errorf("a call that waited too long got %v", err)
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if err := second.TakeTurn(ended); !errors.Is(err, context.Canceled) {
			t.Errorf("a call that gave up got %v", err)
		}
		second.Leave()
		first.Leave()
		if g.turns.free != 1 {
			t.Errorf("%d turns are free afterwards", g.turns.free)
		}
	})
}
