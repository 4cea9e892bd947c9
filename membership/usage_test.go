package membership

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/jobtracker/internal/daemon/datadir"
)

// figures is usage without its times.
func figures(u HostUsage) HostUsage {
	u.MeasuredAt, u.stamp = time.Time{}, 0
	return u
}

var usualNode = meta{Started: 1_767_182_400_000, Member: Member{
	Name: "node-0123", Role: datadir.NodeManager, Address: "10.20.30.123:8022", Version: "v1.0.0", CertificateExpires: 1_767_182_400,
	Host: HostUsage{FreeMemoryBytes: 250 << 30, FreeDiskBytes: 30 << 40, Load: 123.45, CPUs: 64, MeasuredAt: time.UnixMilli(1_767_182_400_000)},
}}

// releasedEntry is usualNode as cluster version 1 gossips it.
const releasedEntry = `{"n":"node-0123","r":"nodemanager","a":"10.20.30.123:8022","v":"v1.0.0","e":1767182400,` +
	`"t":{"c":64000,"m":274877906944},"f":{"c":64000,"m":274877906944},"l":{"disk":"ssd","rack":"r3"},"s":1767182400000}`

// docs/gossip.md reckons with entries of 300 bytes, of which memberlist's own part takes about 110.
func TestAnEntryAndAnAnswerStaySmall(t *testing.T) {
	if entry := usualNode.encode(); len(entry) > 190 || len(entry) > len(releasedEntry) {
		t.Errorf("an entry has %d bytes: %s", len(entry), entry)
	}
	measuredNow := usualNode
	measuredNow.Host.MeasuredAt = time.Now()
	if answer := (delegate{&Gossip{self: measuredNow}}).AckPayload(); len(answer) > 20 {
		t.Errorf("the answer to a probe has %d bytes more", len(answer))
	}
}

func TestEntriesOfTheReleaseAndOfTodayAreReadByBoth(t *testing.T) {
	g := &Gossip{view: newView(quiet, datadir.Server)}
	old := &memberlist.Node{Name: gossipName("old", "10.20.30.123:8022"), Addr: []byte{10, 20, 30, 123}, Port: 8022, Meta: []byte(releasedEntry)}
	g.view.NotifyJoin(old)
	for _, payload := range [][]byte{nil, {0}, {0, 2, 2}, {0x80}, {1, 2, 2, 2, 2, 2}, {0, 1, 2, 2, 2, 2}} { // none, or malformed
		delegate{g}.NotifyPingComplete(old, 0, payload)
	}
	if m, _ := g.Member("old"); m.State != Alive || m.Version != "v1.0.0" || m.Host != (HostUsage{}) {
		t.Errorf("a node of the release is read as %+v", m)
	}

	// The release ignores keys that it does not know, and fails on its own if they have another type.
	var today, released map[string]json.RawMessage
	if json.Unmarshal(usualNode.encode(), &today) != nil || json.Unmarshal([]byte(releasedEntry), &released) != nil {
		t.Fatal("an entry is no JSON")
	}
	for key, value := range today {
		if key != "u" && string(value) != string(released[key]) {
			t.Errorf("%q is %s, and was %s", key, value, released[key])
		}
	}
}

func TestTheAgeOfRelayedFigures(t *testing.T) {
	// An entry is measured at a time by its host's clock, and arrives at a time by ours. All are in seconds.
	type entry struct{ measured, arrives, wantAge int }
	for name, entries := range map[string][]entry{
		"a relay that took a minute":         {{0, 60, 60}, {100, 101, 1}},
		"a clock an hour ahead":              {{3600, 0, 0}, {3630, 90, 60}},
		"a clock that jumps ahead":           {{0, 0, 0}, {3630, 30, 0}, {3660, 65, 5}},
		"a clock behind only makes it old":   {{-3600, 0, 3600}},
		"an older entry changes nothing":     {{50, 50, 0}, {10, 70, 20}},
		"the same entry again is no fresher": {{0, 0, 0}, {0, 300, 300}},
	} {
		start := time.UnixMilli(1_767_182_400_000)
		at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
		var held HostUsage
		for i, e := range entries {
			held = held.afterEntry(HostUsage{MeasuredAt: at(e.measured)}.encode(), at(e.arrives))
			if age := at(e.arrives).Sub(held.MeasuredAt); age != time.Duration(e.wantAge)*time.Second {
				t.Errorf("%s: after entry %d the age is %v, want %d s", name, i, age, e.wantAge)
			}
		}
	}
}

func TestAnAnswerToAProbeCorrectsAClockThatIsBehind(t *testing.T) {
	g := &Gossip{view: newView(quiet, datadir.Server)}
	behind := usualNode
	behind.Host.MeasuredAt = time.Now().Add(-time.Hour)
	node := &memberlist.Node{Name: gossipName("n", "10.0.0.1:1"), Addr: []byte{10, 0, 0, 1}, Port: 1, Meta: behind.encode()}
	g.view.NotifyJoin(node)
	delegate{g}.NotifyPingComplete(node, 0, append([]byte{0}, behind.Host.encode()...))
	behind.Host.MeasuredAt, behind.Host.Load = behind.Host.MeasuredAt.Add(time.Second), 7
	node.Meta = behind.encode()
	g.view.NotifyUpdate(node)
	if m, _ := g.Member("n"); m.Host.Load != 7 || time.Since(m.Host.MeasuredAt) > 30*time.Minute {
		t.Errorf("got %+v", m.Host)
	}
}

func TestSteadyFiguresStayFreshWithNoAnnouncement(t *testing.T) {
	t.Parallel()
	usage := HostUsage{FreeMemoryBytes: 100 << 20, FreeDiskBytes: 100 << 20, Load: 1, CPUs: 4, MeasuredAt: time.Now()}
	server := start(t, "s1")
	node := startOn(t, listen(t, "n1", "127.0.0.1:0"), "n1", Config{Join: []string{server.port.Addr()}, Self: Member{Host: usage}})
	for range 5 { // for several rounds
		usage.FreeMemoryBytes, usage.MeasuredAt = usage.FreeMemoryBytes-1<<20, time.Now()
		node.Update(func(self *Member) { self.Host = usage })
		server.await(t, "n1", func(m Member) bool { return figures(m.Host) == figures(usage) })
	}
	if announced, _ := node.Member("n1"); announced.Host.FreeMemoryBytes != 100<<20 {
		t.Errorf("a small change was announced: %+v", announced.Host)
	}
	node.Update(func(self *Member) { self.Host.FreeMemoryBytes, self.Host.MeasuredAt = 50<<20, time.Now() })
	node.await(t, "n1", func(announced Member) bool { return announced.Host.FreeMemoryBytes == 50<<20 })
}
