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

// withdraw takes a call out of line, and reports false if it has got its turn meanwhile.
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

// TakeTurn waits until a call may do work that costs much CPU, and must be followed by EndTurn unless it fails.
// Such work gets half the processors: Go shares them evenly, so a crowd of it would starve Raft's heartbeats.
func (g *Gate) TakeTurn(ctx context.Context, class Class, user string) error {
	granted := g.turns.take(user)
	timer := time.NewTimer(turnTimeout)
	defer timer.Stop()
	select {
	case <-granted:
		return nil
	case <-timer.C:
	case <-ctx.Done():
	}
	if !g.turns.withdraw(user, granted) {
		return nil
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	return g.refuse(class, limits[class].retryAfter, "the listings of user %.128s have had their share of this server's turns; ask less often, or watch events instead", user)
}

// EndTurn lets the next in line go on.
func (g *Gate) EndTurn() { g.turns.end() }
