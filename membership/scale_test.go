package membership

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"example.com/jobtracker/internal/daemon/datadir"
)

func TestAnnouncementsAddUpToOneAnInterval(t *testing.T) {
	const window = 1000 * time.Second
	random, start := rand.New(rand.NewPCG(1, 2)), time.Now()
	for _, members := range []int{3, 300, 10_000} {
		// All start together, and the free capacity of each changes again at once.
		announcements := 0
		for range members {
			pace := pacer{started: start, phase: random.Float64()}
			for at := time.Duration(0); ; announcements++ {
				if at += pace.wait(start.Add(at), time.Duration(members)*time.Second, false); at > window {
					break
				}
			}
		}
		if announcements < 900 || announcements > 1100 {
			t.Errorf("%d members made %d announcements in 1,000 intervals", members, announcements)
		}
	}
}

func TestNewsSkipsTheWaitOnceARound(t *testing.T) {
	start := time.Now()
	pace := pacer{started: start, phase: 0.25}
	for _, step := range []struct{ at, want time.Duration }{{0, 0}, {5, 70}, {80, 95}, {100, 0}} {
		if got := pace.wait(start.Add(step.at*time.Second), 100*time.Second, true); got != step.want*time.Second {
			t.Errorf("news at %d s waits %v, want %d s", step.at, got, step.want)
		}
	}
}

func TestACrowdOfCallersIsServedAtABoundedRate(t *testing.T) {
	var spent budget
	served, start := 0, time.Now()
	for call := range 10_000 {
		if spent.take(start.Add(time.Duration(call)*time.Millisecond), 10_000*streamCostPerMember) {
			served++
		}
	}
	if served != 55 {
		t.Errorf("%d lists of 10,000 were sent in 10 s, want 5 at once and then 5 a second", served)
	}
}

func TestNodesCallLessOftenInALargeClusterOrAfterLongAlone(t *testing.T) {
	got := []int{
		rejoinIntervals(datadir.Server, 10_000, false, 0),
		rejoinIntervals(datadir.NodeManager, 3, false, 0),
		rejoinIntervals(datadir.NodeManager, 10_000, false, 0),
		rejoinIntervals(datadir.NodeManager, 10_000, true, 0),
		rejoinIntervals(datadir.NodeManager, 1, true, 100_000),
	}
	if want := []int{2, 2, 5000, 1, 60}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestANodeFindsTheLivingServersPastADeadAddress(t *testing.T) {
	t.Parallel()
	first := start(t, "s1")
	second := start(t, "s2", first.port.Addr())
	node := start(t, "n1", newRelay(t).address, first.port.Addr())
	node.await(t, "s1", is(Alive))
	node.await(t, "s2", is(Alive))
	second.crash()
	node.await(t, "s2", is(Dead))
	if servers, members := node.Servers(); !slices.Equal(servers, []string{first.port.Addr()}) || members != 3 {
		t.Errorf("Servers() = %v, %d", servers, members)
	}
	if sent := node.Traffic(); sent.Packets == 0 || sent.PacketBytes <= sent.Packets || sent.StreamBytes == 0 {
		t.Errorf("Traffic() = %+v", sent)
	}
}
