package nodemanager

import (
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
)

const (
	heartbeatInterval = 750 * time.Millisecond
	// progressInterval is the least time between two messages that carry only progress.
	progressInterval = 200 * time.Millisecond
	// After suspectAfter of silence the node looks for a newer leader, and after dropAfter gives this one up.
	suspectAfter      = 1250 * time.Millisecond
	dropAfter         = 3 * time.Second
	maxEndsPerMessage = 256
	maxOrdersBytes    = 256 << 20
)

// callOptions turn off compression, which costs more than it saves on small messages.
var callOptions = connect.WithClientOptions(connect.WithAcceptCompression("gzip", nil, nil), connect.WithReadMaxBytes(maxOrdersBytes))

var (
	errStaleLeader = errors.New("its orders are older than some already obeyed")
	errSilent      = errors.New("it fell silent")
)

// stream is what the node has to say on one session. manager.mu guards it.
type stream struct {
	// listed are the attempts in its Hello, until that is answered.
	listed   []string
	answered bool
	reports  []*statepb.AttemptEnd
	// problemChanged asks for a heartbeat now, and progressed for one soon.
	problemChanged, progressed bool
	leaving                    bool
	wake                       chan struct{}
}

// report queues an end. With no stream, or before its answer, it is left for the answer to find.
func (s *stream) report(end *statepb.AttemptEnd) { s.reportWithin(end, 0) }

// reportWithin lets an end wait for the next message, unless none goes out in time.
func (s *stream) reportWithin(end *statepb.AttemptEnd, wait time.Duration) {
	if s == nil || !s.answered {
		return
	}
	if s.reports = append(s.reports, end); wait == 0 {
		loop.Wake(s.wake)
	} else if len(s.reports) == 1 {
		time.AfterFunc(wait, func() { loop.Wake(s.wake) })
	}
}

// link keeps one session with the leader, whichever server that is.
type link struct {
	m *manager
	// nudged says that there may be a new leader.
	nudged chan struct{}
	// pace is the latest from a leader.
	pace atomic.Int32

	known *serverlist.List

	mu        sync.Mutex
	connected connection
}

// connection is a session that the leader has answered, or the lack of one.
type connection struct {
	address string
	ledger  wirepbconnect.LedgerServiceClient
	// over ends when this stops being the link's state.
	over context.Context
	end  context.CancelFunc
}

func (l *link) setConnection(address string, ledger wirepbconnect.LedgerServiceClient) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.connected.end != nil {
		l.connected.end()
	}
	l.connected = connection{address: address, ledger: ledger}
	l.connected.over, l.connected.end = context.WithCancel(context.Background())
}

func (l *link) connection() connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.connected
}

func (l *link) isConnected() bool { return l.connection().address != "" }

// withLeader makes a call to the leader, once there is one. The call is cancelled if the session ends,
// so that a leader that hangs holds it no longer than it holds the node.
func (l *link) withLeader(ctx context.Context, call func(context.Context, wirepbconnect.LedgerServiceClient) error) error {
	c := l.connection()
	for ; c.address == ""; c = l.connection() {
		select {
		case <-c.over.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.over, cancel)()
	return call(ctx, c.ledger)
}

// run returns an error only if the node must not go on.
func (l *link) run(ctx context.Context) error {
	// A session's goroutines may be stuck in a write to a hung leader, and the next session must not wait for them.
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	var next, last serverlist.Leader
	var lastWarning time.Time
	for failures := 0; ctx.Err() == nil; {
		if next.Address == "" {
			next = l.find(ctx, 0)
			continue
		}
		s := &session{link: l, leader: next}
		var err error
		next, err = s.run(ctx, &goroutines)
		if refusal := asCopy(err); refusal != nil || ctx.Err() != nil || l.m.isStopping() {
			return refusal
		}
		if s.answered.Load() {
			l.m.log.Info("lost the leader", "leader", s.leader.Address, "reason", err)
			select {
			case <-ctx.Done():
			case <-time.After(rand.N(time.Duration(max(l.pace.Load()-1, 0))*wirepb.ReturnSpread + 1)):
			}
		}
		if s.leader != last || time.Since(s.began) > dropAfter {
			failures, last = 0, s.leader
		}
		// A new leader refuses for a moment, while it catches up. One that goes on refusing has a reason to tell.
		failures++
		if failures > 20 && time.Since(lastWarning) > 30*time.Second {
			lastWarning = time.Now()
			l.m.log.Warn("the leader does not take this node", "leader", s.leader.Address, "error", err)
		}
		if next.Address == "" {
			select {
			case <-ctx.Done():
			case <-l.nudged:
				loop.Wake(l.nudged) // for the search
			case <-time.After(min(time.Duration(failures-1)*2*time.Millisecond, time.Second)):
			}
		}
	}
	return nil
}

// session is one try at a stream.
type session struct {
	link     *link
	leader   serverlist.Leader
	began    time.Time
	heard    atomic.Int64 // when, as the time since began
	answered atomic.Bool
}

// paced shortens a time that has passed, for comparing it with the timers of a small cluster.
func (s *session) paced(d time.Duration) time.Duration {
	return d / time.Duration(max(s.link.pace.Load(), 1))
}

func (s *session) silence() time.Duration {
	return s.paced(time.Since(s.began) - time.Duration(s.heard.Load()))
}

// run returns why the session ended, and its successor if it found one.
func (s *session) run(ctx context.Context, goroutines *sync.WaitGroup) (serverlist.Leader, error) {
	m := s.link.m
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	ledger := wirepbconnect.NewLedgerServiceClient(m.transport.Client(), m.transport.URL(s.leader.Address), callOptions)
	call, err := ledger.Session(ctx)
	if err != nil {
		return serverlist.Leader{}, err
	}
	out, hello := m.openStream()
	s.began = time.Now()
	accepted := make(chan struct{})
	goroutines.Go(func() {
		defer func() { _ = call.CloseRequest() }() // the session is over either way
		// io.EOF means that the other side has ended it, and the receiver is told why.
		if err := s.send(ctx, call, out, hello); !errors.Is(err, io.EOF) {
			fail(err)
		}
	})
	goroutines.Go(func() {
		err := s.receive(call, out, accepted)
		fail(err)
		_ = call.CloseResponse()
	})
	defer s.link.setConnection("", nil)
	defer m.closeStream(out)

	// While the leader is under suspicion, a search for a later one runs beside the session.
	var found chan serverlist.Leader
	check := time.NewTimer(suspectAfter)
	defer check.Stop()
	for {
		suspect, nudged := false, s.link.nudged
		if found != nil {
			nudged = nil
		}
		select {
		case <-ctx.Done():
			return serverlist.Leader{}, context.Cause(ctx)
		case <-accepted:
			accepted = nil
			s.link.setConnection(s.leader.Address, ledger)
			m.log.Info("connected to the leader", "leader", s.leader.Address, "term", s.leader.Term)
		case next := <-found:
			if found = nil; next.Address != "" {
				return next, errors.New("another term has begun")
			}
		case <-nudged:
			suspect = true
			loop.Wake(s.link.nudged) // for the search, which then asks at once
		case <-check.C:
			silence := s.silence()
			if silence >= dropAfter {
				return serverlist.Leader{}, errSilent
			} else if suspect = silence >= suspectAfter; suspect {
				check.Reset(min(dropAfter-silence, suspectAfter))
			} else {
				check.Reset(suspectAfter - silence)
			}
		}
		if suspect && found == nil {
			result := make(chan serverlist.Leader, 1)
			found = result
			goroutines.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, suspectAfter)
				defer cancel()
				result <- s.link.find(ctx, s.leader.Term)
			})
		}
	}
}

type sessionCall = connect.BidiStreamForClientSimple[wirepb.NodeMessage, wirepb.Orders]

func (s *session) receive(call *sessionCall, out *stream, accepted chan<- struct{}) error {
	for {
		orders, err := call.Receive()
		if err != nil {
			return err
		}
		// Orders that waited out a pause of this process may have been taken back since.
		if s.silence() >= dropAfter {
			return errSilent
		}
		s.heard.Store(int64(time.Since(s.began)))
		s.link.pace.Store(orders.Pace)
		if err := s.link.m.obey(out, orders); err != nil {
			return err
		}
		if !s.answered.Swap(true) {
			close(accepted)
		}
	}
}

func (s *session) send(ctx context.Context, call *sessionCall, out *stream, hello *wirepb.Hello) error {
	if err := call.Send(&wirepb.NodeMessage{Hello: hello}); err != nil {
		return err
	}
	tick := time.NewTicker(heartbeatInterval / 3)
	defer tick.Stop()
	for lastBeat := time.Now(); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-out.wake:
		case <-tick.C:
		}
		message := s.link.m.nextMessage(out, s.paced(time.Since(lastBeat)))
		if message == nil {
			continue
		}
		if message.Heartbeat != nil {
			lastBeat = time.Now()
		}
		if err := call.Send(message); err != nil {
			return err
		}
	}
}

func (m *manager) openStream() (*stream, *wirepb.Hello) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stream = &stream{wake: make(chan struct{}, 1)}
	keptJobs := map[string]bool{}
	for job := range m.kept {
		keptJobs[job] = true
	}
	for _, job := range m.yarn.Jobs() {
		keptJobs[job] = true
	}
	for id, a := range m.attempts {
		if !a.writtenOff {
			m.stream.listed = append(m.stream.listed, id)
			if a.record.KeepsOutput {
				keptJobs[a.jobID] = true
			}
		}
	}
	return m.stream, &wirepb.Hello{ClusterId: m.transport.ClusterID(), AttemptIds: m.stream.listed,
		KeptJobIds: slices.Sorted(maps.Keys(keptJobs)), Problem: m.health.problem(),
		Node: &statepb.NodeInfo{Id: m.id, Name: m.cfg.Name, Address: m.transport.Addr(), Incarnation: m.incarnation, Abilities: ability.All(), OnlyUsers: m.onlyUsers,
			Capacity: m.capacity, Labels: m.cfg.Labels, Enforcement: m.enforcement, Version: version.Version}}
}

func (m *manager) closeStream(s *stream) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stream == s {
		m.stream = nil
	}
}

// nextMessage gives what is due on a stream, or nil.
func (m *manager) nextMessage(s *stream, sinceHeartbeat time.Duration) *wirepb.NodeMessage {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := min(len(s.reports), maxEndsPerMessage)
	message := &wirepb.NodeMessage{Ended: s.reports[:n:n], Leaving: s.leaving && n == len(s.reports)}
	if s.reports = s.reports[n:]; len(s.reports) > 0 {
		loop.Wake(s.wake)
	}
	if s.problemChanged || s.progressed && sinceHeartbeat >= progressInterval || sinceHeartbeat >= heartbeatInterval-progressInterval/2 {
		s.problemChanged, s.progressed = false, false
		message.Heartbeat = &wirepb.Heartbeat{Problem: m.health.problem()}
		for _, a := range m.attempts {
			if a.progress != nil && !a.writtenOff {
				message.Heartbeat.Progress = append(message.Heartbeat.Progress, a.progress)
			}
		}
	}
	if message.Leaving {
		s.leaving = false
	} else if n == 0 && message.Heartbeat == nil {
		return nil
	}
	return message
}
