package executor

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor/proc"
)

func TestANewFieldOfSpecRaisesTheRevision(t *testing.T) {
	fieldsAt := map[int]int{0: 14, 1: 20, 2: 24}
	if fields := reflect.TypeFor[Process]().NumField(); fields != fieldsAt[revision] {
		t.Errorf("Process has %d fields, and a running supervisor of revision %d knows %d; raise the revision, and add it here", fields, revision, fieldsAt[revision])
	}
}

func TestASupervisorThatStaysSilentIsKilled(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	client, err := Attach(t.Context(), dir, "")
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	defer func() { _ = KillAll(context.Background(), dir) }()
	proc.Signal([]int{client.pid}, syscall.SIGSTOP)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	go client.watch(ctx, time.Millisecond, func() {}, func(error) {})
	if !client.AwaitExit(time.Minute) {
		t.Error("it still runs")
	}
}

func TestOneUsersAttemptsLeaveRoomInTheProcessTable(t *testing.T) {
	s := &supervisor{}
	s.processes.pool = share.Pool{Name: "processes", Limit: share.Amount{Items: 1000, Bytes: share.Unlimited}}
	count := func(user string, threads int64) (usage, string) {
		u := s.newUsage(&Process{User: user, Processes: 4096})
		why := u.count(threads)
		return u, why.diagnostics
	}
	first, _ := count("etl", 400)
	for _, c := range []struct {
		user    string
		threads int64
		want    string
	}{{"analyst", 501, "limit of 500"}, {"etl", 400, "their share"}, {"etl", 300, ""}, {"analyst", 200, ""}} {
		if _, got := count(c.user, c.threads); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
	first.release()
	if _, got := count("etl", 200); got != "" {
		t.Errorf("after an attempt has ended: %s", got)
	}
}

func TestAStartThatHangsIsEndedBeforeTheNodeLooksBroken(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	program := filepath.Join(dir, "leased")
	if err := os.WriteFile(program, []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	// Whoever opens the program now waits for this lease to end.
	lease, err := os.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer lease.Close()
	if _, err := unix.FcntlInt(lease.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		t.Skip("this file system gives no lease: ", err)
	}
	client, err := Attach(t.Context(), dir, "")
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	defer func() { _ = KillAll(context.Background(), dir) }()
	var problem atomic.Pointer[error]
	go client.Watch(t.Context(), func(err error) {
		if err != nil {
			problem.Store(&err)
		}
	})
	client.Start(Process{ID: "attempt", Path: program, Argv: []string{"leased"}, Dir: dir, LogDir: dir})
	if event, err := client.Next(); err != nil || !strings.Contains(event.Exit.Diagnostics, "too long to open") || problem.Load() != nil {
		t.Errorf("got %+v, %v; the node had a problem: %v", event.Exit, err, problem.Load() != nil)
	}
}
