package raftnode

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

// These are the paths that a sound cluster never takes.

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want %q", err, words)
	}
}

func TestAFounderThatCouldNotSaveTheClustersIDKeepsItsCluster(t *testing.T) {
	t.Parallel()
	c := plan(t, 1, nil)
	s := c.servers[0]
	identity := filepath.Join(s.path, "identity.json")
	var withoutCluster []byte
	s.tune = func(*Config) {
		withoutCluster = must(os.ReadFile(identity))
		check(t, errors.Join(os.Remove(identity), os.MkdirAll(filepath.Join(identity, "in the way"), 0o700)))
	}
	s.start()
	s.awaitLog("waiting for the disk")
	check(t, os.RemoveAll(identity))
	<-s.Formed()
	c.write(1)
	clusterID := s.Status().ClusterID

	s.stop()
	check(t, os.WriteFile(identity, withoutCluster, 0o600))
	s.tune = nil
	s.start()
	c.converge()
	if got := s.Status().ClusterID; got != clusterID {
		t.Errorf("it is in cluster %q, and had founded %q", got, clusterID)
	}
}

func TestAServerDoesNotChooseBetweenTwoClusters(t *testing.T) {
	t.Parallel()
	join := []string{start(t, 1, nil).servers[0].front.address(), start(t, 1, nil).servers[0].front.address()}
	s := plan(t, 1, func(cfg *Config) { cfg.Join = join }).servers[0]
	s.start()
	s.awaitLog("more than one cluster")
	if state := s.Status().State; state != Forming {
		t.Errorf("it is %s", state)
	}
}

func TestAServerWithNoExpectFoundsNothingAndJoinsLater(t *testing.T) {
	t.Parallel()
	c := plan(t, 2, nil)
	late := c.add("s3")
	late.tune = func(cfg *Config) { cfg.Expect = 0 }
	late.start()
	late.awaitLog("a cluster to join")
	c.servers[0].start()
	c.servers[1].start()
	c.awaitVoters(c.servers...)
	if late.promise.Load() != nil {
		t.Error("it promised to found the cluster")
	}
}

func TestGreetingsThatAreMalformedOrForeignAdmitNobody(t *testing.T) {
	t.Parallel()
	s := start(t, 1, nil).servers[0]
	address := newFront(t, nil).address()
	for _, test := range []struct {
		caller greeting
		status int
	}{
		{greeting{ID: "two words", Address: address}, http.StatusBadRequest},
		{greeting{ID: "s9@x", Address: address, ClusterID: "another"}, http.StatusOK},
		{greeting{ID: string(s.id), Address: address, ClusterID: s.Status().ClusterID}, http.StatusOK},
	} {
		answer := httptest.NewRecorder()
		s.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodPost, greetPath, bytes.NewReader(must(json.Marshal(test.caller)))))
		if answer.Code != test.status || strings.Contains(answer.Body.String(), "verdict") || len(s.peers.recentAddresses()) > 0 {
			t.Errorf("%+v got %d %s, and %v are known", test.caller, answer.Code, answer.Body, s.peers.recentAddresses())
		}
	}
}

func TestAServerWithNoVoteYetCannotLeadAndIsReplacedAtOnce(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	leader, joiner := c.servers[0], c.add("s2")
	joiner.tune = func(cfg *Config) { cfg.Ready = func(context.Context) error { return errors.New("not yet") } }
	joiner.start()
	joiner.awaitLog("not yet")
	wantError(t, leader.TransferLeadership(t.Context(), "s2"), "has no vote yet")
	for _, err := range []error{joiner.TransferLeadership(t.Context(), "s1"), joiner.RemoveServer(t.Context(), "s1")} {
		if !errors.Is(err, ErrNotLeader) {
			t.Errorf("on a server that does not lead: %v", err)
		}
	}
	joiner.wipe()
	joiner.start()
	eventually(t, "only the replacement is listed", func() bool {
		servers := leader.Servers()
		return len(servers) == 2 && servers[1].ID == string(joiner.id) && !servers[1].Voter
	})
}

func TestTheListOfServersIsBounded(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	nobody := newFront(t, nil).address()
	for i := range maxServers - 1 {
		id := fmt.Sprint("absent", i, "@x")
		check(t, c.servers[0].raft.AddNonvoter(raft.ServerID(id), target(id, nobody), 0, 0).Error())
	}
	extra := c.add("extra")
	extra.start()
	extra.awaitLog("which is the limit")
}

func TestTransferToAServerThatLagsFailsAndTheLeaderStays(t *testing.T) {
	t.Parallel()
	c := start(t, 3, func(cfg *Config) { steady(cfg); cfg.DiskTimeout = time.Hour })
	leader := c.leader()
	lagging := c.others(leader)[0]
	_, release := holdDisk(lagging)
	defer release()
	c.write(1)
	wantError(t, leader.TransferLeadership(t.Context(), lagging.name), "did not take over")
	c.write(1)
	if c.leader() != leader {
		t.Error("the leader changed")
	}
	release()
	c.converge()
	check(t, leader.TransferLeadership(t.Context(), lagging.name))
}

func TestCloseGivesUpOnADiskThatHangs(t *testing.T) {
	t.Parallel()
	s := start(t, 1, func(cfg *Config) { cfg.DiskTimeout = 500 * time.Millisecond }).servers[0]
	waiting, release := holdDisk(s)
	node := s.Node
	proposed := make(chan error, 1)
	go func() {
		_, err := node.Propose(context.Background(), []byte("stuck"))
		proposed <- err
	}()
	<-waiting
	wantError(t, s.Close(), "gave up waiting")
	if err := <-proposed; !errors.Is(err, ErrOutcomeUnknown) {
		t.Errorf("the caller got %v", err)
	}
	release()
	s.release()
	s.Node = nil
}

// faultyJournal misbehaves on the commands "panic" and "no result".
type faultyJournal struct{ StateMachine }

func (j faultyJournal) Apply(index uint64, entry []byte) ([]any, error) {
	switch string(entry) {
	case "panic":
		panic("a bug")
	case "no result":
		return nil, nil
	}
	return j.StateMachine.Apply(index, entry)
}

func TestAfterAPanicNothingReachesTheStateMachine(t *testing.T) {
	t.Parallel()
	s := start(t, 1, func(cfg *Config) { cfg.StateMachine = faultyJournal{cfg.StateMachine} }).servers[0]
	for _, command := range []string{"no result", "panic"} {
		if _, err := s.Propose(t.Context(), []byte(command)); !errors.Is(err, ErrOutcomeUnknown) {
			t.Errorf("%s: %v", command, err)
		}
	}
	<-s.Failed()
	_, snapshotErr := s.machine.Snapshot()
	applyErr, _ := s.machine.Apply(&raft.Log{Data: []byte("later")}).(error)
	for _, err := range []error{s.Err(), snapshotErr, applyErr, s.machine.Restore(io.NopCloser(strings.NewReader("")))} {
		wantError(t, err, "the state machine panicked: a bug")
	}
	if len(s.journal.list()) != 1 {
		t.Errorf("it applied %q", s.journal.list())
	}

	// A snapshot that is refused must still be read, or its bytes would be taken for messages.
	snapshot, answer := strings.NewReader("state"), make(chan raft.RPCResponse, 1)
	s.network.deliver(raft.RPC{Command: new(raft.InstallSnapshotRequest), Reader: snapshot, RespChan: answer})
	if (<-answer).Error == nil || snapshot.Len() > 0 {
		t.Errorf("a snapshot was accepted, or %d bytes of it are left", snapshot.Len())
	}
}

func TestASnapshotThatCannotBeRestoredStopsAStart(t *testing.T) {
	t.Parallel()
	s, _ := stoppedServer(t, 1)
	for cause, advisesRebuild := range map[error]bool{errors.ErrUnsupported: false, io.ErrUnexpectedEOF: true} {
		s.tune = func(*Config) { s.journal.onRestore = func() error { return cause } }
		if err := s.tryStart(); !errors.Is(err, cause) || strings.Contains(err.Error(), "rebuild") != advisesRebuild {
			t.Errorf("with %v: %v", cause, err)
		}
	}
	unfinished := filepath.Join(s.path, "raft/snapshots/9-9-9.tmp")
	check(t, os.Mkdir(unfinished, 0o700))
	s.tune = nil
	s.start()
	s.cluster.converge()
	if _, err := os.Stat(unfinished); err == nil {
		t.Error("an unfinished snapshot is still there")
	}
}

func TestASnapshotThatFailsByItselfIsTriedAgain(t *testing.T) {
	t.Parallel()
	var failed atomic.Bool
	s := start(t, 1, func(cfg *Config) {
		cfg.DiskHook = func(step string) error {
			if step == StepSnapshotClose && !failed.Swap(true) {
				return errors.New("no room")
			}
			return nil
		}
	}).servers[0]
	s.SnapshotSoon()
	s.awaitLog("the log cannot be compacted")
	eventually(t, "a snapshot is taken", func() bool { return s.LastSnapshot() > 0 && s.Status().Problem == "" })
}

type failingState struct{}

func (failingState) WriteTo(w io.Writer) (int64, error) {
	return io.Copy(w, iotest.ErrReader(errors.New("cut short")))
}

func TestAFailedSeedOrReplayChangesNothing(t *testing.T) {
	t.Parallel()
	s, _ := stoppedServer(t, 3)
	dir := must(datadir.Open(s.path, s.name, datadir.Server))
	wantError(t, Seed(dir, dir.ClusterID()+"-2", 99, failingState{}), "nothing has changed: cut short")
	ignore := func(uint64, uint64) {}
	_, err := Replay(dir, &journal{poison: s.cluster.acknowledged[12]}, ignore)
	wantError(t, err, "too new")
	_, err = Replay(dir, &journal{onRestore: func() error { return errors.New("unreadable") }}, ignore)
	wantError(t, err, "unreadable")
	dir.Close()
	s.start()
	s.cluster.converge()
}

func TestTheLogHasNoGapsAndDamagedVotesStopTheServer(t *testing.T) {
	t.Parallel()
	cfg := Config{Dir: must(datadir.Open(t.TempDir(), "s1", datadir.Server))}
	defer cfg.Dir.Close()
	cfg.setDefaults()
	health := newHealth(t.Context(), &cfg, new(loop.Signal))
	disk := must(openBoltStore(cfg.Dir, health))
	defer disk.Close()
	logs := newLogStore(disk, newPeers(&cfg).keepFrom)
	check(t, disk.StoreLog(&raft.Log{Index: 1}))
	check(t, errors.Join(logs.StoreLog(&raft.Log{Index: 2}), logs.StoreLog(&raft.Log{Index: 9})))
	if first, last := disk.bounds(); first != 9 || last != 9 {
		t.Errorf("the log holds %d to %d", first, last)
	}
	check(t, disk.BoltStore.Set(keyTerm, []byte("no checksum")))
	if _, err := disk.GetUint64(keyTerm); !errors.Is(err, datadir.ErrDamaged) || health.fatalError() == nil {
		t.Errorf("a damaged term gave %v", err)
	}
}

func TestAnEntryIsBoundedInBytes(t *testing.T) {
	q, term := newQueue(), &leaderTerm{ctx: t.Context()}
	for _, size := range []int{maxEntryBytes / 2, maxEntryBytes / 2, 1, 2 * maxEntryBytes} {
		check(t, q.push(&proposal{command: make([]byte, size), term: term}))
	}
	if got := [...]int{len(q.take(false)), len(q.take(false)), len(q.take(false))}; got != [...]int{2, 1, 1} {
		t.Errorf("the entries hold %v commands", got)
	}
}

func TestTheAddressBookDropsItsOldest(t *testing.T) {
	p := newPeers(&Config{})
	p.addresses["oldest"] = knownAddress{"a:1", time.Now().Add(-time.Second)}
	for i := range maxKnownServers {
		p.learnAddress(fmt.Sprint(i), "b:1")
	}
	if len(p.addresses) != maxKnownServers || p.locate("oldest", "configured") != "configured" {
		t.Errorf("it has %d addresses, and locates the oldest at %s", len(p.addresses), p.locate("oldest", "configured"))
	}
}

func TestAnIncompleteOrHastyConfigurationIsRefused(t *testing.T) {
	_, err := Open(Config{})
	wantError(t, err, "needs a data folder")
	wantError(t, plan(t, 1, func(cfg *Config) { cfg.ElectionTimeout = time.Millisecond }).servers[0].tryStart(), "at least 20ms")
}

func TestTheLibrarysLogIsAtTheDebugLevel(t *testing.T) {
	var log logBuffer
	for _, level := range []slog.Level{slog.LevelInfo, slog.LevelDebug} {
		newLibraryLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: level}))).Error("missed", "peer", "s2")
	}
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "level=DEBUG") || !strings.Contains(text, "missed: peer=s2") {
		t.Errorf("it logged %q", text)
	}
}
