package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/test/fsmtest"
	"example.com/jobtracker/raftnode"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience = time.Minute
	// storeBytes makes segments of 256 KiB, and gives a user who is alone 6 MiB.
	storeBytes = 8 << 20
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cluster is stores on real Raft, in this process. The test plays the scheduler and one node, n1.
type cluster struct {
	*testing.T
	servers []*server
	// url is --store, for the servers that start from now on.
	url string
	// limit is the store's, and ahead moves the replicated clock on.
	limit, ahead atomic.Int64
}

type server struct {
	*Store
	cluster                *cluster
	name, id, dir, address string
	raft                   *raftnode.Node
	refusing               atomic.Bool
	// stopFollowing stops its disk from following the state, and crash stops all of it.
	stopFollowing, crash func()
}

func start(t *testing.T, size int, url string) *cluster {
	t.Parallel()
	c := &cluster{T: t, url: url}
	c.limit.Store(storeBytes)
	for i := range size {
		c.servers = append(c.servers, &server{cluster: c, name: fmt.Sprint("s", i+1), dir: t.TempDir(), address: freeAddress(), crash: func() {}})
	}
	for _, s := range c.servers {
		t.Cleanup(func() { s.crash() })
		s.start()
	}
	c.do("", &statepb.RaiseVersion{Version: fsm.FormatVersion})
	c.do("", &statepb.Configure{Stamp: fsmtest.Stamp, Settings: &statepb.Settings{RetainMillis: time.Hour.Milliseconds(), RetainJobs: 1000, RetainBytes: 1 << 30}})
	c.do("", &statepb.RegisterNode{Node: &statepb.NodeInfo{Id: "n1", Name: "n1", Incarnation: 1, Capacity: fsmtest.CPUs(1000), Abilities: ability.All()}})
	return c
}

// freeAddress is below the ports of outgoing connections, so that none takes it while its server restarts.
func freeAddress() string {
	for {
		address := fmt.Sprint("127.0.0.1:", 10000+rand.IntN(22000))
		listener, err := net.Listen("tcp", address)
		if err != nil {
			continue
		}
		listener.Close()
		if packets, err := net.ListenPacket("udp", address); err == nil {
			packets.Close()
			return address
		}
	}
}

func (s *server) start() {
	c, log, machine := s.cluster, slog.New(slog.DiscardHandler), fsmtest.NewMachine(s.cluster.T)
	dir := must(datadir.Open(s.dir, s.name, datadir.Server))
	port := must(transport.Listen(transport.Config{Listen: s.address, MemberID: dir.ID(), Logger: log}))
	var node *raftnode.Node
	wired := make(chan struct{})
	addresses := func(votersOnly bool) (all []string) {
		for _, member := range node.Servers() {
			if member.Voter || !votersOnly {
				all = append(all, member.Address)
			}
		}
		return all
	}
	store := must(Open(Config{
		DataDir: s.dir, URL: c.url, Machine: machine, Transport: port, Log: log, DiskHook: s.diskHook,
		Servers: func() []string { return addresses(false) }, Voters: func() []string { return addresses(true) },
	}))
	config := raftnode.Config{Dir: dir, Transport: port, StateMachine: machine, Expect: len(c.servers), Logger: log, DiskTimeout: patience}
	for _, other := range c.servers {
		config.Join = append(config.Join, other.address)
	}
	config.Pack = func(commands [][]byte) []byte { return machine.View().Pack(c.now(), c.now()*1000, commands) }
	config.Ready = func(ctx context.Context) error {
		<-wired
		return store.ReadyToVote(ctx)
	}
	config.Lead = func(ctx context.Context, _ uint64) error {
		<-wired
		pool := func() share.Pool { return share.Pool{Limit: share.Amount{Bytes: c.limit.Load()}} }
		store.Lead(ctx, Leading{Term: term{c, node}, Confirm: node.Barrier, Pool: pool, DiskRoom: func() int64 { return storeBytes }})
		return nil
	}
	node = must(raftnode.Open(config))
	close(wired)

	stopServing := serve(port, node, store)
	s.Store, s.id, s.raft, s.stopFollowing = store, dir.ID(), node, loop.Start(context.Background(), store.Follow)
	s.crash = sync.OnceFunc(func() {
		port.Close() // First, so that it cannot hand over.
		stopServing()
		_ = node.Close()
		s.stopFollowing()
		store.Close()
		dir.Close()
	})
}

func serve(port *transport.Transport, node *raftnode.Node, store *Store) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle(raftnode.PathPrefix, node.Handler())
	mux.Handle(replica.PathPrefix, store.Files.Handler())
	mux.Handle(replica.GrowingPrefix, store.Growing.Handler())
	web := port.NewServer(mux)
	var serving sync.WaitGroup
	serving.Go(func() { _ = web.Serve(port.HTTPListener()) })
	return func() {
		web.Close()
		serving.Wait()
	}
}

func (s *server) diskHook(string) error {
	if s.refusing.Load() {
		return syscall.EIO
	}
	return nil
}

func (s *server) restart() {
	s.crash()
	s.start()
}

// paths lists the files of its store, open ones included.
func (s *server) paths() []string {
	return slices.Concat(must(filepath.Glob(s.dir+"/files/*")), must(filepath.Glob(s.dir+"/segments/*")))
}

// matchesState is nil once its disk has sound copies of the leader's sealed segments, and nothing else.
func (s *server) matchesState() error {
	var want []string
	for o := range Objects(s.cluster.view()) {
		path := filepath.Join(s.dir, "files", o.Name())
		content, _ := os.ReadFile(path)
		if err := replica.Check(o.File, bytes.NewReader(content)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		want = append(want, path)
	}
	if slices.Sort(want); !slices.Equal(s.paths(), want) {
		return fmt.Errorf("%s has %q, and should have %q", s.name, s.paths(), want)
	}
	return nil
}

type term struct {
	cluster *cluster
	raft    *raftnode.Node
}

func (t term) Now() int64 { return t.cluster.now() }

func (t term) Commit(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	result, err := t.raft.Propose(ctx, must(proto.Marshal(command)))
	if err != nil {
		return nil, err
	}
	return result.(*statepb.Result), nil
}

func (c *cluster) now() int64 { return time.Now().UnixMilli() + c.ahead.Load() }

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) eventually(check func() error) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	c.check(loop.Until(ctx, 5*time.Millisecond, check))
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// leading waits for a leader.
func (c *cluster) leading() (leader *server, l *Leader) {
	c.Helper()
	c.eventually(func() (err error) {
		for _, leader = range c.servers {
			if l, err = leader.Leader(); err == nil {
				return nil
			}
		}
		return err
	})
	return leader, l
}

func (c *cluster) leader() *Leader {
	_, l := c.leading()
	return l
}

func (c *cluster) view() *fsm.View { return c.leader().Machine.View() }

// roles returns the leader, and then the others.
func (c *cluster) roles() (leader, first, second *server) {
	leader, _ = c.leading()
	others := slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return s == leader })
	return leader, others[0], others[1]
}

// world makes commands from the leader's state. It applies none.
func (c *cluster) world(user string) *fsmtest.World {
	w := fsmtest.New(c.T).As(user)
	w.Machine, w.Clock = c.leader().Machine, c.now()
	return w
}

func (c *cluster) do(user string, kind proto.Message) (result *statepb.Result) {
	c.Helper()
	command := c.world(user).Command(kind)
	if user != "" {
		command.RequestId = fmt.Sprint(rand.Uint64())
	}
	c.eventually(func() (err error) {
		result, err = c.leader().Term.Commit(c.Context(), command)
		return err
	})
	if refusal := fsm.FirstRefusal(result); refusal != nil {
		c.Fatalf("%T was refused: %v", kind, refusal)
	}
	return result
}

// attempt is one that runs, or has run, on n1.
type attempt struct {
	*cluster
	key      fsm.AttemptKey
	id, user string
}

// run submits a job, and returns its first attempts.
func (c *cluster) run(user string, spec *api.JobSpec) []attempt {
	return c.place(c.do(user, fsmtest.Batch(c.world(user).Submission(spec))).Jobs[0].Job)
}

func (c *cluster) runOne(user string) attempt { return c.run(user, &api.JobSpec{})[0] }

func (c *cluster) place(seq uint64) (attempts []attempt) {
	w := c.world("")
	c.do("", w.Scheduler.Pass(w.Input()))
	view := c.view()
	for key := range view.LiveInJob(seq) {
		attempts = append(attempts, attempt{c, key, fsm.AttemptID(view.Job(seq), key), view.Job(seq).Profile.User})
	}
	return attempts
}

func (a attempt) end(outcome api.Attempt_Outcome, found *statepb.ResultsFound) {
	a.do("", a.world("").Report(a.key, &statepb.AttemptEnd{Outcome: outcome, Results: found}))
}

func (a attempt) deleteJob() {
	a.do(a.user, &api.DeleteJobsRequest{Ids: []string{fmt.Sprint(a.key.Job)}})
}

// try makes one upload, and returns the reason for its first refusal, if any.
func (a attempt) try(l *Leader, pieces ...*wirepb.Piece) (refusal string, err error) {
	for _, piece := range pieces {
		piece.AttemptId = a.id
	}
	response, err := l.Receive(a.Context(), Origin{NodeID: "n1", User: a.user, Logs: isLog(pieces[0].Stream)}, &wirepb.Upload{Pieces: pieces})
	if len(response.GetRefusals()) > 0 {
		return response.Refusals[0].Reason, nil
	}
	return "", err
}

// upload repeats an upload until it is answered, as a node does.
func (a attempt) upload(pieces ...*wirepb.Piece) (refusal string) {
	a.Helper()
	a.eventually(func() (err error) {
		refusal, err = a.try(a.leader(), pieces...)
		return err
	})
	return refusal
}

// text is a part of a stream that differs for each attempt and offset.
func (a attempt) text(from, to int64) []byte {
	const lineBytes = 64
	var text []byte
	for line := from / lineBytes; line*lineBytes < to; line++ {
		text = fmt.Appendf(text, "%-50s %12d\n", a.id, line)
	}
	return text[from%lineBytes:][:to-from]
}

func (a attempt) pieces(stream wirepb.Stream, from, to int64) (pieces []*wirepb.Piece) {
	for ; from < to; from += wirepb.MaxPieceBytes {
		end := min(from+wirepb.MaxPieceBytes, to)
		pieces = append(pieces, &wirepb.Piece{Stream: stream, Offset: from, Data: a.text(from, end), BytesAhead: to - end})
	}
	return pieces
}

func (a attempt) send(stream wirepb.Stream, from, to int64) {
	a.Helper()
	if refusal := a.upload(a.pieces(stream, from, to)...); refusal != "" {
		a.Fatal(refusal)
	}
}

func (a attempt) print(from, to int64) { a.send(wirepb.Stream_STDOUT, from, to) }

func (a attempt) reader() *Reader {
	l := a.leader()
	view := l.Machine.View()
	return l.Read(view, view.Job(a.key.Job))
}

// stored returns where a stream begins and ends in the store. It fails the test at a gap, or at a wrong byte.
func (a attempt) stored(stream wirepb.Stream) (from, to int64) {
	a.Helper()
	for {
		var run Run
		a.eventually(func() (err error) {
			run, err = a.reader().Bytes(a.Context(), a.key, stream, to, 100_000)
			return err
		})
		if len(run.Data) == 0 {
			return from, to
		}
		if to == 0 {
			from, to = run.Offset, run.Offset
		}
		if run.Offset != to || !bytes.Equal(run.Data, a.text(to, to+int64(len(run.Data)))) {
			a.Fatalf("%s of %s: for byte %d the store gives byte %d, and %.80q", stream, a.id, to, run.Offset, run.Data)
		}
		to += int64(len(run.Data))
	}
}

func (a attempt) wantStored(stream wirepb.Stream, size int64) {
	a.Helper()
	if from, to := a.stored(stream); from != 0 || to != size {
		a.Fatalf("%s of %s: the store has bytes %d to %d, of %d", stream, a.id, from, to, size)
	}
}

// seal spares a test the wait for its segments to become idle, and returns once all are sealed.
func (c *cluster) seal() {
	c.Helper()
	c.eventually(func() error {
		l := c.leader()
		l.mu.Lock()
		current, sealing := maps.Clone(l.current), len(l.readable)
		l.mu.Unlock()
		for lane, open := range current {
			unlock := must(l.lanes.Lock(c.Context(), lane))
			l.sealSoon(open)
			unlock()
		}
		isOpen := func(segment *statepb.Segment) bool { return !fsm.IsSealed(segment) }
		if sealing > 0 || slices.ContainsFunc(slices.Collect(l.Machine.View().Segments()), isOpen) {
			return errors.New("a segment is still open")
		}
		return nil
	})
}

func flip(path string, at int64) {
	info, file := must(os.Stat(path)), must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	found := make([]byte, 1)
	must(file.ReadAt(found, at))
	must(file.WriteAt([]byte{^found[0]}, at))
	// As decay would.
	_ = os.Chtimes(path, time.Time{}, info.ModTime())
}

func anyHolds(paths []string, text string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		content, _ := os.ReadFile(path)
		return bytes.Contains(content, []byte(text))
	})
}
