package membership

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"go.uber.org/goleak"

	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

// memberlist's Shutdown does not wait for its goroutines; a probe may sleep on for a while.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"))
}

const probeInterval = 100 * time.Millisecond

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type member struct {
	*Gossip
	port *transport.Transport
}

func listen(t testing.TB, id, address string) *transport.Transport {
	port := must(transport.Listen(transport.Config{Listen: address, MemberID: id, Logger: quiet}))
	t.Cleanup(func() { port.Close() })
	return port
}

// startOn makes members whose ID starts with "s" servers. Each test is a cluster of its own.
func startOn(t testing.TB, port *transport.Transport, id string, cfg Config) member {
	if port.ClusterID() == "" {
		port.SetClusterID(t.Name())
	}
	cfg.Transport, cfg.ProbeInterval, cfg.Logger = port, cmp.Or(cfg.ProbeInterval, probeInterval), quiet
	cfg.Self.ID, cfg.Self.Name, cfg.Self.Role = id, id, datadir.NodeManager
	if id[0] == 's' {
		cfg.Self.Role = datadir.Server
	}
	m := member{must(Start(cfg)), port}
	t.Cleanup(m.crash)
	return m
}

func start(t *testing.T, id string, join ...string) member {
	return startOn(t, listen(t, id, "127.0.0.1:0"), id, Config{Join: join})
}

func (m member) crash() {
	_ = m.Shutdown()
	m.port.Close()
}

func (m member) await(t testing.TB, id string, holds func(Member) bool) {
	t.Helper()
	timeout := time.After(time.Minute)
	for {
		if other, known := m.Member(id); known && holds(other) {
			return
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-timeout:
			t.Fatalf("waiting on %s, among %+v", id, m.Members())
		}
	}
}

func is(state State) func(Member) bool { return func(m Member) bool { return m.State == state } }

func TestMembersSeeEachOthersUsageAndHealth(t *testing.T) {
	t.Parallel()
	first := listen(t, "s1", "127.0.0.1:0")
	usage := HostUsage{FreeMemoryBytes: 64 << 30, FreeDiskBytes: 1 << 40, Load: 0.29, CPUs: 8, MeasuredAt: time.Now()}
	// The node starts before the server that it joins.
	node := startOn(t, listen(t, "n1", "127.0.0.1:0"), "n1", Config{
		Join: []string{first.Addr()}, Self: Member{Version: "1.0", Host: usage},
	})
	startOn(t, first, "s1", Config{})
	second := start(t, "s2", first.Addr())
	second.await(t, "n1", func(m Member) bool {
		return figures(m.Host) == figures(usage) &&
			m.Address == node.port.Addr() && m.Role == datadir.NodeManager && m.Version == "1.0"
	})

	began, seen := time.Now(), map[float64]bool{}
	for load := range 200 {
		node.Update(func(self *Member) {
			self.Host.Load, self.Host.MeasuredAt, self.Problem = float64(load), time.Now(), "disk full"
		})
		time.Sleep(time.Millisecond)
		self, _ := node.Member("n1")
		seen[self.Host.Load] = true
	}
	if limit := int(time.Since(began)/probeInterval) + 2; len(seen) > limit {
		t.Errorf("%d values were announced, and the rate allows %d", len(seen), limit)
	}
	second.await(t, "n1", func(m Member) bool { return m.Host.Load == 199 && m.Problem == "disk full" })
	if got := second.Members(); len(got) != 3 || got[0].Name != "n1" || got[2].Name != "s2" {
		t.Errorf("Members() = %+v", got)
	}
}

func TestLeavingDiffersFromDying(t *testing.T) {
	t.Parallel()
	server := start(t, "s1")
	leaver, dier := start(t, "n1", server.port.Addr()), start(t, "n2", server.port.Addr())
	server.await(t, "n2", is(Alive))
	leaver.await(t, "s1", is(Alive))
	if err := leaver.Leave(20 * time.Second); err != nil {
		t.Error(err)
	}
	leaver.crash()
	dier.crash()
	if err := dier.Leave(time.Second); err != nil {
		t.Errorf("Leave after Shutdown: %v", err)
	}
	server.await(t, "n2", is(Dead))
	server.await(t, "n1", is(Left))

	startOn(t, listen(t, "n1", leaver.port.Addr()), "n1", Config{Join: []string{server.port.Addr()}})
	server.await(t, "n1", is(Alive))
}

func TestKnownIDAtANewAddress(t *testing.T) {
	t.Parallel()
	server := start(t, "s1")
	old := start(t, "n1", server.port.Addr())
	server.await(t, "n1", is(Alive))
	port := listen(t, "n1", "127.0.0.1:0")
	old.crash()
	startOn(t, port, "n1", Config{Join: []string{server.port.Addr()}})
	atNewAddress := func(m Member) bool { return m.State == Alive && m.Address == port.Addr() }
	server.await(t, "n1", atNewAddress)
	// The old address's death must not be taken for the member's.
	server.await(t, "n1", func(m Member) bool {
		server.view.mu.Lock()
		defer server.view.mu.Unlock()
		return atNewAddress(m) && len(server.view.byID["n1"]) == 1
	})
}

func TestRejoinsAfterAllOthersRestart(t *testing.T) {
	t.Parallel()
	server := start(t, "s1")
	node := start(t, "n1", server.port.Addr())
	node.await(t, "s1", is(Alive))
	server.crash()
	node.await(t, "s1", is(Dead))
	server = startOn(t, listen(t, "s1", server.port.Addr()), "s1", Config{})
	server.await(t, "n1", is(Alive))
	node.await(t, "s1", is(Alive))
}

// relay is a member's advertised address. It passes TCP and UDP on to the member unless it is cut.
type relay struct {
	address string
	to      atomic.Pointer[transport.Transport]
}

func newRelay(t *testing.T) *relay {
	free := listen(t, "", "127.0.0.1:0")
	free.Close()
	r := &relay{address: free.Addr()}
	tcp, udp := must(net.Listen("tcp", r.address)), must(net.ListenPacket("udp", r.address))
	var wg sync.WaitGroup
	t.Cleanup(func() { tcp.Close(); udp.Close(); wg.Wait() })
	wg.Go(func() {
		packet := make([]byte, 65536)
		for n, _, err := udp.ReadFrom(packet); err == nil; n, _, err = udp.ReadFrom(packet) {
			if to := r.to.Load(); to != nil {
				_, _ = udp.WriteTo(packet[:n], must(net.ResolveUDPAddr("udp", to.ListenAddr())))
			}
		}
	})
	wg.Go(func() {
		for in, err := tcp.Accept(); err == nil; in, err = tcp.Accept() {
			var out net.Conn
			if to := r.to.Load(); to != nil {
				out, _ = net.Dial("tcp", to.ListenAddr())
			}
			if out == nil {
				in.Close()
				continue
			}
			for _, pair := range [][2]net.Conn{{in, out}, {out, in}} {
				wg.Go(func() { _, _ = io.Copy(pair[0], pair[1]); pair[0].Close() })
			}
		}
	})
	return r
}

func TestPartitionHeals(t *testing.T) {
	t.Parallel()
	relays := []*relay{newRelay(t), newRelay(t), newRelay(t)}
	ids := []string{"s1", "s2", "n1"}
	var members []member
	for i, id := range ids {
		port := must(transport.Listen(transport.Config{Listen: "127.0.0.1:0", Advertise: relays[i].address, MemberID: id}))
		members = append(members, startOn(t, port, id, Config{Join: []string{relays[0].address}}))
	}
	for _, state := range []State{Alive, Dead, Alive} {
		for i, r := range relays {
			if r.to.Store(nil); state == Alive {
				r.to.Store(members[i].port)
			}
		}
		for i, m := range members {
			m.await(t, ids[(i+1)%3], is(state))
			m.await(t, ids[(i+2)%3], is(state))
		}
	}
}

func TestOtherClustersAndKeysStayApart(t *testing.T) {
	t.Parallel()
	key, otherKey := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	server := startOn(t, listen(t, "s1", "127.0.0.1:0"), "s1", Config{Keys: [][]byte{key}})
	join := []string{server.port.Addr()}
	foreign := listen(t, "n1", "127.0.0.1:0")
	foreign.SetClusterID("other")
	for _, stranger := range []member{
		startOn(t, foreign, "n1", Config{Keys: [][]byte{key}}),
		startOn(t, listen(t, "n2", "127.0.0.1:0"), "n2", Config{Keys: [][]byte{otherKey}}),
		start(t, "n3"),
	} {
		if _, err := stranger.list.Join(join); err == nil {
			t.Errorf("%s joined", stranger.self.Name)
		}
	}
	startOn(t, listen(t, "n4", "127.0.0.1:0"), "n4", Config{Keys: [][]byte{key, otherKey}, Join: join})
	server.await(t, "n4", is(Alive))
	if got := server.Members(); len(got) != 2 {
		t.Errorf("Members() = %+v", got)
	}
}

func TestAdvertisedName(t *testing.T) {
	t.Parallel()
	named := must(transport.Listen(transport.Config{Listen: "127.0.0.1:0", Advertise: "localhost", MemberID: "s1"}))
	startOn(t, named, "s1", Config{})
	start(t, "n1", named.Addr()).await(t, "s1", func(m Member) bool { return strings.HasPrefix(m.Address, "localhost:") })
}

func TestDescriptionAlwaysFits(t *testing.T) {
	most := HostUsage{FreeMemoryBytes: math.MaxInt64, FreeDiskBytes: math.MaxInt64, Load: 1e9, CPUs: math.MaxInt64, MeasuredAt: time.Now()}
	for _, test := range []struct {
		member     Member
		keepsUsage bool
	}{
		{Member{Name: "n1", Address: "127.0.0.1:8022", Host: most, Problem: strings.Repeat("é", 500)}, true},
		{Member{
			Name: strings.Repeat("n", 63), Address: strings.Repeat("h", 260), Role: datadir.NodeManager, Host: most,
			YARNAddress: strings.Repeat("y", 260), Problem: strings.Repeat("<", 500), Version: strings.Repeat("\x01", 500),
		}, false},
	} {
		data := meta{Member: test.member, Started: math.MaxInt64, Leaving: true}.encode()
		var got meta
		if err := json.Unmarshal(data, &got); err != nil || len(data) > memberlist.MetaMaxSize {
			t.Fatalf("%d bytes: %v", len(data), err)
		}
		if got.Address != test.member.Address || got.Problem == "" || len(got.EncodedHost) > 0 != test.keepsUsage {
			t.Errorf("decoded as %+v", got)
		}
	}
}

func TestLearnCluster(t *testing.T) {
	t.Parallel()
	dir := must(datadir.Open(t.TempDir(), "n1", datadir.NodeManager))
	defer dir.Close()
	node, server, foreign := listen(t, "n1", "127.0.0.1:0"), listen(t, "s1", "127.0.0.1:0"), listen(t, "s9", "127.0.0.1:0")
	join := []string{server.Addr()}

	brief, cancel := context.WithTimeout(t.Context(), 3*learnInterval)
	defer cancel()
	if err := LearnCluster(brief, node, dir, join, quiet); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("before the cluster has formed: %v", err)
	}
	server.SetClusterID("c1")
	foreign.SetClusterID("c2")
	if id, err := askCluster(t.Context(), node, []string{server.Addr(), foreign.Addr()}); id != "" || !strings.Contains(err.Error(), "two clusters") {
		t.Errorf("with two clusters: %q, %v", id, err)
	}
	if err := LearnCluster(t.Context(), node, dir, join, quiet); err != nil || dir.ClusterID() != "c1" || node.ClusterID() != "c1" {
		t.Errorf("learnt %q: %v", dir.ClusterID(), err)
	}
	restarted := listen(t, "n1", "127.0.0.1:0")
	if err := LearnCluster(t.Context(), restarted, dir, []string{foreign.Addr()}, quiet); err != nil || restarted.ClusterID() != "c1" {
		t.Errorf("after a restart it is in %q: %v", restarted.ClusterID(), err)
	}
}
