package storereport

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
)

const (
	// maxUsers bounds a report, and the series of the metrics.
	maxUsers = 20
	// restPerRecord keeps the counting of a large store to about a hundredth of the time, however often it is asked for.
	restPerRecord = 20 * time.Microsecond
)

// census is what only a pass over all of the store's records can tell. It never changes.
type census struct {
	files, inputBytes int64
	onDisks, unmoved  share.Amount
	// held has what is sealed or shipped of each user who holds anything, and largest names those who hold most.
	held    map[string]int64
	largest []string
}

type censusCache struct {
	mu   sync.Mutex
	last *census
	// index is the entry at which it was taken.
	index     uint64
	restUntil time.Time
}

// of returns the census of a view, or of one that is a little older if the store is large.
func (c *censusCache) of(view *fsm.View, isWanted func(place string) bool) *census {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil || view.Meta().Index > c.index && time.Now().After(c.restUntil) {
		c.last, c.index = takeCensus(view, isWanted), view.Meta().Index
		c.restUntil = time.Now().Add(restPerRecord * time.Duration(view.FileCount()+view.SegmentCount()))
	}
	return c.last
}

func takeCensus(view *fsm.View, isWanted func(place string) bool) *census {
	c, byPlace := &census{}, map[string]share.Amount{}
	for o := range store.Objects(view) {
		byPlace[o.Place] = byPlace[o.Place].Plus(share.One(o.Size))
		if o.Segment.GetClass() == statepb.Segment_INPUT {
			c.inputBytes += fsm.WeighFile(o.Size)
		}
	}
	c.onDisks = byPlace[""]
	for place, amount := range byPlace {
		c.files += amount.Items
		if !isWanted(place) {
			c.unmoved = c.unmoved.Plus(amount)
		}
	}

	held := map[string]int64{}
	for segment := range view.Segments() {
		if !fsm.IsSealed(segment) {
			held[segment.User] = 0 // Only the leader knows its size.
		}
	}
	for user := range view.Consumers() {
		if own, _ := view.Consumed(user, fsm.Files); own.Bytes > 0 {
			held[user] = own.Bytes
		}
	}
	users := slices.SortedFunc(maps.Keys(held), func(a, b string) int { return cmp.Or(cmp.Compare(held[b], held[a]), strings.Compare(a, b)) })
	c.held, c.largest = held, users[:min(len(users), maxUsers)]
	return c
}
