// Package admission decides which calls a busy server takes, so that too much work means
// a quick refusal with a time to retry, and never an election.
//
// Each class of call has room of its own, so none can crowd out another, and one user may fill only
// part of it. A decision takes an atomic add and one user's lock. A Gate is safe for concurrent use.
package admission

import (
	"context"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Class is a kind of call.
type Class int

// The classes. Control and Status are what an operator needs during an overload, and are subject to no rate.
const (
	Control Class = iota
	Status
	Change
	Read
	List
	Poll
	Watch
	Upload
	Bulk
	classes
)

var limits = [classes]struct {
	name string
	room int32
	// retryAfter is about how long it takes for room to appear.
	retryAfter time.Duration
}{
	Control: {"control", 256, 50 * time.Millisecond},
	Status:  {"status", 512, 50 * time.Millisecond},
	Change:  {"change", 8192, 100 * time.Millisecond},
	Read:    {"read", 2048, 100 * time.Millisecond},
	List:    {"list", 256, 500 * time.Millisecond},
	Poll:    {"poll", 12288, time.Second},
	Watch:   {"watch", 1024, time.Second},
	Upload:  {"upload", 256, 500 * time.Millisecond},
	Bulk:    {"bulk", 4, time.Second},
}

const (
	// DefaultUserRate is in calls a second. A second's worth may come at once.
	DefaultUserRate = 50_000
	// A change takes one place, and another for each changeBytes of its request, up to maxChangePlaces.
	// So changes cannot fill the log's queue, and a kill waits behind a bounded amount of work.
	changeBytes     = 128
	maxChangePlaces = 1024
	// userSlots bounds memory however many users there are. The few that share a slot share its limits.
	userSlots = 4096
	// turnPatience is how long a call waits for its turn.
	turnPatience = 2 * time.Second
)

// Refusal says that a call was not taken.
type Refusal struct {
	Message    string
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return r.Message }

// Gate belongs to one server.
type Gate struct {
	rate    int
	began   time.Time
	seed    maphash.Seed
	turns   chan struct{}
	taken   [classes]atomic.Int32
	refused [classes]atomic.Int64
	users   [userSlots]user
}

type user struct {
	mu    sync.Mutex
	taken [classes]int32
	// paidUntil is when, since Gate.began, the calls so far will have been earned at the rate.
	paidUntil time.Duration
}

// New returns a gate that allows each user a rate of calls a second.
func New(userRate int) *Gate {
	return &Gate{rate: userRate, began: time.Now(), seed: maphash.MakeSeed(), turns: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
}

// Seat is an admitted call's room. It is for one goroutine.
type Seat struct {
	gate   *Gate
	user   *user
	name   string
	class  Class
	places int32
}

func placesFor(class Class, requestBytes int64) int32 {
	if class != Change {
		return 1
	}
	return int32(min(1+max(requestBytes, 0)/changeBytes, maxChangePlaces))
}

// Enter admits a call, which must Leave, or refuses it. requestBytes is negative if unknown.
func (g *Gate) Enter(class Class, name string, requestBytes int64) (Seat, *Refusal) {
	s := Seat{gate: g, user: &g.users[maphash.String(g.seed, name)%userSlots], name: name, class: class}
	u, now := s.user, time.Since(g.began)
	u.mu.Lock()
	defer u.mu.Unlock()
	paidUntil, rated := max(u.paidUntil, now)+time.Second/time.Duration(g.rate), class > Status
	if rated && paidUntil-now > time.Second {
		return Seat{}, g.refuse(class, max(paidUntil-now-time.Second, 10*time.Millisecond), "user %.128s is over the limit of %d calls a second; slow down, or submit in batches", name, g.rate)
	}
	if refusal := s.take(placesFor(class, requestBytes)); refusal != nil {
		return Seat{}, refusal
	}
	if rated {
		u.paidUntil = paidUntil
	}
	return s, nil
}

// Grow takes the room for a request that proves larger than it said. The call must Leave even if this is refused.
func (s *Seat) Grow(requestBytes int64) *Refusal {
	more := placesFor(s.class, requestBytes) - s.places
	if more <= 0 {
		return nil
	}
	s.user.mu.Lock()
	defer s.user.mu.Unlock()
	return s.take(more)
}

// take needs the user's lock.
func (s *Seat) take(places int32) *Refusal {
	g, limit := s.gate, limits[s.class]
	if s.user.taken[s.class]+places > limit.room-limit.room/4 {
		return g.refuse(s.class, limit.retryAfter, "user %.128s has three quarters of this server's room for %s calls, which is the limit; make fewer at once", s.name, limit.name)
	}
	if g.taken[s.class].Add(places) > limit.room {
		g.taken[s.class].Add(-places)
		return g.refuse(s.class, limit.retryAfter, "this server has as many %s calls under way as it takes; try again shortly", limit.name)
	}
	s.user.taken[s.class] += places
	s.places += places
	return nil
}

// Leave gives the room back.
func (s *Seat) Leave() {
	s.gate.taken[s.class].Add(-s.places)
	s.user.mu.Lock()
	s.user.taken[s.class] -= s.places
	s.user.mu.Unlock()
}

// refuse spreads the times to retry, so that those refused together do not return together.
func (g *Gate) refuse(class Class, wait time.Duration, format string, args ...any) *Refusal {
	g.refused[class].Add(1)
	return &Refusal{fmt.Sprintf(format, args...), wait + rand.N(wait)}
}

// TakeTurn waits for leave to do work that costs much CPU, and must be followed by EndTurn unless it fails.
// Such work gets half the processors: Go shares them evenly, so a crowd of it would starve Raft's heartbeats.
func (g *Gate) TakeTurn(ctx context.Context, class Class) error {
	select {
	case g.turns <- struct{}{}:
		return nil
	default:
	}
	timer := time.NewTimer(turnPatience)
	defer timer.Stop()
	select {
	case g.turns <- struct{}{}:
		return nil
	case <-timer.C:
		return g.refuse(class, limits[class].retryAfter, "this server is busy with other listings; ask less often, or watch events instead")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// EndTurn lets the next in line go on.
func (g *Gate) EndTurn() { <-g.turns }

// Load is one class's figures.
type Load struct {
	Class                string
	Taken, Room, Refused int64
}

// Loads returns the figures of every class.
func (g *Gate) Loads() []Load {
	loads := make([]Load, classes)
	for class, limit := range limits {
		loads[class] = Load{limit.name, int64(g.taken[class].Load()), int64(limit.room), g.refused[class].Load()}
	}
	return loads
}
