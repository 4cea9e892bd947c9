// Package leader holds what a server does only while it leads: committing commands, scheduling, the node
// managers' streams and deadlines.
//
// A Term is built from committed state when a server starts to lead, and everything in it ends before
// the next begins. What it holds in memory (who is connected, progress, timers) is never replicated.
// Its methods are safe for concurrent use. Begin and End are for one goroutine.
package leader

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/control/listener"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/membership"
)

// Raft is the part of a *raftnode.Node that a term uses.
type Raft interface {
	Propose(ctx context.Context, command []byte) (result any, err error)
}

// Config is the same for every term.
type Config struct {
	Machine   *fsm.Machine
	Raft      Raft
	Transport *transport.Transport
	// Sealer opens jobs' environments for their nodes. It is nil under --insecure.
	Sealer *auth.Sealer
	// Member returns what gossip knows of a node, or zero.
	Member   func(nodeID string) membership.Member
	Settings *statepb.Settings
	// NodeGrace is how long a node may be without a stream before it is lost, if gossip agrees.
	NodeGrace time.Duration
	// Now is the wall clock.
	Now func() time.Time
	// ObservePass and ObserveCommit are told how long each scheduling pass and each proposal took.
	ObservePass, ObserveCommit func(time.Duration)
	Log                        *slog.Logger
}

// Leadership runs one Term after another.
type Leadership struct {
	Config
	// starting is the term whose clock is in force; serving is the same once it may answer calls.
	starting, serving atomic.Pointer[Term]
	// Opened is notified when Term has a new term to return.
	Opened loop.Signal
}

// Term is this server's time as the leader of one Raft term.
type Term struct {
	*Config
	number uint64
	ctx    context.Context
	// The replicated clock stood at clockBase when the term began.
	clockBase int64
	began     time.Time
	// passWanted wakes schedule. Every applied entry signals it, and so does a node's new stream.
	passWanted chan struct{}
	// disconnections counts the streams that have ended.
	disconnections atomic.Uint64
	overgrown      atomic.Value // of map[string]string
	pipes          pipes
	stopLoops      func()
	streams        sync.WaitGroup

	mu         sync.RWMutex
	sessions   map[string]*session
	jobWaiters map[uint64]chan struct{}
	masters    map[uint64]masterProgress
	// over keeps a stream from being added to streams while End waits.
	over bool
}

// Term returns the present term, or nil if this server does not lead.
func (l *Leadership) Term() *Term {
	if t := l.serving.Load(); t != nil && t.ctx.Err() == nil {
		return t
	}
	return nil
}

// Pack stamps commands with the two times and makes a log entry of them.
func (l *Leadership) Pack(commands [][]byte) []byte {
	var clock int64
	if t := l.starting.Load(); t != nil {
		clock = t.Now()
	}
	return l.Machine.View().Pack(clock, l.Now().UnixMicro(), commands)
}

// Begin starts a term that lasts until ctx ends. All earlier entries must have been applied. A cluster that
// is new starts at foundersVersion. Unless Begin fails, End must follow.
func (l *Leadership) Begin(ctx context.Context, number uint64, foundersVersion uint32) (*Term, error) {
	t := &Term{
		Config: &l.Config, number: number, ctx: ctx, clockBase: l.Machine.View().Meta().Clock, began: time.Now(),
		passWanted: make(chan struct{}, 1), sessions: map[string]*session{}, jobWaiters: map[uint64]chan struct{}{}, masters: map[uint64]masterProgress{},
	}
	l.starting.Store(t)
	if err := t.configure(ctx, foundersVersion); err != nil && ctx.Err() == nil {
		l.starting.Store(nil)
		return nil, fmt.Errorf("starting to lead: %w", err)
	}

	scheduling := listener.Listener{Name: "scheduler", Notify: func(context.Context, listener.Update) error {
		loop.Wake(t.passWanted)
		return nil
	}}
	listen := func(ctx context.Context) { scheduling.Run(ctx, t.Machine, t.Log) }
	t.stopLoops = loop.Start(ctx, listen, t.schedule, t.wakeWaiters, t.tick, t.detectLostNodes, t.closeSilentPipes, t.announceToNodes)
	l.serving.Store(t)
	l.Opened.Notify()
	return t, nil
}

// End waits until a term is over, and its loops and streams have ended.
func (l *Leadership) End(t *Term) {
	<-t.Done()
	l.serving.Store(nil)
	t.mu.Lock()
	t.over = true
	t.mu.Unlock()
	t.streams.Wait()
	t.stopLoops()
	l.starting.Store(nil)
}

// configure puts this server's settings in force, and gives a new cluster its version and the stamp of its job IDs.
func (t *Term) configure(ctx context.Context, foundersVersion uint32) error {
	view := t.Machine.View()
	isNew := view.Meta().Stamp == 0
	if !isNew && proto.Equal(view.Meta().Settings, t.Settings) {
		return nil
	}
	// Before the stamp, which marks the cluster as no longer new.
	if isNew && foundersVersion > view.Version() {
		if _, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_RaiseVersion{RaiseVersion: &statepb.RaiseVersion{Version: foundersVersion}}}); err != nil {
			return err
		}
	}
	stamp, err := strconv.ParseUint(t.Config.Now().UTC().Format("200601021504"), 10, 64)
	if err != nil {
		return err
	}
	_, err = t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Configure{Configure: &statepb.Configure{Stamp: stamp, Settings: t.Settings}}})
	return err
}

// Number returns the Raft term.
func (t *Term) Number() uint64 { return t.number }

// Done is closed when the term is over.
func (t *Term) Done() <-chan struct{} { return t.ctx.Done() }

// Now returns the replicated clock, which advances by this leader's monotonic time.
func (t *Term) Now() int64 { return t.clockBase + time.Since(t.began).Milliseconds() }

// Age returns how long this server has led.
func (t *Term) Age() time.Duration { return time.Since(t.began) }

// Commit returns once a command is on a majority of disks and applied here. The state machine's refusal is in the
// result, and the errors are those of raftnode.Node.Propose, which puts the commands that wait into one entry.
// Leadership.Pack makes that entry, and fsm.Machine.Apply applies it on every server.
func (t *Term) Commit(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	if refusal := t.Machine.View().CheckVersion(command); refusal != nil {
		return &statepb.Result{Error: refusal}, nil
	}
	encoded, err := proto.Marshal(command)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	result, err := t.Raft.Propose(ctx, encoded)
	if err != nil {
		return nil, err
	}
	t.ObserveCommit(time.Since(start))
	return result.(*statepb.Result), nil
}

// JobChanged returns a channel that is closed when a job next changes. Take it before the view.
func (t *Term) JobChanged(seq uint64) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.jobWaiters[seq] == nil {
		t.jobWaiters[seq] = make(chan struct{})
	}
	return t.jobWaiters[seq]
}

// wakeWaiters wakes the streams and the callers that an entry concerns, and no others.
func (t *Term) wakeWaiters(ctx context.Context) {
	subscription := t.Machine.Subscribe()
	defer subscription.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-subscription.Signal():
		}
		_, changes := subscription.Take()
		t.mu.Lock()
		if changes.All {
			changes.Nodes = slices.AppendSeq(changes.Nodes, maps.Keys(t.sessions))
			changes.Jobs = slices.AppendSeq(changes.Jobs, maps.Keys(t.jobWaiters))
			changes.Jobs = slices.AppendSeq(changes.Jobs, maps.Keys(t.masters))
		}
		for _, seq := range changes.Jobs {
			t.forgetEndedMaster(seq)
			if waiters := t.jobWaiters[seq]; waiters != nil {
				close(waiters)
				delete(t.jobWaiters, seq)
			}
		}
		t.mu.Unlock()
		for i, id := range changes.Nodes {
			if s := t.session(id); s != nil {
				loop.Wake(s.changed)
			}
			// Thousands of streams made runnable at once would queue ahead of Raft's heartbeats.
			if i%64 == 63 {
				runtime.Gosched()
			}
		}
	}
}
