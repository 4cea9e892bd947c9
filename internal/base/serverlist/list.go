// Package serverlist is how anything finds a cluster's servers: which addresses it knows and which to try next (List),
// what all of them say (AskAll), and which of them leads (Search). It speaks no protocol; its callers put the questions.
package serverlist

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// ignoreHintFor keeps a caller that cannot reach the leader from being sent back to it by every answer.
const ignoreHintFor = 5 * time.Second

// List holds the addresses that were configured, and those that a server last named. It is safe for concurrent use.
type List struct {
	seeds []string

	mu        sync.Mutex
	known     []string // the seeds first
	preferred string   // "" until there is a reason to prefer one
	failedAt  map[string]time.Time
}

// New returns a list that never forgets its seeds, of which there must be one.
func New(seeds []string) *List {
	return &List{seeds: seeds, known: Merge(seeds), failedAt: map[string]time.Time{}}
}

// Merge joins lists of addresses in order, without repeats and empty ones.
func Merge(lists ...[]string) (merged []string) {
	for _, address := range slices.Concat(lists...) {
		if address != "" && !slices.Contains(merged, address) {
			merged = append(merged, address)
		}
	}
	return merged
}

// IsSeed reports whether an address was configured.
func (l *List) IsSeed(address string) bool { return slices.Contains(l.seeds, address) }

// Learn replaces all addresses but the seeds.
func (l *List) Learn(addresses []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known = Merge(l.seeds, addresses)
}

// Next returns the address to try first.
func (l *List) Next() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.preferred, l.seeds[0])
}

// InOrder returns all addresses in the order in which to try them: the preferred one,
// those that the caller knows to be alive, and then the rest, by how long ago they last failed.
func (l *List) InOrder(alive ...string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Merge([]string{l.preferred}, alive, slices.SortedStableFunc(slices.Values(l.known), l.failedEarlier))
}

func (l *List) failedEarlier(a, b string) int { return l.failedAt[a].Compare(l.failedAt[b]) }

// Prefer makes an address the next.
func (l *List) Prefer(address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.preferred = address
}

// Answered notes that a server spoke, and follows its hint of the leader, if it gave one.
func (l *List) Answered(address, leader string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.failedAt, address)
	if leader != "" && time.Since(l.failedAt[leader]) > ignoreHintFor {
		l.preferred = leader
	}
}

// Failed moves on from a server, to the one whose last failure is oldest.
func (l *List) Failed(address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failedAt[address] = time.Now()
	if cmp.Or(l.preferred, l.seeds[0]) == address {
		l.preferred = slices.MinFunc(l.known, l.failedEarlier)
	}
}
