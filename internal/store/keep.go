package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/store/replica"
)

// A backup reads one state's files for as long as that takes, while the store goes on merging, dropping and moving them.
// So it has every server keep those files, on its disk and, should it come to lead, under --store.

// KeepPath is where KeepHandler must be served.
const KeepPath = "/internal/keep"

const (
	// keepLife ends the keep of a server that has died. Renewals are frequent, for the sake of a server that restarts.
	keepLife    = time.Minute
	keepRenewal = time.Second
	keepTimeout = 2 * time.Second
)

// keepOrder names what must stay: the files up to a generation, and the open segments up to an ID. Zeros end a keep.
type keepOrder struct {
	ID          string `json:"id"`
	Generation  uint64 `json:"generation"`
	LastSegment uint64 `json:"last_segment"`

	expires time.Time
}

// keeps holds the orders that this server has been given.
type keeps struct {
	mu     sync.Mutex
	orders map[string]keepOrder
}

func (k *keeps) take(order keepOrder) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.orders == nil {
		k.orders = map[string]keepOrder{}
	}
	maps.DeleteFunc(k.orders, func(_ string, other keepOrder) bool { return time.Now().After(other.expires) })
	order.expires = time.Now().Add(keepLife)
	k.orders[order.ID] = order
}

func (k *keeps) any(covers func(keepOrder) bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, order := range k.orders {
		if covers(order) && time.Now().Before(order.expires) {
			return true
		}
	}
	return false
}

// isKept reports whether a backup may still need a file, wherever that lies.
func (s *Store) isKept(f replica.File) bool {
	return s.keeps.any(func(order keepOrder) bool { return f.Generation <= order.Generation })
}

func (s *Store) isKeptOpen(name replica.GrowingName) bool {
	return s.keeps.any(func(order keepOrder) bool { return name.ID <= order.LastSegment })
}

// KeepHandler takes other servers' orders at KeepPath. Only servers may reach it.
func (s *Store) KeepHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var order keepOrder
		if err := json.NewDecoder(io.LimitReader(r.Body, 1<<10)).Decode(&order); err != nil {
			http.Error(w, "expected an id, a generation and a last_segment, as JSON", http.StatusBadRequest)
			return
		}
		s.keeps.take(order)
	})
}

// Keep is the servers' promise to delete nothing of one state.
type Keep struct {
	store *Store
	// keepers are the servers that have answered the first order, this one first.
	keepers      []string
	stopRenewing func()

	mu    sync.Mutex
	order keepOrder
}

// Keep has the servers delete nothing, so that all the files of a view taken after it stay. Release must follow.
func (s *Store) Keep(ctx context.Context) *Keep {
	k := &Keep{store: s, order: keepOrder{ID: rand.Text(), Generation: math.MaxUint64, LastSegment: math.MaxUint64}}
	k.keepers = k.tellAll(ctx, s.Servers())
	k.stopRenewing = loop.Start(ctx, func(ctx context.Context) {
		for loop.Sleep(ctx, keepRenewal) {
			k.tellAll(ctx, s.Servers())
		}
	})
	return k
}

// Narrow lets go of all that is newer than a view, or a long backup would fill the disks with what has been moved to --store.
func (k *Keep) Narrow(view *fsm.View) {
	k.limit(view.Meta().Index, view.Meta().LastSegment)
}

func (k *Keep) limit(generation, lastSegment uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.order.Generation, k.order.LastSegment = generation, lastSegment
}

// Release ends the keep.
func (k *Keep) Release() {
	k.stopRenewing()
	k.limit(0, 0)
	k.tellAll(context.Background(), k.keepers)
}

// tellAll returns the servers that have taken the order, this one first.
func (k *Keep) tellAll(ctx context.Context, servers []string) []string {
	k.mu.Lock()
	order := k.order
	k.mu.Unlock()
	k.store.keeps.take(order)

	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	self := k.store.Transport.Addr()
	keepers := []string{self}
	var mu sync.Mutex
	var telling sync.WaitGroup
	for _, server := range slices.Compact(slices.Sorted(slices.Values(servers))) {
		telling.Go(func() {
			if server != self && k.tell(ctx, server, order) {
				mu.Lock()
				defer mu.Unlock()
				keepers = append(keepers, server)
			}
		})
	}
	telling.Wait()
	return keepers
}

// tell fails for a server that is down or of cluster version 1. If that costs a backup a file, the backup says so.
func (k *Keep) tell(ctx context.Context, server string, order keepOrder) (taken bool) {
	body, _ := json.Marshal(order) // It has only a text and numbers.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, k.store.Transport.URL(server)+KeepPath, bytes.NewReader(body))
	if err != nil {
		return false
	}
	response, err := k.store.Transport.Client().Do(request)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK
}
