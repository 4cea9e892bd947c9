package raftnode

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

var (
	stressSeed   = flag.Uint64("stress.seed", 1, "seed of the faults in TestRandomFaults")
	stressFaults = flag.Int("stress.faults", 12, "number of faults in TestRandomFaults")
)

// history is what concurrent callers were told.
type history struct {
	mu           sync.Mutex
	nodes        map[*Node]*journal
	positions    map[string]int
	refused      []string
	acknowledged int // the state is at least this long
}

func (h *history) follow(c *cluster) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.nodes = map[*Node]*journal{}
	for _, s := range c.running() {
		h.nodes[s.Node] = s.journal
	}
}

func (h *history) call(ctx context.Context, t *testing.T, command string) {
	h.mu.Lock()
	nodes, floor := h.nodes, h.acknowledged
	h.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	for node, state := range nodes {
		if node.Barrier(ctx) != nil {
			continue
		}
		if got := len(state.list()); got < floor {
			t.Errorf("a read saw %d commands after %d were acknowledged", got, floor)
		}
		position, err := node.Propose(ctx, []byte(command))
		h.mu.Lock()
		if err == nil {
			h.positions[command], h.acknowledged = position.(int), max(h.acknowledged, position.(int)+1)
		} else if !errors.Is(err, ErrOutcomeUnknown) {
			h.refused = append(h.refused, command)
		}
		h.mu.Unlock()
		return
	}
}

func (h *history) awaitProgress(t *testing.T) {
	t.Helper()
	count := func() int {
		h.mu.Lock()
		defer h.mu.Unlock()
		return len(h.positions)
	}
	goal := count() + 60
	eventually(t, "commands are acknowledged", func() bool { return count() >= goal })
}

func TestRandomFaults(t *testing.T) {
	t.Parallel()
	c := start(t, 3, func(cfg *Config) {
		cfg.SnapshotEntries, cfg.TrailingEntries, cfg.DiskTimeout = 20, 3, 500*time.Millisecond
	})
	h := &history{positions: map[string]int{}}
	h.follow(c)
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for caller := range 4 {
		callers.Go(func() {
			for i := 0; loop.Sleep(ctx, 2*time.Millisecond); i++ {
				h.call(ctx, t, fmt.Sprint(caller, "/", i))
			}
		})
	}
	faults := []func(*server) (heal func()){
		func(s *server) func() { s.crash(); return s.start },
		func(s *server) func() { s.stop(); return s.start },
		func(s *server) func() { s.isolate(); return s.reconnect },
		func(s *server) func() { s.front.point(nil); return s.reconnect }, // it can call, but not be called
		func(s *server) func() { s.breakDisk(func() error { return syscall.ENOSPC }); return s.mendDisk },
		func(s *server) func() { _, release := holdDisk(s); return release },
		func(s *server) func() {
			c.awaitVoters(c.servers...)
			s.wipe()
			return func() { s.start(); c.awaitVoters(c.servers...) }
		},
	}
	random := rand.New(rand.NewPCG(*stressSeed, 0))
	for range *stressFaults {
		victim, fault := c.leader(), random.IntN(len(faults))
		if random.IntN(3) == 0 {
			victim = c.others(victim)[0]
		}
		t.Logf("fault %d on %s", fault, victim.name)
		heal := faults[fault](victim)
		h.follow(c)
		h.awaitProgress(t)
		heal()
		h.follow(c)
	}
	stop()
	callers.Wait()
	c.write(1)
	c.converge()
	state := c.leader().journal.list()
	for command, position := range h.positions {
		if position >= len(state) || state[position] != command {
			t.Fatalf("%s was acknowledged at position %d, and is not there", command, position)
		}
	}
	for _, command := range h.refused {
		if slices.Contains(state, command) {
			t.Errorf("%s was refused, and applied", command)
		}
	}
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(state)))); distinct != len(state) {
		t.Errorf("%d commands were applied twice", len(state)-distinct)
	}
}
