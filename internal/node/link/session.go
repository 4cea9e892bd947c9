package link

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/attempts"
)

const (
	// heartbeatInterval leaves room within the second that the protocol promises.
	heartbeatInterval = 750 * time.Millisecond
	// progressInterval is the least time between two messages that carry only progress.
	progressInterval = 200 * time.Millisecond
	// After suspectAfter of silence the node looks for a newer leader, and after dropAfter gives this one up.
	suspectAfter = 1250 * time.Millisecond
	dropAfter    = 3 * time.Second
)

var errSilent = errors.New("it fell silent")

// Run keeps a session with the leader, whichever server that is, until ctx ends or the node has left.
// Its only error is the leader's word that another node manager has this node's identity.
func (l *Link) Run(ctx context.Context, table *attempts.Table) error {
	// A session's goroutines may be stuck in a write to a hung leader, and the next session must not wait for them.
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	var next, last serverlist.Leader
	var lastWarning time.Time
	failures := 0
	for ctx.Err() == nil {
		if next.Address == "" {
			next = l.findLeader(ctx, 0)
			continue
		}
		s := &session{Link: l, table: table, leader: next}
		var err error
		next, err = s.run(ctx, &goroutines)
		if refusal := inprocess.Detail(err); refusal.GetReason() == api.Error_WRONG_STATE {
			return errors.New(refusal.Message)
		}
		if ctx.Err() != nil || table.IsStopping() {
			return nil
		}
		if s.answered.Load() {
			l.log.Info("lost the leader", "leader", s.leader.Address, "reason", err)
			// The nodes of a large cluster spread their return, so that they do not swamp the next leader.
			loop.Sleep(ctx, rand.N(time.Duration(max(l.pace.Load()-1, 0))*wirepb.ReturnSpread+1))
		}
		if s.leader != last || time.Since(s.began) > dropAfter {
			failures, last = 0, s.leader
		}
		// A new leader refuses for a moment, while it catches up. One that goes on refusing has a reason to tell.
		failures++
		if failures > 20 && time.Since(lastWarning) > 30*time.Second {
			lastWarning = time.Now()
			l.log.Warn("the leader does not take this node", "leader", s.leader.Address, "error", err)
		}
		if next.Address == "" {
			select {
			case <-ctx.Done():
			case <-l.searchNow:
				loop.Wake(l.searchNow) // for the search
			case <-time.After(min(time.Duration(failures-1)*2*time.Millisecond, time.Second)):
			}
		}
	}
	return nil
}

// session is one try at a stream. One goroutine receives, one sends, and run watches for a better leader.
type session struct {
	*Link
	table    *attempts.Table
	stream   *attempts.Stream
	leader   serverlist.Leader
	began    time.Time
	heard    atomic.Int64 // when, as the time since began
	answered atomic.Bool
}

type sessionCall = connect.BidiStreamForClientSimple[wirepb.NodeMessage, wirepb.Orders]

// run returns why the session ended, and the next leader if it found one.
func (s *session) run(ctx context.Context, goroutines *sync.WaitGroup) (next serverlist.Leader, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	leaderClient := wirepbconnect.NewLedgerServiceClient(s.port.Client(), s.port.URL(s.leader.Address), CallOptions)
	call, err := leaderClient.Session(ctx)
	if err != nil {
		return next, err
	}
	var hello *wirepb.Hello
	s.stream, hello = s.table.OpenStream()
	s.began = time.Now()
	accepted := make(chan struct{})
	goroutines.Go(func() {
		// io.EOF means that the other side has ended it, and the receiver is told why.
		if err := s.send(ctx, call, hello); !errors.Is(err, io.EOF) {
			fail(err)
		}
		_ = call.CloseRequest() // the session is over either way
	})
	goroutines.Go(func() {
		fail(s.receive(call, accepted))
		_ = call.CloseResponse()
	})
	defer s.setConnection("", nil)
	defer s.table.CloseStream(s.stream)

	// While the leader is under suspicion, a search for a later one runs beside the session.
	var found chan serverlist.Leader
	check := time.NewTimer(suspectAfter)
	defer check.Stop()
	for {
		suspect, searchNow := false, s.searchNow
		if found != nil {
			searchNow = nil
		}
		select {
		case <-ctx.Done():
			return next, context.Cause(ctx)
		case <-accepted:
			accepted = nil
			s.setConnection(s.leader.Address, leaderClient)
			s.log.Info("connected to the leader", "leader", s.leader.Address, "term", s.leader.Term)
		case next = <-found:
			if next.Address != "" {
				return next, errors.New("another term has begun")
			}
			found = nil
		case <-searchNow:
			suspect = true
			loop.Wake(s.searchNow) // for the search, which then asks at once
		case <-check.C:
			switch silence := s.silence(); {
			case silence >= dropAfter:
				return next, errSilent
			case silence >= suspectAfter:
				suspect = true
				check.Reset(min(dropAfter-silence, suspectAfter))
			default:
				check.Reset(suspectAfter - silence)
			}
		}
		if suspect && found == nil {
			result := make(chan serverlist.Leader, 1)
			found = result
			goroutines.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, suspectAfter)
				defer cancel()
				result <- s.findLeader(ctx, s.leader.Term)
			})
		}
	}
}

// receive is where an attempt begins on a node: Obey takes the order to start it.
func (s *session) receive(call *sessionCall, accepted chan<- struct{}) error {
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
		s.pace.Store(orders.Pace)
		if err := s.table.Obey(s.stream, orders); err != nil {
			return err
		}
		if !s.answered.Swap(true) {
			close(accepted)
		}
	}
}

// send is where an attempt ends: NextMessage gives its report.
func (s *session) send(ctx context.Context, call *sessionCall, hello *wirepb.Hello) error {
	healthChanged := s.health.Changed()
	hello.ClusterId, hello.Problem = s.port.ClusterID(), s.health.Problem()
	if err := call.Send(&wirepb.NodeMessage{Hello: hello}); err != nil {
		return err
	}
	tick := time.NewTicker(heartbeatInterval / 3)
	defer tick.Stop()
	lastBeat := time.Now()
	for {
		urgent := false
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-healthChanged:
			healthChanged, urgent = s.health.Changed(), true
		case <-s.stream.Wake:
		case <-tick.C:
		}
		// A tick may come a little early, and the next would be too late.
		since := s.paced(time.Since(lastBeat))
		message := s.table.NextMessage(s.stream, urgent || since >= heartbeatInterval-progressInterval/2, since >= progressInterval)
		if message == nil {
			continue
		}
		if message.Heartbeat != nil {
			message.Heartbeat.Problem, lastBeat = s.health.Problem(), time.Now()
		}
		if err := call.Send(message); err != nil {
			return err
		}
	}
}

// paced shortens a time that has passed, for comparing it with the timers of a small cluster.
func (s *session) paced(d time.Duration) time.Duration {
	return d / time.Duration(max(s.pace.Load(), 1))
}

func (s *session) silence() time.Duration {
	return s.paced(time.Since(s.began) - time.Duration(s.heard.Load()))
}
