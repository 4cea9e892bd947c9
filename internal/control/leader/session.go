package leader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	heartbeatEvery = 500 * time.Millisecond
	streamSilence  = 3 * time.Second
	// Those two are longer by a step for every nodesPerPace nodes.
	nodesPerPace = 500
	maxPace      = 20
	// nameGrace is how long into a term a node has to claim its name before another may take it.
	nameGrace = 3 * time.Second
	// identifyTimeout is how long a node has to answer when another claims its identity.
	identifyTimeout = 1500 * time.Millisecond
)

// ErrTermOver ends a stream when this server stops leading.
var ErrTermOver = errors.New("this server no longer leads")

var errSilent = errors.New("the node fell silent")

func paceOf(view *fsm.View) time.Duration {
	return time.Duration(min(1+view.NodeCount()/nodesPerPace, maxPace))
}

// Refusal is a reason, for a node manager to show, why it cannot join.
type Refusal struct{ Detail *api.Error }

func (r Refusal) Error() string { return r.Detail.Message }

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
	// changed says that the state, or the list of acknowledgements, has news for the node.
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

func (t *Term) register(ctx context.Context, hello *wirepb.Hello) error {
	if hello.GetClusterId() != t.Transport.ClusterID() {
		return Refusal{&api.Error{Reason: api.Error_DENIED, Message: fmt.Sprintf("this is cluster %s, and the node belongs to %.64q; give it an empty data folder", t.Transport.ClusterID(), hello.GetClusterId())}}
	}
	if proto.Size(hello.Node) > maxNodeInfoBytes {
		return Refusal{&api.Error{Reason: api.Error_TOO_LARGE, Message: "the node's name, labels and resources are over the limit of 16 KiB"}}
	}
	view := t.Machine.View()
	hello.Problem = units.Cut(hello.Problem, maxDiagnosticsBytes)
	// After a failover most nodes have nothing new to say, and need no entry in the log.
	if known := view.Node(hello.Node.GetId()); known != nil && known.Present() && proto.Equal(known.Info, hello.Node) && known.Problem == hello.Problem {
		return nil
	}
	if known := view.Node(hello.Node.GetId()); known != nil && t.stillRuns(ctx, known.Info, hello.Node) {
		t.Log.Warn("refused a copy of a running node's data folder", "node", known.Info.Name, "address", hello.Node.Address)
		return Refusal{&api.Error{Reason: api.Error_WRONG_STATE, Message: fmt.Sprintf("node %s is running at %s, with the same identity; "+
			"give this node manager an empty folder and a name of its own, or stop that one first", known.Info.Name, known.Info.Address)}}
	}
	register := &statepb.RegisterNode{Node: hello.Node, AttemptIds: hello.AttemptIds, Problem: hello.Problem}
	if sameName := view.NodeNamed(hello.Node.GetName()); sameName != nil {
		old := sameName.Info
		if t.tookAddress(ctx, hello.Node, old) || !t.Connected(old.Id) && !t.Alive(old.Id) && time.Since(t.began) > nameGrace {
			register.Replaces = old.Id
		}
	}
	result, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_RegisterNode{RegisterNode: register}})
	if err == nil && result.Error != nil {
		return Refusal{result.Error}
	}
	if err == nil {
		t.Log.Info("a node has registered", "node", hello.Node.Name, "address", hello.Node.Address, "incarnation", hello.Node.Incarnation)
	}
	return err
}

// stillRuns reports whether a node that claims to have moved is a copy, since the original answers at its address.
func (t *Term) stillRuns(ctx context.Context, original, claimant *statepb.NodeInfo) bool {
	if original.Address == claimant.Address || original.Incarnation == claimant.Incarnation {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	if there, err := t.Transport.Identify(ctx, original.Address); err != nil || there.MemberID != original.Id {
		return false
	}
	// The old address may only be another name for the new one.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.Transport.URL(original.Address)+"/healthz", nil)
	if err != nil {
		return false
	}
	var health struct {
		Incarnation uint64 `json:"incarnation,string"`
	}
	if response, err := t.Transport.NodeClient().Do(request); err == nil {
		defer response.Body.Close()
		_ = json.NewDecoder(io.LimitReader(response.Body, maxNodeInfoBytes)).Decode(&health) // it stays unknown
	}
	if health.Incarnation == 0 {
		return t.Connected(original.Id)
	}
	return health.Incarnation != claimant.Incarnation
}

// tookAddress reports whether a node listens where another did. With credentials, its word is not enough.
func (t *Term) tookAddress(ctx context.Context, node, old *statepb.NodeInfo) bool {
	if node.Address != old.Address || node.Id == old.Id || !t.Transport.Secure() {
		return node.Address == old.Address
	}
	there, err := t.Transport.Identify(ctx, old.Address)
	return err == nil && there.MemberID == node.Id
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
