package nodemanager_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/node/nodemanager"
)

// startEscapist starts a task whose grandchild has no parent, session or environment of the task's, and ignores TERM.
func startEscapist(t *testing.T, s *session) (id string, main, escaped int) {
	dir := t.TempDir()
	id = s.start(shell(`echo began; (setsid env -i sh -c 'trap "" TERM; echo $$ > %s/escaped; exec sleep 600' &); echo $$ > %[1]s/main; exec sleep 600`, dir))
	return id, pidIn(t, dir+"/main"), pidIn(t, dir+"/escaped")
}

func connectedProcess(t *testing.T) (*node, *session) {
	l := newLeader(t, 1)
	n := newNode(t, l)
	// Longer than a socket's address may be.
	n.cfg.DataDir = filepath.Join(n.cfg.DataDir, strings.Repeat("deep", 30))
	n.startProcess()
	return n, l.accept()
}

func TestAdoptedAttemptIsKilledWhole(t *testing.T) {
	t.Parallel()
	n, s := connectedProcess(t)
	id, main, escaped := startEscapist(t, s)
	before := s.hello.Node
	n.kill()
	n.startProcess()
	s = s.leader.accept()
	if after := s.hello.Node; !s.lists(id) || after.Id != before.Id || after.Incarnation <= before.Incarnation || !alive(main) || !alive(escaped) {
		t.Fatalf("after the restart the Hello is %v", s.hello)
	}
	s.stop(id, time.Hour)
	eventually(t, "TERM ends the main process", func() bool { return !alive(main) })
	if s.sync(); s.early[id] != nil || !alive(escaped) {
		t.Fatal("the grace was cut short, or the end reported while a process was left")
	}
	s.stop(id, 0)
	if s.end(id, api.Attempt_KILLED); alive(escaped) {
		t.Error("a descendant outlived the report")
	}
}

func TestExitOutlivesNodeManagerAndSupervisor(t *testing.T) {
	t.Parallel()
	n, s := connectedProcess(t)
	pidFile, g := filepath.Join(t.TempDir(), "pid"), newGate(t)
	id := s.start(shell("echo $$ > %s; %s; echo last words; exit 7", pidFile, g.wait()))
	pidIn(t, pidFile)
	n.kill()
	g.open(t)
	eventually(t, "the idle supervisor exits", func() bool { return n.supervisor() == 0 })
	for range 2 {
		n.startProcess()
		s = s.leader.accept()
		if end := s.end(id, api.Attempt_EXIT_CODE); end.ExitCode != 7 || string(end.StdoutTail) != "last words\n" || s.stdout(id) != "last words\n" {
			t.Errorf("the report is %v", end)
		}
		n.kill()
	}
}

func TestKilledSupervisorLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	for name, withNodeManager := range map[string]bool{"alone": false, "with the node manager": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := connectedProcess(t)
			id, main, escaped := startEscapist(t, s)
			eventually(t, "the log is written", func() bool { return contents(n.path("logs", id, "stdout.0")) != "" })
			if withNodeManager {
				n.stop()
			}
			check(t, syscall.Kill(n.supervisor(), syscall.SIGKILL))
			if withNodeManager {
				n.startProcess()
				s = s.leader.accept()
			}
			if end := s.end(id, api.Attempt_NODE_FAULT); alive(main) || alive(escaped) || end.RunMillis == 0 || string(end.StdoutTail) != "began\n" {
				t.Errorf("at the report %v, main lives: %v; its grandchild: %v", end, alive(main), alive(escaped))
			}
			s.run(command("true"), api.Attempt_SUCCEEDED)
		})
	}
}

func TestReplacedDataFolderLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	n, s := connectedProcess(t)
	_, main, escaped := startEscapist(t, s)
	old := n.supervisor()
	n.kill()
	check(t, os.Rename(n.cfg.DataDir, n.cfg.DataDir+".aside"))
	n.startProcess()
	if s = s.leader.accept(); alive(main) || alive(escaped) || alive(old) || len(s.hello.AttemptIds) > 0 {
		t.Errorf("alive: main %v, grandchild %v, supervisor %v; listed: %v", alive(main), alive(escaped), alive(old), s.hello.AttemptIds)
	}
	s.run(command("true"), api.Attempt_SUCCEEDED)
}

func TestDamagedStateFileIsNamed(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	id := s.run(command("true"), api.Attempt_SUCCEEDED).AttemptId
	n.stop()
	path := n.path("node.db")
	good := []byte(contents(path))
	page := os.Getpagesize()
	for name, damaged := range map[string][]byte{
		"missing":       nil,
		"empty":         {},
		"cut short":     good[:2*page+100],
		"zeroed":        make([]byte, len(good)),
		"pages zeroed":  append(good[:2*page:2*page], make([]byte, len(good)-2*page)...),
		"key changed":   bytes.ReplaceAll(good, []byte(id), []byte(id[:len(id)-1]+"1")),
		"value changed": bytes.ReplaceAll(good, []byte(`"Format":1`), []byte(`"Format":0`)),
	} {
		if os.Remove(path); damaged != nil {
			check(t, os.WriteFile(path, damaged, 0o600))
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := nodemanager.Run(ctx, n.cfg)
		if cancel(); !errors.Is(err, datadir.ErrDamaged) {
			t.Fatalf("%s: got %v", name, err)
		}
		wantText(t, err.Error(), path, "aside")
	}
}
