package serverlist

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// Answer is what came of asking one address.
type Answer[T any] struct {
	Address string
	Value   T
	Err     error
}

// AskAll asks every address at once, and returns the answers in the addresses' order. If enough is set and accepts
// an answer, the other questions are cancelled, so that a dead server costs no time.
func AskAll[T any](ctx context.Context, addresses []string, ask func(context.Context, string) (T, error), enough func(T) bool) []Answer[T] {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make([]Answer[T], len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			value, err := ask(ctx, address)
			answers[i] = Answer[T]{address, value, err}
			if err == nil && enough != nil && enough(value) {
				cancel()
			}
		})
	}
	asking.Wait()
	return answers
}

// A Search asks often at first, since an election is over in a moment, and then ever less.
const (
	firstPause   = 20 * time.Millisecond
	fastFor      = 3 * time.Second
	longestPause = 500 * time.Millisecond
)

// Leader is a server that claims to lead. The zero value is none.
type Leader struct {
	Address string
	Term    uint64
}

// Search asks the servers again and again until one of them leads.
type Search struct {
	// Servers is called for each round.
	Servers func() []string
	// TermLed asks one server, and returns the term that it leads, or 0.
	TermLed func(ctx context.Context, address string) uint64
	// LeastPause, which must be positive, lies between rounds. The first comes at a random time within it.
	LeastPause time.Duration
	// Wake, if set, brings the next round forward.
	Wake <-chan struct{}
}

// After returns the first server to say that it leads a later term than the given one, or none if ctx ends.
// A round passes over the servers that have yet to answer, so one that hangs delays no other.
func (s Search) After(ctx context.Context, term uint64) Leader {
	ctx, cancel := context.WithCancel(ctx)
	var questions sync.WaitGroup
	defer questions.Wait()
	defer cancel()
	answers, asking := make(chan Leader), map[string]bool{}
	began, nextRound := time.Now(), time.NewTimer(rand.N(s.LeastPause))
	defer nextRound.Stop()
	for {
		select {
		case <-ctx.Done():
			return Leader{}
		case answer := <-answers:
			if answer.Term > term {
				return answer
			}
			delete(asking, answer.Address)
			continue
		case <-s.Wake:
		case <-nextRound.C:
		}
		for _, address := range s.Servers() {
			if asking[address] {
				continue
			}
			asking[address] = true
			questions.Go(func() {
				select {
				case answers <- Leader{address, s.TermLed(ctx, address)}:
				case <-ctx.Done():
				}
			})
		}
		slowed := firstPause + max(time.Since(began)-fastFor, 0)/20
		nextRound.Reset(max(s.LeastPause, min(slowed, longestPause)))
	}
}
