package doctor

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
)

// testCluster is members on real ports, each of which can be given a route of its own to another.
type testCluster struct {
	*testing.T
	responders []*Responder
	members    []Member
}

func (w *testCluster) admit(name string, routes map[string]string) *Responder {
	role := map[byte]datadir.Role{'s': datadir.Server, 'n': datadir.NodeManager}[name[0]]
	dir, err := datadir.Open(w.TempDir(), name, role)
	if err != nil {
		w.Fatal(err)
	}
	port, err := transport.Listen(transport.Config{Listen: "127.0.0.1:0", MemberID: dir.ID(), Routes: routes, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		w.Fatal(err)
	}
	port.SetClusterID("testCluster")
	p := &Responder{Dir: dir, Transport: port, Problem: func() string { return "" }, Now: time.Now}
	w.Cleanup(func() { _ = errors.Join(port.Close(), dir.Close()) })
	w.responders, w.members = append(w.responders, p), append(w.members, Member{ID: dir.ID(), Address: port.Addr(), Role: role, Voter: role == datadir.Server})
	return p
}

// examine returns the findings of some checks, one a line. The first member examines.
func (w *testCluster) examine(checks string) string {
	var serving sync.WaitGroup
	defer serving.Wait()
	for _, p := range w.responders {
		server := p.Transport.NewServer(p.Handler())
		serving.Go(func() { _ = server.Serve(p.Transport.HTTPListener()) })
		defer server.Close()
	}
	first := w.responders[0]
	cluster := Cluster{Transport: first.Transport, Now: first.Now, Examiner: first.Dir.Name(), Members: w.members, HasLeader: true, CallerAhead: time.Since(first.Now())}
	return lines(w.T, Examine(w.Context(), cluster), checks)
}

func lines(t *testing.T, report *api.DiagnoseResponse, checks string) string {
	var out strings.Builder
	for _, f := range report.Findings {
		if f.Fix == "" {
			t.Errorf("no fix for %v", f)
		}
		if strings.Contains(checks, f.Check) {
			fmt.Fprintf(&out, "%s %s %s: %s\n", f.Severity, f.Check, f.Member, f.Message)
		}
	}
	return out.String()
}

func expect(t *testing.T, got string, want ...string) {
	t.Helper()
	if pattern := "^" + strings.Join(append(want, "$"), "\n"); !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("the findings are:\n%swant:\n%s", got, pattern)
	}
}

// tcpOnly returns an address that passes TCP on to another, and takes no UDP.
func tcpOnly(t *testing.T, to string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() { listener.Close(); relays.Wait() })
	relays.Go(func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			out, err := net.Dial("tcp", to)
			if err != nil {
				in.Close()
				continue
			}
			relays.Go(func() { _, _ = out.(*net.TCPConn).ReadFrom(in); out.Close() })
			relays.Go(func() { _, _ = in.(*net.TCPConn).ReadFrom(out); in.Close() })
		}
	})
	return listener.Addr().String()
}

// udpOnly is the reverse.
func udpOnly(t *testing.T, to string) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	target, resolveErr := net.ResolveUDPAddr("udp", to)
	if err != nil || resolveErr != nil {
		t.Fatal(err, resolveErr)
	}
	var relay sync.WaitGroup
	t.Cleanup(func() { socket.Close(); relay.Wait() })
	relay.Go(func() {
		packet := make([]byte, 64)
		for n, _, err := socket.ReadFrom(packet); err == nil; n, _, err = socket.ReadFrom(packet) {
			_, _ = socket.WriteTo(packet[:n], target)
		}
	})
	return socket.LocalAddr().String()
}

func TestABlockedPortIsNamedWithItsDirection(t *testing.T) {
	w := &testCluster{T: t}
	s1, n1 := w.admit("s1", nil).Transport.Addr(), w.admit("n1", nil).Transport.Addr()
	w.admit("n2", map[string]string{s1: tcpOnly(t, s1), n1: udpOnly(t, n1)})
	w.admit("n3", nil).Transport.Close()
	expect(t, w.examine("tcp udp down quorum clock"),
		`problem udp s1: UDP from n2 to `+s1+` does not arrive`,
		`problem tcp n1: TCP from n2 to `+n1+` fails \(connection refused\), though it works from s1`,
		`problem down n3: TCP from s1, n1, n2 to .* fails \(connection refused\)`)
}

func TestTheWrongClockIsNamedEvenIfItIsTheExaminers(t *testing.T) {
	for _, names := range [][]string{{"s1", "n1"}, {"s1", "n1", "n2"}} {
		for wrong := range 2 {
			for shift, words := range map[time.Duration]string{time.Hour: "ahead of", -time.Hour: "behind"} {
				w := &testCluster{T: t}
				for _, name := range names {
					w.admit(name, nil)
				}
				w.responders[wrong].Now = func() time.Time { return time.Now().Add(shift) }
				expect(t, w.examine("clock"), "problem clock "+names[wrong]+": its clock is (1h|59m).* "+words+" the others")
			}
		}
	}
}

func TestDisksAndCertificatesAreJudged(t *testing.T) {
	w := &testCluster{T: t}
	mended := make(chan struct{})
	w.admit("s1", nil).DiskHook = func(string) error { time.Sleep(2 * slowDisk); return nil }
	w.admit("n1", nil).DiskHook = func(string) error { return errors.New("no space left on device") }
	w.admit("n2", nil).DiskHook = func(string) error { <-mended; return errors.New("closed") }
	w.responders[0].Expiry = func() time.Time { return time.Now().Add(pki.WarnBefore + time.Hour) }
	w.responders[2].Expiry = func() time.Time { return time.Now().Add(49 * time.Hour) }
	got := regexp.MustCompile(`(?m)^.* free of .*\n`).ReplaceAllString(w.examine("disk certificate"), "") // this machine's own disk may be full
	close(mended)
	w.responders[2].writing.Lock()
	expect(t, got, `problem disk s1: .* is slow: .*`, `problem disk n1: .* takes no writes: no space left on device`,
		`problem disk n2: .* is slow: .* at least 2s`, `problem certificate n2: .* expires in 2d.*`)
}

func TestFullDisksAndMixedVersions(t *testing.T) {
	member := func(name, version string, free int64) *examined {
		return &examined{Member: Member{ID: name + "@x", Role: datadir.Server, Voter: true}, report: report{Version: version, Disk: disk{Path: "/data", Free: free, Total: 100 << 30}}}
	}
	report := judge(Cluster{HasLeader: true}, []*examined{member("s1", "v2", 2<<30), member("s2", "v1", 5<<20), member("s3", "v1", 2<<30), member("s4", "v1", 2<<30)})
	expect(t, lines(t, report, "disk version quorum"), `problem disk s2: the disk of /data has 5 MiB free of 100 GiB`,
		`problem version : versions are mixed: v1 on s2, s3, s4; v2 on s1`, `warning quorum : 4 servers survive no more failures than 3 do`)
}
