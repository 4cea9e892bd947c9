package nodemanager_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// smallDisk starts a node on a disk of 40 MiB and 2,000 inodes, and returns where this process finds its data folder.
func smallDisk(t *testing.T) (dir string, s *session) {
	n, s := onSmallDisk(t)
	return n.seen(n.cfg.DataDir), s
}

// seen gives this process a way to a path of the node's.
func (n *node) seen(path string) string { return fmt.Sprint("/proc/", n.process.Pid, "/root", path) }

func onSmallDisk(t *testing.T) (*node, *session) {
	t.Parallel()
	probe := exec.Command("true")
	if probe.SysProcAttr = (&syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}); probe.Run() != nil {
		t.Skip("a small disk needs root, and the right to mount")
	}
	l := newLeader(t, 1)
	n := newNode(t, l)
	n.Disk, n.cfg.DataDir = "size=40m,nr_inodes=2000", n.path("data")
	n.startProcess()
	return n, l.acceptWithSecret()
}

func (s *session) wantNoProblemSoFar() {
	s.leader.t.Helper()
	s.runAs("analyst", command("sh", "-c", "head -c 1000000 /dev/zero >file"), api.Attempt_SUCCEEDED)
	if problem := s.problem.Load(); problem != nil {
		s.leader.t.Errorf("the node had the problem: %s", *problem)
	}
}

func TestTheTaskThatFillsTheDiskIsTheOneStopped(t *testing.T) {
	for name, fill := range map[string]string{
		"its folder":          "cat /dev/zero >file",
		"its TMPDIR":          "mkdir $TMPDIR/locked; cat /dev/zero >$TMPDIR/locked/file; chmod 0 $TMPDIR/locked",
		"a file with no name": "exec 3>file; rm file; cat /dev/zero >&3",
		"inodes":              "seq 3000 | xargs touch",
	} {
		t.Run(name, func(t *testing.T) {
			dir, s := smallDisk(t)
			cached := command("true")
			cached.Files = []*api.File{{Name: "data", Sha256: s.leader.stage("data")}}
			s.runAs("analyst", cached, api.Attempt_SUCCEEDED)
			g := newGate(t)
			bystander := s.startAs("analyst", shell("head -c 5000000 /dev/zero >file; echo >ready; %s", g.wait()))
			eventually(t, "the bystander has written", func() bool { return exists(filepath.Join(dir, "work", bystander, "ready")) })

			wantText(t, s.run(shell("%s; sleep 600", fill), api.Attempt_SIGNAL).Diagnostics, "filled the disk")
			s.wantNoProblemSoFar()
			g.open(t)
			if s.end(bystander, api.Attempt_SUCCEEDED); name != "inodes" && !exists(filepath.Join(dir, "cache", cached.Files[0].Sha256)) {
				t.Error("the bystander's file is gone from the cache")
			}
		})
	}
}

// inSharedFolder makes a folder beside a node's data folder, and returns it with a script that has it as its working folder.
func inSharedFolder(n *node, name, script string) (string, *api.JobSpec) {
	dir, spec := n.path("..", name), command("sh", "-c", script)
	check(n.t, os.Mkdir(n.seen(dir), 0o700))
	spec.GetCommand().WorkingDir = dir
	return dir, spec
}

func TestATaskThatFillsTheDiskThroughItsWorkingFolderIsBlamed(t *testing.T) {
	for name, test := range map[string]struct {
		fill string
		want []api.Attempt_Outcome
	}{
		"closed files":         {"mkdir out; head -c 45000000 /dev/zero | split -b 1000000 - out/; sleep 600", []api.Attempt_Outcome{api.Attempt_SIGNAL}},
		"between two measures": {"cat /dev/zero >file", []api.Attempt_Outcome{api.Attempt_SIGNAL, api.Attempt_EXIT_CODE}},
	} {
		t.Run(name, func(t *testing.T) {
			n, s := onSmallDisk(t)
			g := newGate(t)
			bystander := s.startAs("analyst", shell("head -c 5000000 /dev/zero >file; echo >ready; %s", g.wait()))
			eventually(t, "the bystander has written", func() bool { return exists(n.seen(n.path("work", bystander, "ready"))) })
			dir, spec := inSharedFolder(n, "project", test.fill)
			id := s.start(spec)
			end := receive(t, s.ended, "the end of "+id)
			if wantText(t, end.Diagnostics, "filled the disk", "mostly in "+dir); end.AttemptId != id || !slices.Contains(test.want, end.Outcome) {
				t.Errorf("%s ended with %v", id, end)
			}
			// What it has written there is its user's to remove.
			s.awaitProblem("is full")
			g.open(t)
			s.end(bystander, api.Attempt_SUCCEEDED)
			check(t, os.RemoveAll(n.seen(dir)))
			s.awaitProblem("")
		})
	}
}

func TestAFileThatWasLargeBeforeIsNotHeldAgainstATask(t *testing.T) {
	n, s := onSmallDisk(t)
	g := newGate(t)
	dir, spec := inSharedFolder(n, "project", "exec 3>>database; echo row >&3; echo >ready; "+g.wait())
	check(t, os.WriteFile(n.seen(dir+"/database"), make([]byte, 25<<20), 0o600))
	bystander := s.startAs("analyst", spec)
	eventually(t, "the bystander has written", func() bool { return exists(n.seen(dir + "/ready")) })
	check(t, os.WriteFile(n.seen(dir+"/../foreign"), make([]byte, 14<<20), 0o600))
	s.awaitProblem("is full")
	g.open(t)
	s.end(bystander, api.Attempt_SUCCEEDED)
}

func TestACommandThatFailsOfAnothersFillingIsTriedAgainAtNoCost(t *testing.T) {
	_, s := smallDisk(t)
	g := newGate(t)
	complain := shell("%s; echo No space left on device >&2; exit 1", g.wait())
	victim, own := s.startAs("analyst", complain), s.start(complain)
	s.run(command("true"), api.Attempt_SUCCEEDED)
	s.run(shell("cat /dev/zero >file; touch %s; sleep 600", g), api.Attempt_SIGNAL)
	g.open(t)
	s.end(victim, api.Attempt_NODE_FAULT)
	s.end(own, api.Attempt_EXIT_CODE)
}

func TestFilesTooLargeForTheDiskAreTheTasksFault(t *testing.T) {
	_, s := smallDisk(t)
	large := strings.Repeat("\x00", 50<<20)
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, err := w.Write([]byte(tarOf(t, "large", large)))
	check(t, err)
	check(t, w.Close())
	for _, file := range []*api.File{{Name: "lib", ArchiveFormat: "tar.gz", Sha256: s.leader.stage(packed.String())}, {Name: "large", Sha256: s.leader.stage(large)}} {
		spec := command("true")
		spec.Files = []*api.File{file}
		wantText(t, s.run(spec, api.Attempt_START_FAILED).Diagnostics, "disk of node", "more room")
		s.wantNoProblemSoFar()
	}
}

func TestWhatEndedTasksLeaveCannotKeepTheDiskFull(t *testing.T) {
	dir, s := smallDisk(t)
	quiet := s.runAs("analyst", command("echo", "quiet"), api.Attempt_SUCCEEDED).AttemptId
	// Each of these may be stopped for it, or end first.
	ended := func(id string) {
		t.Helper()
		end := receive(t, s.ended, "the end of "+id)
		if s.acknowledge(id); end.Outcome == api.Attempt_NODE_FAULT {
			t.Fatalf("it ended with %v", end)
		}
		eventually(t, "there is room again", func() bool {
			var disk syscall.Statfs_t
			return syscall.Statfs(dir, &disk) == nil && disk.Bavail >= disk.Blocks/20
		})
		s.wantNoProblemSoFar()
	}
	ended(s.start(shell("cat /dev/zero >file")))
	for _, place := range []string{"$LOCAL_DIRS/file", `$(dirname $(readlink file))/../../locks/junk`} {
		m := newMaster(t, s, launchOf("unused"))
		resource := resourceAt(t, "file", t.TempDir()+"/file", "data", yarnpb.LocalResourceType_FILE)
		resource.Value.Visibility = yarnpb.LocalResourceVisibility_PRIVATE.Enum()
		ended(m.begin(withResources("cat /dev/zero >"+place+"; true", resource)).Native().String())
	}
	ended(s.start(shell("head -c 45000000 /dev/zero")))
	wantEqual(t, s.stdout(quiet), "quiet\n")
}

func TestADiskThatOthersFillStopsNoTask(t *testing.T) {
	dir, s := smallDisk(t)
	filled, finish := newGate(t), newGate(t)
	id := s.start(shell("head -c 5000000 /dev/zero >file; echo start; %s; seq 100000; %s", filled.wait(), finish.wait()))
	eventually(t, "it has written", func() bool { return contents(filepath.Join(dir, "logs", id, "stdout.0")) != "" })
	if err := os.WriteFile(dir+"/foreign", make([]byte, 40<<20), 0o600); err == nil {
		t.Fatal("the disk is larger than it should be")
	}
	// With no inode either, not even an empty file can mark the gap.
	for i := 0; os.WriteFile(fmt.Sprint(dir, "/foreign", i), nil, 0o600) == nil; i++ {
		continue
	}
	s.awaitProblem("is full")
	filled.open(t)
	finish.open(t)
	s.end(id, api.Attempt_SUCCEEDED)
	const written = len("start\n") + 588895
	if length, stored, _ := s.readWhole(id); length != int64(written) || stored >= length {
		t.Errorf("the log seems to have %d bytes, of which %d were read; it had %d", length, stored, written)
	}
	s.run(command("true"), api.Attempt_NODE_FAULT)
}

// readWhole follows a log to its end, and gives where that was, how many bytes came, and any notice.
func (s *session) readWhole(id string) (length, stored int64, notice string) {
	for {
		log, err := s.readLog(&api.ReadLogRequest{AttemptId: id, Offset: length})
		check(s.leader.t, err)
		if length, stored = log.Offset+int64(len(log.Data)), stored+int64(len(log.Data)); log.End {
			return length, stored, log.Notice
		}
	}
}

func TestALogThatLostItsEndShowsItAfterARestart(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	id := s.run(command("echo", "0123456789"), api.Attempt_SUCCEEDED).AttemptId
	s.sync()
	n.stop()
	check(t, os.Truncate(n.path("logs", id, "stdout.0"), 4)) // as a crash of the machine would
	n.start()
	s = s.leader.accept()
	if length, stored, _ := s.readWhole(id); length != 11 || stored != 4 {
		t.Errorf("the log seems to have %d bytes, of which %d were read", length, stored)
	}
	if log, err := s.readLog(&api.ReadLogRequest{AttemptId: id, Offset: -9}); err != nil || log.Offset != 2 || string(log.Data) != "23" || log.End {
		t.Errorf("its last 9 bytes are %v, %v", log, err)
	}
}

func TestALogWhoseSupervisorDiedSaysSo(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	id := s.start(shell("echo began; sleep 600"))
	eventually(t, "the log is written", func() bool { return contents(n.path("logs", id, "stdout.0")) != "" })
	check(t, syscall.Kill(n.supervisor(), syscall.SIGKILL))
	s.end(id, api.Attempt_NODE_FAULT)
	s.acknowledge(id)
	for range 2 {
		if _, stored, notice := s.readWhole(id); stored != 6 || !strings.Contains(notice, "supervisor died") {
			t.Errorf("read %d bytes, and the notice %q", stored, notice)
		}
		s.sync()
		n.stop()
		n.start()
		s = s.leader.accept()
	}
}

func TestTheFolderOfAllTasksIsMadeAgain(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	check(t, os.Remove(n.path("work")))
	eventually(t, "it is back", func() bool { return exists(n.path("work")) })
	s.run(command("true"), api.Attempt_SUCCEEDED)
}

func TestAStoppedSupervisorIsNoticed(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	g := newGate(t)
	id := s.start(command("sh", "-c", g.wait()))
	s.sync()
	check(t, syscall.Kill(n.supervisor(), syscall.SIGSTOP))
	s.awaitProblem("does not answer")
	check(t, syscall.Kill(n.supervisor(), syscall.SIGCONT))
	s.awaitProblem("")
	g.open(t)
	s.end(id, api.Attempt_SUCCEEDED)
}

func TestAChildThatTheMachineKillsFailsItsTask(t *testing.T) {
	t.Parallel()
	own := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindStringSubmatch(contents("/proc/self/cgroup"))
	for _, enforcement := range []string{"cgroup1", "watch"} {
		t.Run(enforcement, func(t *testing.T) {
			t.Parallel()
			if own == nil || os.Geteuid() != 0 {
				t.Skip("a small machine needs root, and the memory controller of cgroup v1")
			}
			machine, err := os.MkdirTemp("/sys/fs/cgroup/memory"+own[1], "jobtracker-test-")
			if err != nil {
				t.Skip(err)
			}
			t.Cleanup(func() { eventually(t, "the cgroup is removed", func() bool { return os.Remove(machine) == nil }) })
			check(t, os.WriteFile(machine+"/memory.limit_in_bytes", []byte("400M"), 0))
			_ = os.WriteFile(machine+"/memory.swappiness", []byte("0"), 0)
			l := newLeader(t, 1)
			n := newNode(t, l)
			n.Cgroup, n.Enforcement = machine, enforcement
			n.startProcess()
			s, g := l.accept(), newGate(t)
			bystander := s.startAs("analyst", command("sh", "-c", g.wait()))
			// tail holds its one line whole. It grows slowly enough to be seen, and the pipeline exits with 0.
			end := s.run(shell("for i in $(seq 50); do head -c 16000000 /dev/zero || break; sleep 0.1; done | tail | wc -c"), api.Attempt_OUT_OF_MEMORY)
			wantText(t, end.Diagnostics, "the machine ran short")
			g.open(t)
			s.end(bystander, api.Attempt_SUCCEEDED)
			n.stop()
			check(t, executor.KillAll(context.Background(), n.cfg.DataDir))
		})
	}
}
