package leader

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	// A stream ends after streamSilence, which is six missed heartbeats. That costs a node none of its tasks.
	heartbeatEvery = 500 * time.Millisecond
	streamSilence  = 3 * time.Second
	// Those two are longer by a step for every nodesPerPace nodes, so that heartbeats cost a large cluster's leader no more.
	nodesPerPace = 500
	maxPace      = 20
)

// ErrTermOver ends a stream when this server stops leading.
var ErrTermOver = errors.New("this server no longer leads")

var errSilent = errors.New("the node fell silent")

func paceOf(view *fsm.View) time.Duration {
	return time.Duration(min(1+view.NodeCount()/nodesPerPace, maxPace))
}

// Stream is a node manager's stream.
type Stream interface {
	Receive() (*wirepb.NodeMessage, error)
	Send(*wirepb.Orders) error
	// Interrupt makes calls that block, now or later, fail.
	Interrupt()
}

// session is a registered node's stream.
type session struct {
	term   *Term
	info   *statepb.NodeInfo
	stream Stream
	end    context.CancelCauseFunc
	// changed wakes sendOrders. Term.wakeWaiters signals it when an entry touches the node, and commitReport when there is an acknowledgement.
	changed  chan struct{}
	progress atomic.Pointer[map[fsm.AttemptKey]*wirepb.Progress]

	// What the node has said and is not yet committed, and the reports that now are.
	mu           sync.Mutex
	ended        []*statepb.AttemptEnd
	problem      string
	leaving      bool
	acknowledged []string
	uncommitted  chan struct{}
}

// Connected reports whether a node has a stream.
func (t *Term) Connected(nodeID string) bool { return t.session(nodeID) != nil }

func (t *Term) session(nodeID string) *session {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.sessions[nodeID]
}

// ServeNode registers the node at the other end of a stream, and serves it until the stream or the term ends.
func (t *Term) ServeNode(ctx context.Context, stream Stream) error {
	t.mu.Lock()
	if t.over {
		t.mu.Unlock()
		return ErrTermOver
	}
	t.streams.Add(1)
	t.mu.Unlock()
	defer t.streams.Done()

	ctx, end := context.WithCancelCause(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer end(nil)
	timeout := func() time.Duration { return streamSilence * paceOf(t.Machine.View()) }
	silence := time.AfterFunc(timeout(), func() { end(errSilent) })
	defer silence.Stop()
	defer context.AfterFunc(t.ctx, func() { end(ErrTermOver) })()
	workers.Add(1)
	context.AfterFunc(ctx, func() {
		defer workers.Done()
		stream.Interrupt()
	})

	first, err := stream.Receive()
	if err != nil {
		return err
	}
	silence.Stop()
	hello := first.Hello
	if err := t.register(ctx, hello); err != nil {
		return err
	}
	s := &session{term: t, info: hello.Node, stream: stream, end: end, problem: hello.Problem, changed: make(chan struct{}, 1), uncommitted: make(chan struct{}, 1)}
	t.attach(s)
	defer t.detach(s)
	idle := &idleTimer{began: time.Now()}
	workers.Go(func() { end(idle.watch(ctx, timeout)) })
	workers.Go(func() { end(s.receive(idle.heard)) })
	workers.Go(func() { end(s.commitReports(ctx)) })
	end(s.sendOrders(ctx, hello))
	if err := context.Cause(ctx); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}

func (t *Term) attach(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.sessions[s.info.Id]; old != nil {
		old.end(errors.New("the node has opened another stream"))
	}
	t.sessions[s.info.Id] = s
	loop.Wake(t.passWanted)
}

func (t *Term) detach(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sessions[s.info.Id] == s {
		delete(t.sessions, s.info.Id)
		t.disconnections.Add(1)
	}
}

// OutputUnreadable has a task run again because another cannot fetch its output. A node with no stream may
// be restarting, so its output is given up only with the node.
func (t *Term) OutputUnreadable(ctx context.Context, winnerID, cause string) error {
	view := t.Machine.View()
	key, ok := view.FindAttempt(winnerID)
	if task := view.Task(key.TaskKey); !ok || !t.Connected(task.GetOutputNodeId()) || fsm.Winner(task).Number != key.Number {
		return nil
	}
	_, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_OutputLost{OutputLost: &statepb.OutputLost{AttemptId: winnerID, Cause: units.Cut(cause, maxDiagnosticsBytes)}}})
	return err
}

// idleTimer times the silence of a stream.
type idleTimer struct {
	began time.Time
	// lastHeard is the time since began.
	lastHeard atomic.Int64
}

func (w *idleTimer) heard() { w.lastHeard.Store(int64(time.Since(w.began))) }

// watch returns when a silence has outlasted the timeout, or ctx has ended. It asks for the timeout afresh at
// the end, since the nodes of a cluster that has grown meanwhile have been told to speak less often.
func (w *idleTimer) watch(ctx context.Context, timeout func() time.Duration) error {
	for {
		left := timeout() - (time.Since(w.began) - time.Duration(w.lastHeard.Load()))
		if left <= 0 {
			return errSilent
		} else if !loop.Sleep(ctx, left) {
			return nil
		}
	}
}
