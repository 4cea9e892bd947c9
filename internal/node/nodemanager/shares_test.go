package nodemanager_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/node/nodemanager"
)

func TestOneUsersLogsDoNotPushOutAnothers(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*nodemanager.Config){
		"count": func(c *nodemanager.Config) { c.LogCount = 4 },
		"bytes": func(c *nodemanager.Config) { c.TotalLogBytes = 25 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := connected(t, limit)
			quiet := s.runAs("analyst", command("echo", "quiet"), api.Attempt_SUCCEEDED).AttemptId
			for range 2 { // the second time, after a restart
				first := s.run(command("echo", "flood"), api.Attempt_SUCCEEDED).AttemptId
				for range 5 {
					s.run(command("echo", "flood"), api.Attempt_SUCCEEDED)
				}
				eventually(t, "the flood's first log is gone", func() bool {
					_, err := s.readLog(&api.ReadLogRequest{AttemptId: first})
					return connect.CodeOf(err) == connect.CodeNotFound
				})
				wantEqual(t, s.stdout(quiet), "quiet\n")
				n.stop()
				n.start()
				s = s.leader.accept()
			}
		})
	}
}

func TestOneUsersFilesDoNotFlushAnothersFromTheCache(t *testing.T) {
	t.Parallel()
	n, s := connected(t, func(c *nodemanager.Config) { c.CacheBytes = 256 << 10 })
	ship := func(user, data string) (cached string) {
		spec := command("true")
		spec.Files = []*api.File{{Name: "data", Sha256: s.leader.stage(data)}}
		s.runAs(user, spec, api.Attempt_SUCCEEDED)
		return n.path("cache", spec.Files[0].Sha256)
	}
	quiet, first := ship("analyst", "quiet"), ship("etl", "first")
	for i := range 6 {
		ship("etl", fmt.Sprint(i))
	}
	if !exists(quiet) || exists(first) {
		t.Errorf("the quiet user's file is kept: %v; the flood's first: %v", exists(quiet), exists(first))
	}
}

func TestOneUsersFailuresDoNotPushOutAnothersFolder(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	quiet, first := s.runAs("analyst", command("false"), api.Attempt_EXIT_CODE).AttemptId, s.run(command("false"), api.Attempt_EXIT_CODE).AttemptId
	for range 20 {
		s.run(command("false"), api.Attempt_EXIT_CODE)
	}
	eventually(t, "the flood's first folder is gone", func() bool { return !exists(n.path("work", first)) })
	if !exists(n.path("work", quiet)) {
		t.Error("the quiet user's folder is gone")
	}
}

func TestOneUsersResourcesDoNotFlushAnothers(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t, func(c *nodemanager.Config) { c.CacheBytes = 350 })
	source := t.TempDir()
	use := func(user, name string) (cached string) {
		m, resource := newMaster(t, s, launchOf("unused")), resourceAt(t, "file", source+"/"+name, strings.Repeat("x", 100), yarnpb.LocalResourceType_FILE)
		m.job.User, resource.Value.Visibility = user, yarnpb.LocalResourceVisibility_PRIVATE.Enum()
		defer m.release()
		return m.outputOf(withResources("readlink -n file", resource))
	}
	quiet, first := use("analyst", "quiet"), use("etl", "first")
	for i := range 3 {
		use("etl", fmt.Sprint(i))
	}
	eventually(t, "the flood's first resource is dropped", func() bool { return !exists(first) })
	if !exists(quiet) {
		t.Error("the quiet user's resource was dropped")
	}
}

func TestConnectionsToTheTasksSocketAreBounded(t *testing.T) {
	t.Parallel()
	l := newLeader(t, 1)
	n := newNode(t, l)
	n.OpenFiles = 128
	n.startProcess()
	s := l.accept()
	var first net.Conn
	for i := range 200 {
		conn, err := net.Dial("unix", n.path("tasks.socket"))
		check(t, err)
		defer conn.Close()
		if i == 0 {
			first = conn
		}
	}
	check(t, first.SetReadDeadline(time.Now().Add(patience)))
	if _, err := first.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Fatal("the oldest connection is still open")
	}
	wantEqual(t, s.output(command("echo", "room")), "room\n")
}
