package raftnode

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// These tests run hashicorp/raft with none of our code. Each passes while the library has a fault or trap of
// docs/workarounds.md.

func stillNeeded(t *testing.T, misbehaves bool, workaround string) {
	t.Helper()
	if !misbehaves {
		t.Errorf("raft has changed: drop the workaround in %s, and its row in docs/workarounds.md", workaround)
	}
}

// bareRaft is server "a". The test plays the others, "b" and "c", of which b has a vote.
type bareRaft struct {
	*raft.Raft
	t      *testing.T
	conf   *raft.Config
	fsm    raft.FSM
	logs   raft.LogStore
	stable raft.StableStore
	// a is the server's transport, and b and c are the test's.
	a, b, c *raft.InmemTransport
}

// newBareRaft prepares a server whose timers never fire, and whose log is its configuration and then commands, all of term 1.
func newBareRaft(t *testing.T, suffrageOfC raft.ServerSuffrage, commands ...[]byte) *bareRaft {
	t.Parallel()
	store := raft.NewInmemStore()
	r := &bareRaft{t: t, conf: raft.DefaultConfig(), fsm: &raft.MockFSM{}, logs: store, stable: store}
	r.conf.LocalID, r.conf.Logger = "a", hclog.NewNullLogger()
	r.setTimeouts(time.Hour)
	_, r.a = raft.NewInmemTransportWithTimeout("a", patience)
	_, r.b = raft.NewInmemTransportWithTimeout("b", patience)
	_, r.c = raft.NewInmemTransportWithTimeout("c", patience)
	r.b.Connect("a", r.a)
	r.c.Connect("a", r.a)
	servers := raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}, {ID: "b", Address: "b"}, {ID: "c", Address: "c", Suffrage: suffrageOfC}}}
	check(t, raft.BootstrapCluster(r.conf, store, store, raft.NewInmemSnapshotStore(), r.a, servers))
	for i, command := range commands {
		check(t, store.StoreLog(&raft.Log{Index: uint64(i + 2), Term: 1, Data: command}))
	}
	return r
}

func (r *bareRaft) setTimeouts(d time.Duration) {
	r.conf.HeartbeatTimeout, r.conf.ElectionTimeout, r.conf.LeaderLeaseTimeout = d, d, d
}

// unpipelined lets the test answer each append by itself.
type unpipelined struct{ *raft.InmemTransport }

func (unpipelined) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (r *bareRaft) start() {
	r.Raft = must(raft.NewRaft(r.conf, r.fsm, r.logs, r.stable, raft.NewInmemSnapshotStore(), unpipelined{r.a}))
	r.t.Cleanup(func() { check(r.t, r.Shutdown().Error()) })
}

// play has a peer grant every vote, and answer appends as onAppend says. Call it before start.
func (r *bareRaft) play(peer *raft.InmemTransport, onAppend func(*raft.AppendEntriesRequest) (accepted bool, err error)) {
	r.a.Connect(peer.LocalAddr(), peer)
	stop := make(chan struct{})
	stopped := inBackground(func() {
		for {
			select {
			case <-stop:
				return
			case rpc := <-peer.Consumer():
				switch request := rpc.Command.(type) {
				case *raft.RequestPreVoteRequest:
					rpc.Respond(&raft.RequestPreVoteResponse{Term: request.Term, Granted: true}, nil)
				case *raft.RequestVoteRequest:
					rpc.Respond(&raft.RequestVoteResponse{Term: request.Term, Granted: true}, nil)
				case *raft.TimeoutNowRequest:
					rpc.Respond(&raft.TimeoutNowResponse{}, nil)
				case *raft.AppendEntriesRequest:
					accepted, err := onAppend(request)
					rpc.Respond(&raft.AppendEntriesResponse{Term: request.Term, LastLog: 1, Success: accepted, NoRetryBackoff: true}, err)
				}
			}
		}
	})
	r.t.Cleanup(func() { close(stop); <-stopped })
}

func acceptAll(*raft.AppendEntriesRequest) (bool, error) { return true, nil }

func sentBy(peer *raft.InmemTransport) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(peer.LocalAddr()), Addr: []byte(peer.LocalAddr())}
}

func (r *bareRaft) startAndLead() {
	r.start()
	check(r.t, r.b.TimeoutNow("a", "a", &raft.TimeoutNowRequest{RPCHeader: sentBy(r.b)}, new(raft.TimeoutNowResponse)))
	eventually(r.t, "it leads", func() bool { return r.State() == raft.Leader })
}

func (r *bareRaft) appendFrom(peer *raft.InmemTransport, request raft.AppendEntriesRequest) (accepted bool) {
	var response raft.AppendEntriesResponse
	request.RPCHeader = sentBy(peer)
	check(r.t, peer.AppendEntries("a", "a", &request, &response))
	return response.Success
}

func panics(call func()) (did bool) {
	defer func() { did = recover() != nil }()
	call()
	return false
}

func TestRaftCommitsAStaleTail(t *testing.T) {
	r := newBareRaft(t, raft.Voter, []byte("stale"), []byte("stale"))
	r.start()
	r.appendFrom(r.b, raft.AppendEntriesRequest{Term: 2, PrevLogEntry: 1, PrevLogTerm: 1, LeaderCommitIndex: 3})
	stillNeeded(t, r.CommitIndex() == 3, "network.AppendEntries")
}

func TestRaftKeepsALogThatConflictsWithAnInstalledSnapshot(t *testing.T) {
	r := newBareRaft(t, raft.Voter, nil, nil, nil, nil)
	r.start()
	var response raft.InstallSnapshotResponse
	check(t, r.b.InstallSnapshot("a", "a", &raft.InstallSnapshotRequest{
		RPCHeader: sentBy(r.b), SnapshotVersion: raft.SnapshotVersionMax, Term: 2, LastLogIndex: 3, LastLogTerm: 2, Size: 1,
		Configuration: raft.EncodeConfiguration(r.GetConfiguration().Configuration()), ConfigurationIndex: 1,
	}, &response, bytes.NewReader([]byte{0x90}))) // an empty list, to MockFSM
	stillNeeded(t, response.Success && !r.appendFrom(r.b, raft.AppendEntriesRequest{Term: 2, PrevLogEntry: 3, PrevLogTerm: 2}), "logStore.alignWith")
}

type unwritableTerm struct{ raft.StableStore }

func (unwritableTerm) SetUint64([]byte, uint64) error { return errors.New("the disk is full") }

type unreadableEntry struct{ raft.LogStore }

func (s unreadableEntry) GetLog(index uint64, entry *raft.Log) error {
	if index == 2 {
		return errors.New("the disk is broken")
	}
	return s.LogStore.GetLog(index, entry)
}

func TestRaftPanicsOnStorageErrors(t *testing.T) {
	r := newBareRaft(t, raft.Voter, nil, nil)
	open := func(logs raft.LogStore, stable raft.StableStore) {
		if started, err := raft.NewRaft(r.conf, r.fsm, logs, stable, raft.NewInmemSnapshotStore(), r.a); err == nil {
			check(t, started.Shutdown().Error())
		}
	}
	stillNeeded(t, panics(func() { open(r.logs, unwritableTerm{r.stable}) }), "boltStore.SetUint64")
	stillNeeded(t, panics(func() { open(unreadableEntry{r.logs}, r.stable) }), "logStore.GetLog")
}

type hungLog struct {
	raft.LogStore
	resume chan struct{}
}

func (s hungLog) StoreLogs(entries []*raft.Log) error {
	<-s.resume
	return s.LogStore.StoreLogs(entries)
}

func TestRaftLeadsOnWithAHungDisk(t *testing.T) {
	r := newBareRaft(t, raft.Voter)
	r.setTimeouts(50 * time.Millisecond)
	hung := hungLog{r.logs, make(chan struct{})}
	defer close(hung.resume)
	r.logs = hung
	heartbeats, tenTimeoutsPassed := 0, make(chan struct{})
	r.play(r.b, func(request *raft.AppendEntriesRequest) (bool, error) {
		if request.PrevLogEntry == 0 {
			heartbeats++
			if heartbeats == 100 {
				close(tenTimeoutsPassed)
			}
		}
		return true, nil
	})
	r.start()
	stillNeeded(t, within(patience, tenTimeoutsPassed) && r.State() == raft.Leader, "health.watched")
}

func TestRaftVerifiesALeaderByANonVoter(t *testing.T) {
	r := newBareRaft(t, raft.Nonvoter)
	r.play(r.b, func(*raft.AppendEntriesRequest) (bool, error) { return false, errors.New("cut off") })
	r.play(r.c, acceptAll)
	r.startAndLead()
	verified := make(chan struct{})
	go func() {
		if r.VerifyLeader().Error() == nil {
			close(verified)
		}
	}()
	stillNeeded(t, within(patience, verified), "Node.confirmLoop")
}

func TestRaftCallsAnyStepDownATransfer(t *testing.T) {
	r := newBareRaft(t, raft.Voter)
	r.play(r.b, acceptAll)
	r.startAndLead()
	transfer := r.LeadershipTransferToServer("b", "b")
	eventually(t, "the transfer has begun", func() bool { return errors.Is(r.Barrier(0).Error(), raft.ErrLeadershipTransferInProgress) })
	r.appendFrom(r.c, raft.AppendEntriesRequest{Term: 9, PrevLogEntry: 1, PrevLogTerm: 1})
	stillNeeded(t, transfer.Error() == nil, "Node.TransferLeadership")
}

func TestRaftSendsAnyNumberOfBytesAtOnce(t *testing.T) {
	large := make([]byte, maxAppendBytes)
	r := newBareRaft(t, raft.Voter, large, large)
	entries := make(chan int, 1)
	caughtUp := false
	r.play(r.b, func(request *raft.AppendEntriesRequest) (bool, error) {
		if request.PrevLogEntry == 1 && !caughtUp {
			caughtUp = true
			entries <- len(request.Entries)
		}
		return caughtUp, nil
	})
	r.startAndLead()
	stillNeeded(t, <-entries > 1, "splitBySize")
}

func TestRaftTakesNoSnapshotAfterAChangeOfServers(t *testing.T) {
	r := newBareRaft(t, raft.Nonvoter)
	r.play(r.b, acceptAll)
	r.startAndLead()
	check(t, r.Apply(nil, 0).Error())
	check(t, r.RemoveServer("c", 0, 0).Error())
	stillNeeded(t, r.Snapshot().Error() != nil, "machine.StoreConfiguration")
}

type stuckFSM struct {
	raft.FSM
	gate sync.Mutex
}

func (f *stuckFSM) Apply(entry *raft.Log) any {
	f.gate.Lock()
	defer f.gate.Unlock()
	return f.FSM.Apply(entry)
}

func TestRaftCountsQueuedEntriesAsApplied(t *testing.T) {
	r := newBareRaft(t, raft.Voter, nil)
	stuck := &stuckFSM{FSM: r.fsm}
	stuck.gate.Lock()
	defer stuck.gate.Unlock()
	r.fsm = stuck
	r.start()
	r.appendFrom(r.b, raft.AppendEntriesRequest{Term: 1, PrevLogEntry: 2, PrevLogTerm: 1, LeaderCommitIndex: 2})
	stillNeeded(t, r.AppliedIndex() == 2, "machine.applied")
}

func TestRaftCannotRepeatABootstrapThatWasCutShort(t *testing.T) {
	r := newBareRaft(t, raft.Voter)
	check(t, r.logs.DeleteRange(1, 1)) // as if it had crashed between the term and the entry
	err := raft.BootstrapCluster(r.conf, r.logs, r.stable, raft.NewInmemSnapshotStore(), r.a, raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}}})
	stillNeeded(t, errors.Is(err, raft.ErrCantBootstrap), "Node.resumeForming")
}

func TestRaftTrustsASnapshotsDescription(t *testing.T) {
	dir := t.TempDir()
	store := must(raft.NewFileSnapshotStore(dir, 1, io.Discard))
	_, encoder := raft.NewInmemTransport("")
	sink := must(store.Create(raft.SnapshotVersionMax, 7, 1, raft.Configuration{Servers: []raft.Server{{ID: "planted"}}}, 1, encoder))
	check(t, sink.Close())
	description := filepath.Join(dir, "snapshots", sink.ID(), "meta.json")
	flip(t, description, "planted")
	_, state, err := store.Open(sink.ID())
	stillNeeded(t, err == nil && state.Close() == nil, "snapshotStore.Open")
	check(t, os.Truncate(description, 0))
	listed, err := store.List()
	stillNeeded(t, err == nil && len(listed) == 0, "openSnapshotStore")
}
