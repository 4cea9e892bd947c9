package nodemanager_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/node/nodemanager"
)

// awaitProblem waits for a heartbeat whose problem has this text, or for a healthy one.
func (s *session) awaitProblem(text string) {
	s.leader.t.Helper()
	eventually(s.leader.t, "the node's problem is: "+text, func() bool {
		beat := s.heartbeat.Load()
		return beat != nil && strings.Contains(beat.Problem, text) && (text != "" || beat.Problem == "")
	})
}

func (s *session) get(path, host string) (status int, body string) {
	request, err := http.NewRequest(http.MethodGet, s.url()+path, nil)
	check(s.leader.t, err)
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	check(s.leader.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(s.leader.t, err)
	return response.StatusCode, string(data)
}

func TestFullDiskIsTheNodesFaultAndClears(t *testing.T) {
	t.Parallel()
	var full atomic.Bool
	var refused atomic.Int64
	n, s := connected(t, func(c *nodemanager.Config) {
		c.DiskHook = func(string) error {
			if full.Load() {
				refused.Add(1)
				return syscall.ENOSPC
			}
			return nil
		}
	})
	full.Store(true)
	if end := s.run(command("true"), api.Attempt_NODE_FAULT); end.RunMillis != 0 {
		t.Errorf("it is said to have run: %v", end)
	}
	s.awaitProblem("the disk of " + n.cfg.DataDir + " cannot be written: no space left")
	if status, body := s.get("/healthz", ""); status != http.StatusServiceUnavailable || !strings.Contains(body, "no space left") {
		t.Errorf("/healthz answers %d %s", status, body)
	}
	full.Store(false)
	s.awaitProblem("")
	s.run(command("true"), api.Attempt_SUCCEEDED)

	// A start on a full disk waits for space.
	n.stop()
	full.Store(true)
	before := refused.Load()
	n.start()
	eventually(t, "a write is refused", func() bool { return refused.Load() > before })
	full.Store(false)
	s = s.leader.accept()
	if status, body := s.get("/healthz", ""); status != http.StatusOK {
		t.Errorf("/healthz answers %d %s", status, body)
	}
}

func TestLowSpaceIsInTheFirstHello(t *testing.T) {
	t.Parallel()
	n, s := connected(t, func(c *nodemanager.Config) { c.MinFreeBytes = 1 << 60 })
	wantText(t, s.hello.Problem, n.cfg.DataDir, "is full")
}

func TestHungDiskIsToldAndStopsNoKill(t *testing.T) {
	t.Parallel()
	var disk sync.RWMutex
	n, s := connected(t, func(c *nodemanager.Config) {
		c.DiskHook = func(string) error {
			disk.RLock()
			defer disk.RUnlock()
			return nil
		}
	})
	id, _, _ := startEscapist(t, s)
	disk.Lock()
	unhang := sync.OnceFunc(disk.Unlock)
	defer unhang()
	s.awaitProblem("the disk of " + n.cfg.DataDir + " hangs")
	s.stop(id, 0)
	s.end(id, api.Attempt_KILLED)
	unhang()
	s.awaitProblem("")
}

func TestHealthScript(t *testing.T) {
	t.Parallel()
	script := filepath.Join(t.TempDir(), "health")
	write := func(body string) {
		check(t, os.WriteFile(script+".new", []byte("#!/bin/sh\n"+body), 0o700))
		check(t, os.Rename(script+".new", script))
	}
	write("echo fine so far; echo ERROR: /scratch is not mounted")
	_, s := connected(t, func(c *nodemanager.Config) { c.HealthScript, c.HealthInterval = script, 100*time.Millisecond })
	wantText(t, s.hello.Problem, "health script")
	s.awaitProblem("/scratch is not mounted")
	write("echo no licence server >&2; exit 2")
	s.awaitProblem("status 2): no licence server")
	write("echo no ERROR")
	s.awaitProblem("")
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	for _, c := range []struct {
		path, host string
		want       int
	}{
		{"/healthz", "rebound.example", http.StatusForbidden},
		{"/internal/shuffle?partition=0&attempt=..", "", http.StatusBadRequest},
		{"/internal/shuffle?partition=-1&attempt=attempt_1_1_m_0_0", "", http.StatusBadRequest},
		{"/internal/shuffle?partition=0&attempt=attempt_1_1_m_0_0&attempt=attempt_1_2_m_0_0", "", http.StatusBadRequest},
	} {
		if status, body := s.get(c.path, c.host); status != c.want {
			t.Errorf("%v: got %d %s", c, status, body)
		}
	}
}

func TestBadConfigIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for says, spoil := range map[string]func(*nodemanager.Config){
		"--insecure":     func(c *nodemanager.Config) { c.Insecure = false },
		"only loopback":  func(c *nodemanager.Config) { c.Listen = ":0" },
		"--join":         func(c *nodemanager.Config) { c.Join = nil },
		"--cpus":         func(c *nodemanager.Config) { c.CPUs = -1 },
		"--enforcement":  func(c *nodemanager.Config) { c.Enforcement = "jail" },
		"--name":         func(c *nodemanager.Config) { c.Labels = map[string]string{"name": "other"} },
		"does not exist": func(c *nodemanager.Config) { c.HealthScript = "/no/such/script" },
	} {
		cfg := nodemanager.Config{Name: "n", DataDir: filepath.Join(t.TempDir(), "data"), Listen: "127.0.0.1:0", Join: []string{newLeader(t, 0).port.Addr()}, Insecure: true}
		spoil(&cfg)
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := nodemanager.Run(ctx, cfg)
		if cancel(); err == nil || !strings.Contains(err.Error(), says) || exists(cfg.DataDir) {
			t.Errorf("want a refusal that says %q, got %v", says, err)
		}
	}
}
