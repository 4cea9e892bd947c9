package admission

import (
	"context"
	"slices"
	"sync"
	"time"
)

// turnTimeout is how long a call waits for its turn.
const turnTimeout = 2 * time.Second

// turns lets a few calls work at once. Those that wait are served a user at a time, in rotation,
// so a call waits for one turn of each other user, however many calls they have.
type turns struct {
	mu   sync.Mutex
	free int
	// users lists those with calls that wait, the next to be served first.
	users   []string
	waiting map[string][]chan struct{}
}

// take returns a channel that is closed when the call has a turn.
func (t *turns) take(user string) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	granted := make(chan struct{})
	if t.free > 0 {
		t.free--
		close(granted)
		return granted
	}
	if len(t.waiting[user]) == 0 {
		t.users = append(t.users, user)
	}
	t.waiting[user] = append(t.waiting[user], granted)
	return granted
}

// withdraw takes a call out of line, and reports false if it has its turn.
func (t *turns) withdraw(user string, call chan struct{}) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.Index(t.waiting[user], call)
	if i < 0 {
		return false
	}
	t.waiting[user] = slices.Delete(t.waiting[user], i, i+1)
	if len(t.waiting[user]) == 0 {
		delete(t.waiting, user)
		t.users = slices.DeleteFunc(t.users, func(other string) bool { return other == user })
	}
	return true
}

func (t *turns) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.users) == 0 {
		t.free++
		return
	}
	user := t.users[0]
	close(t.waiting[user][0])
	t.users, t.waiting[user] = t.users[1:], t.waiting[user][1:]
	if len(t.waiting[user]) > 0 {
		t.users = append(t.users, user)
	} else {
		delete(t.waiting, user)
	}
}

// TakeTurn waits until the call may do work that costs much CPU, unless it has a turn already. Such work gets
// half the processors: Go shares them evenly, so a crowd of it would starve Raft's heartbeats.
func (s *Seat) TakeTurn(ctx context.Context) error {
	if s.hasTurn {
		return nil
	}
	granted := s.gate.turns.take(s.user)
	select {
	case <-granted:
	case <-time.After(turnTimeout):
	case <-ctx.Done():
	}
	s.hasTurn = !s.gate.turns.withdraw(s.user, granted)
	switch {
	case s.hasTurn:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return s.gate.refuse(s.class, limits[s.class].retryAfter, "the listings of user %.128s have had their share of this server's turns; ask less often, or watch events instead", s.user)
}

// EndTurn lets the next in line go on, if the call has a turn.
func (s *Seat) EndTurn() {
	if s.hasTurn {
		s.hasTurn = false
		s.gate.turns.end()
	}
}
