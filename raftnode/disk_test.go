package raftnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

func TestFullDiskMakesALeaderStandAsideUntilSpaceReturns(t *testing.T) {
	t.Parallel()
	c := start(t, 3, nil)
	full := c.leader()
	full.breakDisk(func() error { return syscall.ENOSPC })
	c.write(20)
	eventually(t, "it stands aside, and knows the leader", func() bool {
		got := full.Status()
		return got.State == Aside && got.Leader.Name == c.leader().name
	})
	if got := full.Status().Problem; !strings.Contains(got, "no space left") || !strings.Contains(got, full.path) {
		t.Errorf("Problem = %q", got)
	}
	eventually(t, "the leader names the disk", func() bool {
		return slices.ContainsFunc(c.leader().Status().Servers, func(s Server) bool {
			return s.Name == full.name && strings.Contains(s.Problem, "no space left")
		})
	})
	full.mendDisk()
	c.converge()
	if got := full.Status().Problem; got != "" {
		t.Errorf("Problem after recovery = %q", got)
	}
}

func TestEveryDiskFullAtOnceRecovers(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		c := start(t, size, nil)
		leader := c.leader()
		for _, s := range c.servers {
			s.breakDisk(func() error { return syscall.ENOSPC })
		}
		if _, err := leader.Propose(t.Context(), []byte("x")); err == nil {
			t.Error("a command was acknowledged with no disk to hold it")
		}
		for _, s := range c.servers {
			s.mendDisk()
		}
		c.write(1)
		c.converge()
	}
}

func TestHungDiskMakesALeaderStandAside(t *testing.T) {
	t.Parallel()
	c := start(t, 3, nil)
	hung := c.leader()
	_, release := holdDisk(hung)
	c.write(5)
	eventually(t, "it names the disk", func() bool { return strings.Contains(hung.Status().Problem, "hangs") })
	if err := hung.Barrier(t.Context()); !errors.Is(err, ErrNotLeader) {
		t.Errorf("Barrier on the old leader: %v", err)
	}
	release()
	c.converge()
}

func TestStallLongerThanTheElectionTimeoutCausesNoElection(t *testing.T) {
	t.Parallel()
	c := start(t, 3, func(cfg *Config) { steady(cfg); cfg.DiskTimeout = time.Minute })
	leader := c.leader()
	term := leader.Status().Term
	for _, s := range c.servers {
		stall := sync.OnceFunc(func() { time.Sleep(s.cfg.ElectionTimeout * 3 / 2) })
		s.breakDisk(func() error { stall(); return nil })
	}
	must(leader.Propose(t.Context(), []byte("x")))
	if got := c.leader().Status().Term; got != term {
		t.Errorf("the term went from %d to %d", term, got)
	}
}

func TestSnapshotThatFailsIsReportedAndTakenLater(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	s := c.servers[0]
	c.write(3)
	var writes atomic.Int64
	s.breakDisk(func() error {
		if writes.Add(1) == 2 {
			return syscall.ENOSPC
		}
		return nil
	})
	if err := s.Snapshot(); err == nil || !strings.Contains(err.Error(), "no space left") {
		t.Errorf("Snapshot: %v", err)
	}
	eventually(t, "a snapshot is taken", func() bool { return s.LastSnapshot() > 0 && s.Status().Problem == "" })
	if left := must(filepath.Glob(filepath.Join(s.path, "raft/snapshots/*"))); len(left) != 1 {
		t.Errorf("snapshots = %q", left)
	}
}

func TestLogIsCompactedByEntriesAndByBytes(t *testing.T) {
	t.Parallel()
	for _, tune := range []func(*Config){
		func(cfg *Config) { cfg.SnapshotEntries, cfg.TrailingEntries = 20, 5 },
		func(cfg *Config) { cfg.SnapshotBytes = 200 },
	} {
		c := start(t, 1, tune)
		c.write(50)
		s := c.servers[0]
		eventually(t, "the log is short", func() bool { first, last := s.disk.bounds(); return last-first < 30 })
		s.crash()
		s.start()
		c.converge()
	}
}

func TestFollowerWithAStaleTailPastTheSnapshotCatchesUp(t *testing.T) {
	t.Parallel()
	c := start(t, 3, func(cfg *Config) { steady(cfg); cfg.TrailingEntries = 1 })
	old := c.leader()
	old.isolate()
	for range 100 {
		old.raft.Apply([]byte("never committed"), 0)
	}
	tail := old.Status().LastIndex
	c.write(10)
	for _, s := range c.others(old) {
		eventually(t, "the entries arrive", func() bool { return len(s.journal.list()) >= len(c.acknowledged) })
		if err := s.Snapshot(); err != nil {
			t.Fatal(err)
		}
	}
	// A new leader starts from its own last entry, and has no append left over to offer.
	if err := c.leader().TransferLeadership(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	if got := c.leader().Status(); got.LastIndex >= tail {
		t.Fatalf("the stale tail ends at %d, within %+v", tail, got)
	}
	old.reconnect()
	c.write(1)
	c.converge()
	if _, restores := old.journal.counts(); restores != 1 {
		t.Errorf("it took %d snapshots", restores)
	}
	old.crash()
	old.start()
	c.converge()
}

func TestSlowRestoreUnderLoadTakesOneSnapshot(t *testing.T) {
	t.Parallel()
	c := start(t, 3, func(cfg *Config) { steady(cfg); cfg.TrailingEntries = 1 })
	leader := c.leader()
	slow := c.others(leader)[0]
	slow.crash()
	compact := func() {
		c.write(10)
		if err := leader.Snapshot(); err != nil {
			t.Error(err)
		}
	}
	compact()
	restoring, proceed := make(chan struct{}, 10), make(chan struct{})
	slow.tune = func(cfg *Config) {
		cfg.StateMachine.(*journal).onRestore = func() error {
			restoring <- struct{}{}
			<-proceed
			return nil
		}
	}
	slow.start()
	<-restoring
	compact()
	compact()
	close(proceed)
	c.converge()
	if _, restores := slow.journal.counts(); restores != 1 {
		t.Errorf("it took %d snapshots", restores)
	}
	compact()
	if first, _ := leader.disk.bounds(); first != leader.Status().LastIndex {
		t.Errorf("the log still holds entries %d to %d", first, leader.Status().LastIndex)
	}
}

func TestFailureAtEachStepOfAnInstallLeavesReplicasEqual(t *testing.T) {
	t.Parallel()
	for _, step := range []string{StepSnapshotWrite, StepSnapshotClose, StepLog, StepRestore} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3, func(cfg *Config) { steady(cfg); cfg.TrailingEntries = 1 })
			leader := c.leader()
			victim := c.others(leader)[0]
			eventually(t, "it has nothing more to write", victim.wasVoter.Load)
			victim.crash()
			c.write(10)
			if err := leader.Snapshot(); err != nil {
				t.Fatal(err)
			}
			var failed atomic.Bool
			victim.tune = func(cfg *Config) {
				var installing atomic.Bool
				cfg.DiskHook = func(current string) error {
					installing.CompareAndSwap(false, current == StepSnapshotWrite)
					if failed.Load() || installing.Load() && current == step {
						failed.Store(true)
						return syscall.EIO
					}
					return nil
				}
			}
			victim.start()
			eventually(t, "the install fails", failed.Load)
			victim.crash()
			victim.tune = nil
			victim.start()
			eventually(t, "it leads", func() bool { return c.leader().TransferLeadership(t.Context(), victim.name) == nil })
			c.write(1)
			c.converge()
		})
	}
}

func TestReturningFollowerIsNotBackedOff(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	follower := c.others(leader)[0]
	entry, _ := findServer(leader.configuration(), follower.id)
	follower.crash()
	// raft backs off only from appends that return an error, so none may return while the follower is away.
	status := leader.Status()
	request := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(leader.id), Addr: []byte(leader.network.LocalAddr())},
		Term:      status.Term, PrevLogEntry: status.LastIndex, PrevLogTerm: status.Term,
	}
	returned := make(chan error, 1)
	go func() {
		returned <- leader.network.AppendEntries(entry.ID, entry.Address, request, new(raft.AppendEntriesResponse))
	}()
	leader.awaitLog("a server does not follow")
	c.write(5)
	follower.start()
	if err := <-returned; err != nil {
		t.Errorf("the append failed: %v", err)
	}
	c.converge()
}

// flip changes one bit in every copy of marker within a file.
func flip(t *testing.T, path, marker string) {
	t.Helper()
	file := must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	data := must(os.ReadFile(path))
	if !bytes.Contains(data, []byte(marker)) {
		t.Fatalf("%s lacks %q", path, marker)
	}
	for at := 0; bytes.Contains(data[at:], []byte(marker)); {
		at += bytes.Index(data[at:], []byte(marker)) + len(marker)
		must(file.WriteAt([]byte{data[at-1] ^ 1}, int64(at-1)))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stoppedServer has a snapshot, a compacted log, and entries after the snapshot.
func stoppedServer(t *testing.T, entries int) (s *server, restore func()) {
	c := start(t, 1, func(cfg *Config) { cfg.TrailingEntries = 2 })
	s = c.servers[0]
	c.write(10)
	check(t, s.Snapshot())
	c.write(entries)
	s.stop()
	backup := t.TempDir()
	check(t, os.CopyFS(backup, os.DirFS(s.path)))
	return s, func() {
		s.wipe()
		check(t, os.CopyFS(s.path, os.DirFS(backup)))
	}
}

func TestDamageIsNamedAtStart(t *testing.T) {
	t.Parallel()
	s, restore := stoppedServer(t, 10)
	store := filepath.Join(s.path, "raft/raft.db")
	snapshot := must(filepath.Glob(filepath.Join(s.path, "raft/snapshots/*")))[0]
	state, meta := filepath.Join(snapshot, "state.bin"), filepath.Join(snapshot, "meta.json")
	for name, test := range map[string]struct {
		file   string
		damage func()
	}{
		"store missing":     {store, func() { check(t, os.Remove(store)) }},
		"store empty":       {store, func() { check(t, os.Truncate(store, 0)) }},
		"store cut to 100":  {store, func() { check(t, os.Truncate(store, 100)) }},
		"store cut to 12K":  {store, func() { check(t, os.Truncate(store, 3*int64(os.Getpagesize()))) }},
		"entry":             {store, func() { flip(t, store, "command-00015") }},
		"term":              {store, func() { flip(t, store, "CurrentTerm") }},
		"identity lost":     {store, func() { check(t, os.Remove(filepath.Join(s.path, "identity.json"))) }},
		"snapshot":          {snapshot, func() { flip(t, state, "command-00003") }},
		"snapshot cut":      {snapshot, func() { check(t, os.Truncate(state, 20)) }},
		"snapshot missing":  {snapshot, func() { check(t, os.Remove(state)) }},
		"snapshot's server": {snapshot, func() { flip(t, meta, "127.0.0.1") }},
		"snapshot's meta":   {snapshot, func() { check(t, os.Truncate(meta, 0)) }},
		"snapshots gone":    {filepath.Dir(snapshot), func() { check(t, os.RemoveAll(snapshot)) }},
	} {
		test.damage()
		err := s.tryStart()
		if !errors.Is(err, datadir.ErrDamaged) || !strings.HasPrefix(err.Error(), test.file+" is damaged") || !strings.Contains(err.Error(), "move "+s.path+" aside") {
			t.Errorf("%s: %v", name, err)
		}
		restore()
	}
	s.start()
	s.cluster.converge()
}

func TestDamagedPagesAreNamedOrHarmless(t *testing.T) {
	t.Parallel()
	s, restore := stoppedServer(t, 150)
	store := filepath.Join(s.path, "raft/raft.db")
	sound := must(os.ReadFile(store))
	pageSize := os.Getpagesize()
	pages := len(bytes.TrimRight(sound, "\x00"))/pageSize + 1
	random := rand.New(rand.NewPCG(1, 2))
	dir := must(datadir.Open(s.path, s.name, datadir.Server))
	cfg := Config{Dir: dir}
	cfg.setDefaults()
	open := func() (content string, err error) {
		store, err := openBoltStore(dir, newHealth(context.Background(), &cfg, new(loop.Signal)))
		if err != nil {
			return "", err
		}
		defer store.Close()
		first, last := store.bounds()
		return fmt.Sprint(first, last, must(store.GetUint64(keyTerm)), string(must(store.Get([]byte("LastVoteCand"))))), nil
	}
	want, detected := must(open()), 0
	for range 500 {
		data := bytes.Clone(sound)
		// A page's structure is at its start.
		data[random.IntN(pages)*pageSize+random.IntN(16<<random.IntN(4))] ^= 1 << random.IntN(8)
		check(t, os.WriteFile(store, data, 0o600))
		if got, err := open(); errors.Is(err, datadir.ErrDamaged) {
			detected++
		} else if got != want {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
	}
	if detected == 0 {
		t.Error("no damage was found")
	}
	dir.Close()
	restore()
}

func TestEntryDamagedWhileRunningIsNeverReplicated(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	behind := c.others(leader)[0]
	behind.crash()
	c.write(maxAppendEntries + 2*cachedEntries)
	flip(t, filepath.Join(leader.path, "raft/raft.db"), c.acknowledged[maxAppendEntries+10])
	behind.start()
	<-leader.Failed()
	if err := leader.Err(); !errors.Is(err, datadir.ErrDamaged) {
		t.Errorf("Err() = %v", err)
	}
	leader.wipe()
	leader.start()
	c.awaitVoters(c.servers...)
	c.converge()
}

func TestAWriteThatFailsSlowlyIsTriedLessOften(t *testing.T) {
	t.Parallel()
	for took, want := range map[time.Duration]time.Duration{0: leastDiskPause, 300 * time.Millisecond: 1200 * time.Millisecond, time.Second: mostDiskPause} {
		synctest.Test(t, func(t *testing.T) {
			cfg := Config{Dir: must(datadir.Open(t.TempDir(), "s1", datadir.Server)), Logger: slog.New(slog.DiscardHandler)}
			defer cfg.Dir.Close()
			cfg.setDefaults()
			var failed time.Time
			check(t, newHealth(t.Context(), &cfg, new(loop.Signal)).write(func() error {
				if !failed.IsZero() {
					return nil
				}
				time.Sleep(took)
				failed = time.Now()
				return syscall.ENOSPC
			}))
			if pause := time.Since(failed); pause != want {
				t.Errorf("a try of %v was followed by a pause of %v, want %v", took, pause, want)
			}
		})
	}
}
