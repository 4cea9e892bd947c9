package raftnode

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// journal is a state machine that lists its commands. A command's result is its position.
type journal struct {
	mu       sync.Mutex
	commands []string
	entries  int
	restores int
	// poison is a command that this replica cannot apply.
	poison    string
	onRestore func() error
}

func pack(commands [][]byte) []byte { return bytes.Join(commands, []byte{0}) }

func (j *journal) Apply(_ uint64, entry []byte) (results []any, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries++
	for command := range strings.SplitSeq(string(entry), "\x00") {
		if command == j.poison && command != "" {
			return nil, errors.New("format 9 is too new")
		}
		results = append(results, len(j.commands))
		j.commands = append(j.commands, command)
	}
	return results, nil
}

func (j *journal) list() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.commands)
}

func (j *journal) counts() (entries, restores int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.entries, j.restores
}

type journalView []string

func (v journalView) WriteTo(w io.Writer) (int64, error) { return 0, gob.NewEncoder(w).Encode(v) }

func (j *journal) Snapshot() io.WriterTo { return journalView(j.list()) }

func (j *journal) Restore(r io.Reader) error {
	var commands journalView
	if err := gob.NewDecoder(r).Decode(&commands); err != nil {
		return err
	}
	if j.onRestore != nil {
		if err := j.onRestore(); err != nil {
			return err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.commands = commands
	j.restores++
	return nil
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// front is a server's advertised address: a relay that stays bound while the
// server restarts, so that no other process can take the port.
type front struct {
	listener net.Listener
	wg       sync.WaitGroup
	// replies is locked to hold up what the backend sends.
	replies sync.RWMutex

	mu      sync.Mutex
	backend func() string
	conns   []net.Conn
}

func newFront(t testing.TB, backend func() string) *front {
	f := &front{listener: must(net.Listen("tcp", "127.0.0.1:0")), backend: backend}
	f.wg.Go(func() {
		for {
			conn, err := f.listener.Accept()
			if err != nil {
				return
			}
			f.relay(conn)
		}
	})
	t.Cleanup(func() {
		f.listener.Close()
		f.point(nil)
		f.wg.Wait()
	})
	return f
}

func (f *front) relay(in net.Conn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var out net.Conn
	if f.backend != nil && f.backend() != "" {
		out, _ = net.Dial("tcp", f.backend())
	}
	if out == nil {
		in.Close()
		return
	}
	f.conns = append(f.conns, in, out)
	for from, to := range map[net.Conn]io.Writer{in: out, out: gated{in, &f.replies}} {
		f.wg.Go(func() {
			_, _ = io.Copy(to, from)
			in.Close()
			out.Close()
		})
	}
}

type gated struct {
	to   io.Writer
	gate *sync.RWMutex
}

func (g gated) Write(p []byte) (int, error) {
	g.gate.RLock()
	to := g.to
	g.gate.RUnlock()
	return to.Write(p)
}

func (f *front) address() string { return f.listener.Addr().String() }

// point cuts the relayed connections, and sends new ones to backend, or nowhere.
func (f *front) point(backend func() string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backend = backend
	for _, conn := range f.conns {
		conn.Close()
	}
	f.conns = nil
}

// server is one member of a test cluster. Node is nil while it is stopped.
type server struct {
	*Node
	cluster *cluster
	name    string
	path    string
	front   *front
	// exits are this server's ways to the others, so that it can be cut off in both directions.
	exits   map[*server]*front
	tune    func(*Config)
	fault   atomic.Pointer[func() error]
	logs    logBuffer
	journal *journal
	release func()
}

type cluster struct {
	t       testing.TB
	servers []*server
	expect  int
	tune    func(*Config)
	// acknowledged lists the commands for which write got a result.
	acknowledged []string
	written      int
}

// plan prepares a cluster without starting it.
func plan(t testing.TB, size int, tune func(*Config)) *cluster {
	c := &cluster{t: t, expect: size, tune: tune}
	for i := range size {
		c.add(fmt.Sprint("s", i+1))
	}
	t.Cleanup(func() {
		for _, s := range c.servers {
			s.crash()
			if t.Failed() {
				t.Logf("log of %s:\n%s", s.name, &s.logs)
			}
		}
	})
	return c
}

func start(t testing.TB, size int, tune func(*Config)) *cluster {
	c := plan(t, size, tune)
	for _, s := range c.servers {
		s.start()
	}
	c.write(1)
	c.converge()
	return c
}

func (c *cluster) add(name string) *server {
	path := must(os.MkdirTemp("", "raftnode"))
	s := &server{cluster: c, name: name, path: filepath.Join(path, name), front: newFront(c.t, nil)}
	c.t.Cleanup(func() {
		s.crash()
		os.RemoveAll(path)
	})
	c.servers = append(c.servers, s)
	return s
}

func (s *server) start() {
	s.cluster.t.Helper()
	if err := s.tryStart(); err != nil {
		s.cluster.t.Fatalf("starting %s: %v", s.name, err)
	}
}

func (s *server) tryStart() error {
	c := s.cluster
	dir := must(datadir.Open(s.path, s.name, datadir.Server))
	logger := slog.New(slog.NewTextHandler(&s.logs, nil))
	routes := map[string]string{}
	s.exits = map[*server]*front{}
	var join []string
	for _, other := range c.servers {
		join = append(join, other.front.address())
		s.exits[other] = newFront(c.t, other.front.address)
		routes[other.front.address()] = s.exits[other].address()
	}
	port := must(transport.Listen(transport.Config{
		Listen: "127.0.0.1:0", Advertise: s.front.address(), MemberID: dir.ID(), Routes: routes, Logger: logger,
	}))
	s.journal = &journal{}
	cfg := Config{
		Dir: dir, Transport: port, StateMachine: s.journal, Pack: pack, Join: join, Expect: c.expect, Logger: logger,
		DiskHook: func(string) error {
			if fault := s.fault.Load(); fault != nil {
				return (*fault)()
			}
			return nil
		},
	}
	for _, tune := range []func(*Config){c.tune, s.tune} {
		if tune != nil {
			tune(&cfg)
		}
	}
	node, err := Open(cfg)
	if err != nil {
		port.Close()
		dir.Close()
		return err
	}
	web := port.NewServer(node.Handler())
	served := inBackground(func() { _ = web.Serve(port.HTTPListener()) })
	s.Node = node
	s.release = func() {
		web.Close()
		port.Close()
		dir.Close()
		<-served
	}
	s.front.point(port.ListenAddr)
	return nil
}

func (s *server) stop() {
	if s.Node == nil {
		return
	}
	if err := s.Close(); err != nil {
		s.cluster.t.Errorf("closing %s: %v", s.name, err)
	}
	s.front.point(nil)
	s.release()
	s.Node = nil
}

// crash stops a server without letting it say anything to the others.
func (s *server) crash() {
	if s.Node != nil {
		s.cfg.Transport.Close()
		_ = s.health.fail(errors.New("crashed"))
		s.stop()
	}
}

func (s *server) wipe() {
	s.crash()
	if err := os.RemoveAll(s.path); err != nil {
		s.cluster.t.Fatal(err)
	}
}

func (s *server) isolate() {
	s.front.point(nil)
	for _, exit := range s.exits {
		exit.point(nil)
	}
}

func (s *server) reconnect() {
	s.front.point(s.cfg.Transport.ListenAddr)
	for other, exit := range s.exits {
		exit.point(other.front.address)
	}
}

func (s *server) breakDisk(fault func() error) { s.fault.Store(&fault) }
func (s *server) mendDisk()                    { s.fault.Store(nil) }

func (s *server) awaitLog(text string) {
	s.cluster.t.Helper()
	eventually(s.cluster.t, fmt.Sprintf("%s logs %q", s.name, text), func() bool { return strings.Contains(s.logs.String(), text) })
}

func (c *cluster) running() []*server {
	return slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return s.Node == nil })
}

// leader waits for a leader that a majority confirms.
func (c *cluster) leader() (leader *server) {
	c.t.Helper()
	eventually(c.t, "there is a leader", func() bool {
		for _, s := range c.running() {
			if s.Barrier(context.Background()) == nil {
				leader = s
			}
		}
		return leader != nil
	})
	return leader
}

func (c *cluster) others(than *server) []*server {
	return slices.DeleteFunc(c.running(), func(s *server) bool { return s == than })
}

// onLeader repeats a call until a server answers it as leader. A busy machine may cause an election at any time.
func (c *cluster) onLeader(call func(*server) error) (err error) {
	c.t.Helper()
	eventually(c.t, "a leader answers", func() bool {
		err = call(c.leader())
		return !errors.Is(err, ErrNotLeader) && !errors.Is(err, ErrOutcomeUnknown)
	})
	return err
}

// write commits commands, each in an entry of its own.
func (c *cluster) write(count int) {
	c.t.Helper()
	for range count {
		err := c.onLeader(func(leader *server) error {
			c.written++
			command := fmt.Sprintf("command-%05d", c.written)
			_, err := leader.Propose(context.Background(), []byte(command))
			if err == nil {
				c.acknowledged = append(c.acknowledged, command)
			}
			return err
		})
		if err != nil {
			c.t.Fatal(err)
		}
	}
}

// converge waits until the running servers hold one state, with every acknowledged command in it once.
func (c *cluster) converge() {
	c.t.Helper()
	var state []string
	eventually(c.t, "the servers hold equal state", func() bool {
		state = c.leader().journal.list()
		return !slices.ContainsFunc(c.running(), func(s *server) bool { return !slices.Equal(s.journal.list(), state) })
	})
	times := map[string]int{}
	for _, command := range state {
		times[command]++
	}
	for _, command := range c.acknowledged {
		if times[command] != 1 {
			c.t.Fatalf("acknowledged %s was applied %d times", command, times[command])
		}
	}
}

// awaitVoters waits until the configuration is exactly these servers, voting, at their current addresses.
func (c *cluster) awaitVoters(servers ...*server) {
	c.t.Helper()
	var want []string
	for _, s := range servers {
		want = append(want, fmt.Sprint("Voter ", s.network.LocalAddr()))
	}
	slices.Sort(want)
	eventually(c.t, fmt.Sprintf("the voters are %q", want), func() bool {
		return !slices.ContainsFunc(servers, func(s *server) bool {
			var got []string
			for _, entry := range s.configuration() {
				got = append(got, fmt.Sprint(entry.Suffrage, " ", entry.Address))
			}
			slices.Sort(got)
			return !slices.Equal(got, want)
		})
	})
}
