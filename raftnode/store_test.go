package raftnode

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	bolterrors "go.etcd.io/bbolt/errors"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

// A false report of damage would stop a sound server, so the check of pages must
// accept whatever bbolt writes.
func TestStoreStaysSoundThroughAppendsAndDeletions(t *testing.T) {
	t.Parallel()
	cfg := Config{Dir: must(datadir.Open(t.TempDir(), "s1", datadir.Server))}
	defer cfg.Dir.Close()
	cfg.setDefaults()
	disk := must(openBoltStore(cfg.Dir, newHealth(t.Context(), &cfg, new(loop.Signal))))
	defer disk.Close()
	logs := newLogStore(disk, newPeers(&cfg).keepFrom)
	random := rand.New(rand.NewPCG(3, 4))
	first, next := uint64(1), uint64(1)
	for step := range 200 {
		switch held := next - first; {
		case held > 0 && random.IntN(6) == 0:
			end := first + random.Uint64N(held+1)
			check(t, logs.DeleteRange(first-1, end-1))
			first = end
		case held > 0 && random.IntN(6) == 0:
			from := first + random.Uint64N(held)
			check(t, logs.DeleteRange(from, next-1))
			next = from
		default:
			var entries []*raft.Log
			for range 1 + random.IntN(1<<random.IntN(10)) {
				entries = append(entries, &raft.Log{Index: next, Term: 1, Data: make([]byte, random.IntN(1<<random.IntN(15)))})
				next++
			}
			check(t, logs.StoreLogs(entries))
			check(t, disk.Set([]byte{byte(step % 5)}, make([]byte, random.IntN(2000))))
		}
		if err := verifyPages(disk.path); err != nil {
			t.Fatalf("step %d: %v", step, err)
		}
		if gotFirst, gotLast := disk.bounds(); first < next && (gotFirst != first || gotLast != next-1) || first == next && gotLast != 0 {
			t.Fatalf("step %d: the log holds %d to %d, want %d to %d", step, gotFirst, gotLast, first, next-1)
		}
		if err := logs.GetLog(next, new(raft.Log)); !errors.Is(err, raft.ErrLogNotFound) {
			t.Fatalf("step %d: reading past the end: %v", step, err)
		}
	}
}

func TestALockedOrUnmappedStoreIsNotDamaged(t *testing.T) {
	t.Parallel()
	cfg := Config{Dir: must(datadir.Open(t.TempDir(), "s1", datadir.Server))}
	defer cfg.Dir.Close()
	cfg.setDefaults()
	closing, stop := context.WithCancel(t.Context())
	stop() // so that a write is tried once
	health := newHealth(closing, &cfg, new(loop.Signal))
	disk := must(openBoltStore(cfg.Dir, health))
	defer disk.Close()
	_, locked := openBoltStore(cfg.Dir, health)
	_ = disk.write(func() error { return bolterrors.ErrInvalidMapping })
	for words, err := range map[string]error{"another program": locked, "address space": health.fatalError()} {
		if err == nil || errors.Is(err, datadir.ErrDamaged) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v; want %q", err, words)
		}
	}
}
