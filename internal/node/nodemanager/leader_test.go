package nodemanager_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/membership"
)

const patience = 45 * time.Second

// leader is a server whose every order comes from the test, so that tests reach the protocol's corners.
type leader struct {
	apiconnect.UnimplementedClusterServiceHandler
	wirepbconnect.UnimplementedLedgerServiceHandler
	t        testing.TB
	port     *transport.Transport
	gossip   *membership.Gossip
	sessions chan *session
	close    func()

	term             atomic.Uint64 // 0 while it follows
	hung             atomic.Bool
	fetches, waiting atomic.Int64
	files            sync.Map

	mu         sync.Mutex
	winners    map[string][]*wirepb.Winner
	tasks      map[string]int64
	unreadable []string
}

var serverCount atomic.Int64

func newLeader(t testing.TB, term uint64, join ...string) *leader {
	name := fmt.Sprint("s", serverCount.Add(1))
	quiet := slog.New(slog.DiscardHandler)
	port, err := transport.Listen(transport.Config{Listen: "127.0.0.1:0", MemberID: name + "@test", Logger: quiet})
	check(t, err)
	port.SetClusterID("test-cluster")
	l := &leader{t: t, port: port, sessions: make(chan *session, 1000), winners: map[string][]*wirepb.Winner{}, tasks: map[string]int64{}}
	l.term.Store(term)
	l.gossip, err = membership.Start(membership.Config{Transport: port, Join: join, Logger: quiet,
		Self: membership.Member{ID: name + "@test", Name: name, Role: datadir.Server}})
	check(t, err)
	mux := http.NewServeMux()
	mux.Handle(apiconnect.NewClusterServiceHandler(l))
	mux.Handle(wirepbconnect.NewLedgerServiceHandler(l))
	mux.HandleFunc("GET /internal/staged/{digest}", func(w http.ResponseWriter, r *http.Request) {
		if data, ok := l.files.Load(r.PathValue("digest")); ok {
			l.fetches.Add(1)
			_, _ = w.Write(data.([]byte))
		} else {
			http.NotFound(w, r)
		}
	})
	server := port.NewServer(mux)
	go func() { _ = server.Serve(port.HTTPListener()) }()
	l.close = sync.OnceFunc(func() {
		server.Close()
		_ = l.gossip.Shutdown()
		port.Close()
	})
	t.Cleanup(l.close)
	return l
}

// stage stores a file and returns its digest.
func (l *leader) stage(data string) string {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(data)))
	l.files.Store(digest, []byte(data))
	return digest
}

func (l *leader) GetServer(ctx context.Context, _ *api.GetServerRequest) (*api.GetServerResponse, error) {
	if l.hung.Load() {
		<-ctx.Done()
	}
	server := &api.Server{State: "follower", Term: l.term.Load()}
	if server.Term > 0 {
		server.State = "leader"
	}
	return &api.GetServerResponse{Server: server, ClusterId: l.port.ClusterID()}, nil
}

func (l *leader) setWinner(stage string, tasks int64, winners ...*wirepb.Winner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tasks[stage], l.winners[stage] = tasks, append(l.winners[stage], winners...)
}

func (l *leader) ListWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error) {
	l.waiting.Add(1)
	defer l.waiting.Add(-1)
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		l.mu.Lock()
		winners, tasks := l.winners[request.Stage], l.tasks[request.Stage]
		l.mu.Unlock()
		if complete := int64(len(winners)) >= tasks; complete || request.Cursor == 0 && len(winners) > 0 || request.Cursor < uint64(len(winners)) {
			return &wirepb.ListWinnersResponse{Winners: winners[request.Cursor:], Cursor: uint64(len(winners)), Tasks: tasks, Complete: complete}, nil
		}
	}
	return nil, ctx.Err()
}

func (l *leader) ReportUnreadable(_ context.Context, request *wirepb.ReportUnreadableRequest) (*wirepb.ReportUnreadableResponse, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unreadable = append(l.unreadable, request.WinnerId)
	return &wirepb.ReportUnreadableResponse{}, nil
}

// session is the leader's side of one stream.
type session struct {
	leader *leader
	hello  *wirepb.Hello
	orders chan *wirepb.Orders
	ended  chan *statepb.AttemptEnd
	over   context.Context
	drop   context.CancelFunc

	heartbeat atomic.Pointer[wirepb.Heartbeat]
	// problem is the first that any heartbeat had.
	problem atomic.Pointer[string]
	leaving atomic.Bool
	early   map[string]*statepb.AttemptEnd
}

func (l *leader) Session(ctx context.Context, stream *connect.BidiStream[wirepb.NodeMessage, wirepb.Orders]) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	term := l.term.Load()
	if term == 0 {
		return connect.NewError(connect.CodeUnavailable, errors.New("not the leader"))
	}
	s := &session{leader: l, hello: first.Hello, orders: make(chan *wirepb.Orders, 1000), ended: make(chan *statepb.AttemptEnd, 1000), early: map[string]*statepb.AttemptEnd{}}
	s.over, s.drop = context.WithCancel(ctx)
	l.sessions <- s
	go func() {
		defer s.drop()
		for message, err := stream.Receive(); err == nil; message, err = stream.Receive() {
			for _, end := range message.Ended {
				s.ended <- end
			}
			if message.Heartbeat != nil {
				if s.heartbeat.Store(message.Heartbeat); message.Heartbeat.Problem != "" {
					s.problem.CompareAndSwap(nil, &message.Heartbeat.Problem)
				}
			}
			if message.Leaving {
				s.leaving.Store(true)
				return
			}
		}
	}()
	var beat <-chan time.Time
	for {
		orders := &wirepb.Orders{}
		select {
		case <-s.over.Done():
			return nil
		case orders = <-s.orders:
		case <-beat:
		}
		if beat == nil {
			beat = time.Tick(300 * time.Millisecond)
		}
		if orders.Term == 0 {
			orders.Term = term
		}
		if !l.hung.Load() {
			if err := stream.Send(orders); err != nil {
				return err
			}
		}
	}
}

// greeted waits for a Hello that has not been given up.
func (l *leader) greeted() *session {
	l.t.Helper()
	for {
		if s := receive(l.t, l.sessions, "a Hello"); s.over.Err() == nil {
			return s
		}
	}
}

// accept waits for a Hello, and keeps all its attempts.
func (l *leader) accept() *session {
	l.t.Helper()
	s := l.greeted()
	s.orders <- &wirepb.Orders{Complete: true, Keep: s.hello.AttemptIds}
	return s
}

var jobCount atomic.Int64

// order makes the orders to start one attempt of a new job.
func order(spec *api.JobSpec) *wirepb.Orders {
	job := fmt.Sprintf("job_202601010000_%04d", jobCount.Add(1))
	return orderOf(&wirepb.JobInfo{Id: job, User: "etl", Spec: spec}, "task", 0, 0)
}

func orderOf(job *wirepb.JobInfo, stage string, index int64, number int32) *wirepb.Orders {
	resources := &api.Resources{Cpus: 1}
	proto.Merge(resources, job.Spec.Resources)
	return &wirepb.Orders{Jobs: []*wirepb.JobInfo{job}, Start: []*wirepb.Start{{JobId: job.Id, Stage: stage, Index: index, Number: number,
		AttemptId: fmt.Sprintf("attempt%s_%c_%06d_%d", job.Id[len("job"):], stage[0], index, number), Resources: resources, KeepsOutput: stage == "map"}}}
}

func command(argv ...string) *api.JobSpec {
	return &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: argv}}}
}

func shell(format string, args ...any) *api.JobSpec {
	return command("sh", "-c", fmt.Sprintf(format, args...))
}

// send returns the ID of the attempt that the orders start.
func (s *session) send(orders *wirepb.Orders) string {
	s.orders <- proto.CloneOf(orders)
	return orders.Start[0].AttemptId
}

func (s *session) start(spec *api.JobSpec) string { return s.send(order(spec)) }

func (s *session) startAs(user string, spec *api.JobSpec) string {
	orders := order(spec)
	orders.Jobs[0].User = user
	return s.send(orders)
}

// runAs is run for another user than the usual one.
func (s *session) runAs(user string, spec *api.JobSpec, want api.Attempt_Outcome) *statepb.AttemptEnd {
	s.leader.t.Helper()
	end := s.end(s.startAs(user, spec), want)
	s.acknowledge(end.AttemptId)
	return end
}

func (s *session) stop(id string, grace time.Duration) {
	s.orders <- &wirepb.Orders{Stop: []*wirepb.Stop{{AttemptId: id, GraceMillis: grace.Milliseconds()}}}
}

func (s *session) acknowledge(ids ...string) { s.orders <- &wirepb.Orders{Acknowledged: ids} }

// end waits for an attempt's report.
func (s *session) end(id string, want api.Attempt_Outcome) *statepb.AttemptEnd {
	t := s.leader.t
	t.Helper()
	for s.early[id] == nil {
		end := receive(t, s.ended, "the end of "+id)
		s.early[end.AttemptId] = end
	}
	end := s.early[id]
	if delete(s.early, id); end.Outcome != want {
		t.Fatalf("the attempt ended with %v, want %v", end, want)
	}
	return end
}

// run starts an attempt, and acknowledges its end.
func (s *session) run(spec *api.JobSpec, want api.Attempt_Outcome) *statepb.AttemptEnd {
	s.leader.t.Helper()
	end := s.end(s.start(spec), want)
	s.acknowledge(end.AttemptId)
	return end
}

// sync returns once the node has obeyed all earlier orders.
func (s *session) sync() {
	s.leader.t.Helper()
	id := order(command("unused")).Start[0].AttemptId
	s.stop(id, 0)
	s.end(id, api.Attempt_KILLED)
	s.acknowledge(id)
}

func (s *session) lists(id string) bool { return slices.Contains(s.hello.AttemptIds, id) }
