package nodemanager_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/nodemanager"
	"example.com/jobtracker/membership"
)

func TestEndIsReportedUntilAcknowledgedAndNeverRunTwice(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	runs := filepath.Join(t.TempDir(), "runs")
	orders := order(shell("echo run >> %s; exit 4", runs))
	id := s.send(orders)
	s.send(orders)
	s.end(id, api.Attempt_EXIT_CODE)
	s.send(orders)
	s.stop(id, 0)
	s.sync()

	s.drop()
	if s = s.leader.accept(); !s.lists(id) {
		t.Fatalf("the Hello lists %v", s.hello.AttemptIds)
	}
	s.end(id, api.Attempt_EXIT_CODE) // and not KILLED, since it had ended by itself
	s.acknowledge(id)
	s.end(s.send(orders), api.Attempt_NODE_FAULT)
	s.drop()
	if s = s.leader.accept(); s.lists(id) || contents(runs) != "run\n" {
		t.Errorf("the Hello lists %v, and the task's runs are %q", s.hello.AttemptIds, contents(runs))
	}
}

func TestStopBeforeStart(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	ran := filepath.Join(t.TempDir(), "ran")
	orders := order(command("touch", ran))
	id := orders.Start[0].AttemptId
	s.stop(id, time.Hour)
	s.send(orders)
	s.end(id, api.Attempt_KILLED)

	// This one waits for a file that no server has.
	spec := command("touch", ran)
	spec.Files = []*api.File{{Name: "absent", Sha256: fmt.Sprintf("%064d", 0)}}
	id = s.start(spec)
	s.stop(id, time.Hour)
	if end := s.end(id, api.Attempt_KILLED); end.RunMillis != 0 {
		t.Errorf("it is said to have run: %v", end)
	}
	if s.run(command("true"), api.Attempt_SUCCEEDED); exists(ran) {
		t.Error("a stopped attempt ran")
	}
}

func TestWrittenOffAttemptDiesBeforeItsRoomIsReused(t *testing.T) {
	t.Parallel()
	_, s := connected(t, func(c *nodemanager.Config) { c.CPUs = 2 })
	dir, g := t.TempDir(), newGate(t)
	// Freeing this much memory makes its death take longer than a start.
	old := s.start(shell("trap '' TERM; big=$(head -c 100000000 /dev/zero | tr '\\0' x); echo $$ > %s/pid; sleep 600", dir))
	kept := s.start(shell("%s", g.wait()))
	pid := pidIn(t, dir+"/pid")
	s.drop()

	s = s.leader.greeted()
	orders := order(shell("test ! -e /proc/%d", pid))
	orders.Complete, orders.Keep = true, []string{kept}
	s.end(s.send(orders), api.Attempt_SUCCEEDED)
	g.open(t)
	if s.end(kept, api.Attempt_SUCCEEDED); s.early[old] != nil {
		t.Errorf("the written-off attempt was reported: %v", s.early[old])
	}
}

func TestOrdersFromAnEarlierTermAreNotObeyed(t *testing.T) {
	t.Parallel()
	l := newLeader(t, 5)
	newNode(t, l).start()
	s, g := l.accept(), newGate(t)
	id := s.start(shell("%s", g.wait()))
	s.orders <- &wirepb.Orders{Term: 4, Stop: []*wirepb.Stop{{AttemptId: id}}}
	receive(t, s.over.Done(), "the node to drop the stream")

	s = l.greeted()
	s.orders <- &wirepb.Orders{Term: 4, Complete: true}
	receive(t, s.over.Done(), "the node to drop the stream")

	s = l.accept()
	g.open(t)
	s.end(id, api.Attempt_SUCCEEDED)
}

func TestALeaderThatGossipDoesNotKnowIsFoundByItsCall(t *testing.T) {
	t.Parallel()
	first, moved := newLeader(t, 1), newLeader(t, 2)
	newNode(t, first).start()
	s := first.accept()
	first.close()
	response, err := http.Post(s.url()+"/internal/leader-changed?leader="+moved.port.Addr(), "", nil)
	check(t, err)
	response.Body.Close()
	if found := moved.accept(); found.hello.Node.Id != s.hello.Node.Id {
		t.Fatalf("%s came in place of %s", found.hello.Node.Id, s.hello.Node.Id)
	}
	eventually(t, "the node gossips with it", func() bool {
		member, known := moved.gossip.Member(s.hello.Node.Id)
		return known && member.State == membership.Alive
	})
}

func TestFailover(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*session){
		"leader dies":  func(s *session) { s.leader.close() },
		"leader hangs": func(s *session) { s.leader.hung.Store(true) },
		// The old leader goes on talking, so only the call can move the node.
		"new leader calls": func(s *session) {
			response, err := http.Post(s.url()+"/internal/leader-changed", "", nil)
			check(t, err)
			response.Body.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The node is never told the second server's address, and hears of it only by gossip.
			first := newLeader(t, 1)
			second := newLeader(t, 0, first.port.Addr())
			n := newNode(t, first)
			n.start()
			s, g := first.accept(), newGate(t)
			id := s.start(shell("%s", g.wait()))
			eventually(t, "gossip carries the node's load", func() bool {
				member, _ := second.gossip.Member(s.hello.Node.Id)
				return member.State == membership.Alive && member.Host.CPUs > 0 && member.Host.FreeMemoryBytes > 0 && member.Host.FreeDiskBytes > 0
			})
			second.term.Store(2)
			fail(s)
			s = second.accept()
			g.open(t)
			s.end(id, api.Attempt_SUCCEEDED)
		})
	}
}

func TestLeavesOnlyWhenIdle(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	pidFile, g := filepath.Join(t.TempDir(), "pid"), newGate(t)
	id := s.start(shell("echo $$ > %s; %s", pidFile, g.wait()))
	pid := pidIn(t, pidFile)
	n.stop()
	if receive(t, s.over.Done(), "the stream to end"); s.leaving.Load() || !alive(pid) {
		t.Fatalf("leaving is %v, and the task's life %v", s.leaving.Load(), alive(pid))
	}

	n.start()
	s = s.leader.accept()
	g.open(t)
	s.acknowledge(s.end(id, api.Attempt_SUCCEEDED).AttemptId)
	if n.stop(); !s.leaving.Load() {
		t.Error("an idle node stopped without leaving")
	}
	eventually(t, "the supervisor exits", func() bool { return n.supervisor() == 0 })
}
