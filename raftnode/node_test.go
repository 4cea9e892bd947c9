package raftnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// steady keeps a busy machine from causing elections, for tests that count on there being none.
func steady(cfg *Config) { cfg.ElectionTimeout = time.Second }

func TestOneServerWorksAloneAndAcrossRestarts(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	s := c.servers[0]
	clusterID := s.Status().ClusterID
	c.write(3)
	if err := s.Snapshot(); err != nil {
		t.Fatal(err)
	}
	c.write(2)
	s.stop()
	s.start()
	c.converge()
	if got := s.Status(); got.ClusterID != clusterID || got.State != Leader || s.LastSnapshot() == 0 {
		t.Errorf("status after a restart = %+v", got)
	}
}

func TestAcknowledgedCommandsSurviveCrashes(t *testing.T) {
	t.Parallel()
	c := start(t, 3, nil)
	for range 3 {
		leader := c.leader()
		c.write(5)
		leader.crash()
		c.write(5)
		leader.start()
	}
	for _, s := range c.servers {
		s.crash()
	}
	for _, s := range c.servers {
		s.start()
	}
	c.converge()
}

// holdDisk blocks a server's writes, and returns a channel that is closed once one waits.
func holdDisk(s *server) (waiting <-chan struct{}, release func()) {
	entered, released := make(chan struct{}), make(chan struct{})
	enter := sync.OnceFunc(func() { close(entered) })
	s.breakDisk(func() error {
		enter()
		<-released
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	s.cluster.t.Cleanup(release)
	return entered, release
}

func TestWaitingCommandsShareEntriesAndGetTheirOwnResults(t *testing.T) {
	t.Parallel()
	c := start(t, 1, func(cfg *Config) { cfg.DiskTimeout = time.Hour })
	s := c.servers[0]
	before, _ := s.journal.counts()
	_, release := holdDisk(s)
	const callers = 3000
	var wg sync.WaitGroup
	var started atomic.Int64
	for i := range callers {
		wg.Go(func() {
			command := fmt.Sprint("shared-", i)
			started.Add(1)
			position, err := s.Propose(t.Context(), []byte(command))
			if err != nil || s.journal.list()[position.(int)] != command {
				t.Errorf("Propose(%s) = %v, %v", command, position, err)
			}
		})
	}
	eventually(t, "the commands wait", func() bool {
		return started.Load() == callers && s.Status().Queued >= callers-2*maxEntryCommands
	})
	release()
	wg.Wait()
	if after, _ := s.journal.counts(); after-before < callers/maxEntryCommands+1 || after-before > callers/10 {
		t.Errorf("%d commands took %d entries", callers, after-before)
	}
}

func TestRefusalsWriteNothing(t *testing.T) {
	t.Parallel()
	c := start(t, 1, func(cfg *Config) { cfg.DiskTimeout = time.Hour })
	s := c.servers[0]
	if _, err := s.Propose(t.Context(), make([]byte, MaxCommandBytes+1)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("oversized command: %v", err)
	}

	waiting, release := holdDisk(s)
	ctx, giveUp := context.WithCancel(t.Context())
	written := make(chan error)
	go func() {
		_, err := s.Propose(ctx, []byte("written"))
		written <- err
	}()
	<-waiting
	large := bytes.Repeat([]byte("x"), MaxCommandBytes)
	const callers = maxQueueBytes/MaxCommandBytes + 2 // one may be in the second entry
	errs := make(chan error, callers)
	for range callers {
		go func() {
			_, err := s.Propose(ctx, large)
			errs <- err
		}()
	}
	if err := <-errs; !errors.Is(err, ErrOverloaded) {
		t.Errorf("past the queue's limit: %v", err)
	}
	giveUp()
	if err := <-written; !errors.Is(err, ErrOutcomeUnknown) {
		t.Errorf("giving up on a command in the log: %v", err)
	}
	unknown := 0
	for range callers - 1 {
		if errors.Is(<-errs, ErrOutcomeUnknown) {
			unknown++
		}
	}
	release()
	eventually(t, "the queue drains", func() bool { return s.Status().Queued == 0 })
	c.write(1)
	got := s.journal.list()
	if unknown > 1 || len(got) != len(c.acknowledged)+1+unknown || !slices.Contains(got, "written") {
		t.Errorf("%d commands were applied, with %d large ones of unknown outcome", len(got), unknown)
	}
}

func TestLargeCommandsReachAFollowerThatLags(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	follower := c.others(leader)[0]
	follower.crash()
	for i := range 4 {
		must(leader.Propose(t.Context(), bytes.Repeat([]byte{'a' + byte(i)}, maxAppendBytes/2+1)))
	}
	follower.start()
	c.converge()
}

func TestFollowersRefuseAndNameTheLeader(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	for _, s := range c.others(leader) {
		if _, err := s.Propose(t.Context(), []byte("x")); !errors.Is(err, ErrNotLeader) {
			t.Errorf("Propose on a follower: %v", err)
		}
		if err := s.Barrier(t.Context()); !errors.Is(err, ErrNotLeader) {
			t.Errorf("Barrier on a follower: %v", err)
		}
		if got := must(s.waitForLeader(t.Context())); got.Name != leader.name || got.Address != leader.front.address() {
			t.Errorf("%s names %+v as leader", s.name, got)
		}
		eventually(t, "the follower has heard from the leader", func() bool { return !s.LastContact().IsZero() })
	}
}

func TestCutOffLeaderServesNoRead(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	leader.isolate()
	// Its lease has most of a second to run, and it still takes itself for the leader.
	if err := leader.Barrier(t.Context()); !errors.Is(err, ErrNotLeader) {
		t.Errorf("Barrier without a majority: %v", err)
	}
}

func TestEveryTermLeadsOnceAndLeavesNothingBehind(t *testing.T) {
	var mu sync.Mutex
	probed := map[uint64]int{}
	c := plan(t, 3, nil)
	for _, s := range c.servers {
		var leading atomic.Bool
		s.tune = func(cfg *Config) {
			cfg.Lead = func(ctx context.Context, term uint64) error {
				if leading.Swap(true) {
					t.Errorf("%s leads twice at once", s.name)
				}
				defer leading.Store(false)
				mu.Lock()
				probed[term]++
				mu.Unlock()
				<-ctx.Done()
				time.Sleep(time.Millisecond) // duties take a while to stop
				return ctx.Err()
			}
		}
		s.start()
	}
	bounce := func(times int) {
		for i := range times {
			to := c.servers[i%2]
			eventually(t, to.name+" takes over", func() bool { return c.leader().TransferLeadership(t.Context(), to.name) == nil })
			c.write(1)
			term := c.leader().Status().Term
			eventually(t, "Lead runs in this term", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return probed[term] > 0 || c.leader().Status().Term != term
			})
		}
	}
	bounce(10)
	before := runtime.NumGoroutine()
	bounce(100)
	eventually(t, "goroutines are back to their level", func() bool { return runtime.NumGoroutine() < before+50 })
	c.converge()
	mu.Lock()
	defer mu.Unlock()
	if len(probed) < 100 {
		t.Errorf("Lead ran in only %d terms", len(probed))
	}
	for term, times := range probed {
		if times != 1 {
			t.Errorf("Lead ran %d times in term %d", times, term)
		}
	}
}

func TestLeadSeesEveryEarlierCommand(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	c.write(20)
	s := c.servers[0]
	s.crash()
	seen := make(chan int, 1)
	s.tune = func(cfg *Config) {
		state := cfg.StateMachine.(*journal)
		cfg.Lead = func(context.Context, uint64) error {
			seen <- len(state.list())
			return nil
		}
	}
	s.start()
	if got := <-seen; got != len(c.acknowledged) {
		t.Errorf("Lead began with %d of %d commands", got, len(c.acknowledged))
	}
}

func TestLeaderThatCannotStartItsDutiesHandsOver(t *testing.T) {
	t.Parallel()
	var failing atomic.Pointer[string]
	working := make(chan string, 100)
	c := plan(t, 3, func(cfg *Config) {
		name := cfg.Dir.Name()
		cfg.Lead = func(context.Context, uint64) error {
			if failing.CompareAndSwap(nil, &name); *failing.Load() == name {
				return errors.New("no scheduler")
			}
			working <- name
			return nil
		}
	})
	for _, s := range c.servers {
		s.start()
	}
	eventually(t, "another server leads", func() bool { return len(working) > 0 })
}

func TestCleanStopHandsLeadershipOver(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	leader.stop()
	// An election by timeout could not have ended yet.
	if !slices.ContainsFunc(c.running(), func(s *server) bool { return s.raft.State().String() == "Leader" }) {
		t.Error("no server leads when Close returns")
	}
}

func TestTransferIsRefusedToAServerThatCannotLead(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	dead := c.others(leader)[0]
	dead.crash()
	if err := leader.TransferLeadership(t.Context(), dead.name); !errors.Is(err, ErrRefused) {
		t.Errorf("to a dead server: %v", err)
	}
	if err := leader.TransferLeadership(t.Context(), "s9"); !errors.Is(err, ErrUnknownServer) || !strings.Contains(err.Error(), `"s1" "s2" "s3"`) {
		t.Errorf("to an unknown server: %v", err)
	}
	if err := leader.TransferLeadership(t.Context(), ""); err != nil || c.leader() == leader {
		t.Errorf("to any server: %v", err)
	}
}

func TestApplyErrorStopsThatServerAlone(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	leader.journal.mu.Lock()
	leader.journal.poison = "new format"
	leader.journal.mu.Unlock()
	if _, err := leader.Propose(t.Context(), []byte("new format")); !errors.Is(err, ErrOutcomeUnknown) {
		t.Errorf("Propose: %v", err)
	}
	<-leader.Failed()
	if err := leader.Err(); !strings.Contains(err.Error(), "format 9 is too new") || !strings.Contains(err.Error(), "log entry") {
		t.Errorf("Err() = %v", err)
	}
	applied := len(leader.journal.list())
	c.write(3)
	if leader.Snapshot() == nil || len(leader.journal.list()) != applied {
		t.Error("the failed server went on")
	}
	leader.stop()
	leader.start() // as after an upgrade
	c.converge()
}

func TestCloseAnswersEveryCaller(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	s := c.servers[0]
	for round := range 5 {
		node := c.leader().Node
		var wg sync.WaitGroup
		var mu sync.Mutex
		var refused []string
		for caller := range 50 {
			wg.Go(func() {
				for i := 0; ; i++ {
					command := fmt.Sprint(round, "-", caller, "-", i)
					_, err := node.Propose(context.Background(), []byte(command))
					mu.Lock()
					if err == nil {
						c.acknowledged = append(c.acknowledged, command)
					} else if !errors.Is(err, ErrOutcomeUnknown) {
						refused = append(refused, command)
					}
					mu.Unlock()
					if err != nil {
						return
					}
				}
			})
		}
		before := len(s.journal.list())
		eventually(t, "commands flow", func() bool { return len(s.journal.list()) > before+200 })
		s.stop()
		wg.Wait()
		s.start()
		c.converge()
		for _, command := range refused {
			if slices.Contains(s.journal.list(), command) {
				t.Errorf("refused command %s was applied", command)
			}
		}
	}
}

func BenchmarkPropose(b *testing.B) {
	for _, callers := range []int{1, 256} {
		b.Run(fmt.Sprint(callers, " callers"), func(b *testing.B) {
			leader := start(b, 3, steady).leader()
			command := bytes.Repeat([]byte("x"), 300)
			var left atomic.Int64
			left.Store(int64(b.N))
			var wg sync.WaitGroup
			b.ResetTimer()
			for range callers {
				wg.Go(func() {
					for left.Add(-1) >= 0 {
						must(leader.Propose(b.Context(), command))
					}
				})
			}
			wg.Wait()
		})
	}
}

func BenchmarkBarrier(b *testing.B) {
	leader := start(b, 3, steady).leader()
	for b.Loop() {
		if err := leader.Barrier(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkFailover times from the leader's crash to the next acknowledged command.
func BenchmarkFailover(b *testing.B) {
	c := start(b, 3, nil)
	for b.Loop() {
		leader := c.leader()
		leader.crash()
		c.write(1)
		b.StopTimer()
		leader.start()
		c.converge()
		b.StartTimer()
	}
}

// slowJournal takes its time over each entry.
type slowJournal struct {
	*journal
	each time.Duration
}

func (j slowJournal) Apply(index uint64, entry []byte) ([]any, error) {
	time.Sleep(j.each)
	return j.journal.Apply(index, entry)
}

func TestEntriesThatAreSlowToApplyBringOnASnapshot(t *testing.T) {
	t.Parallel()
	c := start(t, 1, func(cfg *Config) {
		cfg.ReplayTime = 200 * time.Millisecond
		cfg.StateMachine = slowJournal{cfg.StateMachine.(*journal), cfg.ReplayTime / 4}
	})
	c.write(4)
	eventually(t, "a few small entries are in a snapshot", func() bool { return c.servers[0].LastSnapshot() > 0 })
}
