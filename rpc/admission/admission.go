// Package admission decides which calls a busy server takes, so that too much work means
// a quick refusal with a time to retry, and never an election.
//
// Each class of call has room of its own, so none can crowd out another, and each user has a share
// of it. A Gate is safe for concurrent use.
package admission

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/share"
)

// Class is a kind of call.
type Class int

// The classes. The first three are what an operator needs during an overload, and are subject to no rate.
const (
	// Admin is an admin's control calls, which no user's can crowd out.
	Admin Class = iota
	Control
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
	room int64
	// retryAfter is about how long it takes for room to appear.
	retryAfter time.Duration
}{
	Admin:   {"admin", 256, 50 * time.Millisecond},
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
	// A change takes one place, and another for each changeBytes of its request, up to maxChangePlaces.
	// So changes cannot fill the log's queue, and a kill waits behind a bounded amount of work.
	changeBytes     = 128
	maxChangePlaces = 1024
	// The requests and replies of other calls share maxMemoryBytes of memory, if they are over smallBytes.
	smallBytes     = 16 << 10
	maxMemoryBytes = 256 << 20
)

// Refusal says that a call was not taken.
type Refusal struct {
	Message    string
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return r.Message }

// Gate belongs to one server.
type Gate struct {
	pools   [classes]share.Pool
	taken   [classes]share.Usage
	refused [classes]atomic.Int64
	memory  share.Usage
	turns   turns

	rate  int
	began time.Time
	mu    sync.Mutex
	// earnedAt is when, since began, each user's calls so far will have been earned at the rate.
	earnedAt map[string]time.Duration
	swept    time.Duration
}

// New returns a gate that allows each user a rate of calls a second. A second's worth may come at once.
func New(userRate int) *Gate {
	g := &Gate{rate: userRate, began: time.Now(), earnedAt: map[string]time.Duration{}}
	g.turns.free, g.turns.waiting = max(runtime.GOMAXPROCS(0)/2, 1), map[string][]chan struct{}{}
	for class, limit := range limits {
		g.pools[class] = share.Pool{Name: "places for " + limit.name + " calls on this server", Limit: share.Amount{Items: limit.room}, Remedy: "make fewer at once"}
	}
	return g
}

// Seat is an admitted call's room. It is for one goroutine.
type Seat struct {
	gate        *Gate
	user        string
	class       Class
	places      int64
	memoryBytes int64
	hasTurn     bool
}

var memoryPool = share.Pool{Name: "requests and replies on this server", Limit: share.Amount{Items: share.Unlimited, Bytes: maxMemoryBytes}, Remedy: "make fewer calls at once, and read their replies"}

func placesFor(class Class, requestBytes int64) int64 {
	if class != Change {
		return 1
	}
	return min(1+max(requestBytes, 0)/changeBytes, maxChangePlaces)
}

// Enter admits a call, which must Leave, or refuses it. requestBytes is negative if unknown.
func (g *Gate) Enter(class Class, user string, requestBytes int64) (Seat, *Refusal) {
	s := Seat{gate: g, user: user, class: class}
	if refusal := s.Grow(requestBytes); refusal != nil {
		s.Leave()
		return Seat{}, refusal
	}
	if class > Status {
		if wait := g.limitRate(user); wait > 0 {
			s.Leave()
			return Seat{}, g.refuse(class, max(wait, 10*time.Millisecond), "user %.128s is over the limit of %d calls a second; slow down, or submit in batches", user, g.rate)
		}
	}
	return s, nil
}

// limitRate counts a call against its user's rate, or returns how long they must wait.
func (g *Gate) limitRate(user string) (wait time.Duration) {
	now := time.Since(g.began)
	g.mu.Lock()
	defer g.mu.Unlock()
	if now-g.swept > time.Second {
		g.swept = now
		maps.DeleteFunc(g.earnedAt, func(_ string, until time.Duration) bool { return until < now })
	}
	until := max(g.earnedAt[user], now) + time.Second/time.Duration(g.rate)
	wait = until - now - time.Second
	if wait <= 0 {
		g.earnedAt[user] = until
	}
	return wait
}

// Grow takes the room for a request that proves larger than it said. The call must Leave even if this is refused.
func (s *Seat) Grow(requestBytes int64) *Refusal {
	if s.class != Change && s.class != Upload {
		if refusal := s.TakeMemory(requestBytes); refusal != nil {
			return refusal
		}
	}
	more := placesFor(s.class, requestBytes) - s.places
	if more <= 0 {
		return nil
	}
	if err := s.gate.taken[s.class].Take(s.gate.pools[s.class], s.user, share.Amount{Items: more}); err != nil {
		return s.gate.refuse(s.class, limits[s.class].retryAfter, "%v", err)
	}
	s.places += more
	return nil
}

// TakeMemory takes the memory for a request or a reply, which a slow caller can make the server keep.
func (s *Seat) TakeMemory(bytes int64) *Refusal {
	if bytes <= max(s.memoryBytes, smallBytes) {
		return nil
	}
	// A size that is only stated may be anything. The largest real ones pass for a user who holds nothing else.
	more := min(bytes, maxMemoryBytes/4) - s.memoryBytes
	if err := s.gate.memory.Take(memoryPool, s.user, share.Amount{Bytes: more}); err != nil {
		return s.gate.refuse(s.class, limits[s.class].retryAfter, "%v", err)
	}
	s.memoryBytes += more
	return nil
}

// Leave gives the room back.
func (s *Seat) Leave() {
	s.EndTurn()
	s.gate.taken[s.class].Release(s.user, share.Amount{Items: s.places})
	if s.memoryBytes > 0 {
		s.gate.memory.Release(s.user, share.Amount{Bytes: s.memoryBytes})
	}
}

// refuse spreads the times to retry, so that those refused together do not return together.
func (g *Gate) refuse(class Class, wait time.Duration, format string, args ...any) *Refusal {
	g.refused[class].Add(1)
	return &Refusal{fmt.Sprintf(format, args...), wait + rand.N(wait)}
}

// Load is one class's figures.
type Load struct {
	Class                string
	Taken, Room, Refused int64
}

// Loads returns the figures of every class.
func (g *Gate) Loads() []Load {
	loads := make([]Load, classes)
	for class, limit := range limits {
		_, taken := g.taken[class].Held("")
		loads[class] = Load{limit.name, taken.Items, limit.room, g.refused[class].Load()}
	}
	return loads
}
