package nodemanager_test

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/nodemanager"
)

func TestEnvironment(t *testing.T) {
	t.Setenv("JOBTRACKER_TOKEN", "secret")
	t.Setenv("SITE", "inherited")
	t.Setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
	n, s := connected(t, func(c *nodemanager.Config) { c.GPUs = new(int64(3)) })
	spec := command("env")
	spec.Env = map[string]string{"GREETING": "two words", "JOBTRACKER_JOB_ID": "forged", "CUDA_VISIBLE_DEVICES": "0,1,2,3", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
	spec.Resources = &api.Resources{Cpus: 0.5}
	orders := orderOf(&wirepb.JobInfo{Id: "job_202601010000_9000", Spec: spec}, "task", 7, 2)
	orders.Start[0].Gpus = []int32{0, 2}
	id := s.end(s.send(orders), api.Attempt_SUCCEEDED).AttemptId
	env := "\n" + s.stdout(id)
	for _, line := range []string{"JOBTRACKER_JOB_ID=job_202601010000_9000", "JOBTRACKER_TASK_INDEX=7", "JOBTRACKER_ATTEMPT=2",
		"JOBTRACKER_ATTEMPT_ID=" + id, "JOBTRACKER_NODE=" + n.cfg.Name, "JOBTRACKER_TASK_DIR=" + n.path("work", id), "JOBTRACKER_CPUS=0.5",
		"SITE=inherited", "GREETING=two words", "CUDA_VISIBLE_DEVICES=4,7", "CUDA_DEVICE_ORDER=PCI_BUS_ID"} {
		wantText(t, env, "\n"+line+"\n")
	}
	if strings.Contains(env, "JOBTRACKER_TOKEN") || strings.Contains(env, "forged") {
		t.Errorf("the task sees a secret or a forged value:%s", env)
	}
	if got := s.output(shell(`echo "[${CUDA_VISIBLE_DEVICES-unset}]"`)); got != "[]\n" {
		t.Errorf("a task with no GPUs sees %s", got)
	}
}

func TestGPUsAreDetected(t *testing.T) {
	bin := t.TempDir()
	check(t, os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a)'; echo '  MIG 1g Device 0: (UUID: MIG-c)'; echo '  MIG 1g Device 1: (UUID: MIG-d)'; echo 'GPU 1: B (UUID: GPU-b)'\n"), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	os.Unsetenv("CUDA_VISIBLE_DEVICES")
	if _, s := connected(t, func(c *nodemanager.Config) { c.GPUs = nil }); s.hello.Node.Capacity.Gpus != 3 {
		t.Errorf("the node offers %v", s.hello.Node.Capacity)
	}
}

func TestOutcomes(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	with := func(spec *api.JobSpec, change func(*api.JobSpec)) *api.JobSpec {
		change(spec)
		return spec
	}
	shipping := func(file *api.File, data string) *api.JobSpec {
		file.Sha256 = s.leader.stage(data)
		return with(command("./"+file.Name), func(spec *api.JobSpec) { spec.Files = []*api.File{file} })
	}
	for _, c := range []struct {
		spec    *api.JobSpec
		outcome api.Attempt_Outcome
		code    int32
		says    string
	}{
		{shell("exit 3"), api.Attempt_EXIT_CODE, 3, "status 3"},
		{shell("kill -USR1 $$"), api.Attempt_SIGNAL, 138, "SIGUSR1"},
		{with(command("sleep", "600"), func(spec *api.JobSpec) { spec.Timeout = durationpb.New(50 * time.Millisecond) }), api.Attempt_TIME_LIMIT, 143, "50ms"},
		{command("no-such-program"), api.Attempt_START_FAILED, 127, "not on PATH"},
		{command("/no/such/program"), api.Attempt_START_FAILED, 127, "no such file"},
		{command("echo", "a\x00b"), api.Attempt_START_FAILED, 126, "cannot start"},
		{with(command("true"), func(spec *api.JobSpec) { spec.GetCommand().WorkingDir = "/no/such/folder" }), api.Attempt_START_FAILED, 127, "working folder"},
		{shipping(&api.File{Name: "crlf.sh", Executable: true}, "#!/bin/sh\r\ntrue\r\n"), api.Attempt_START_FAILED, 127, "CR LF"},
		{shipping(&api.File{Name: "plain.sh"}, "#!/bin/sh\ntrue\n"), api.Attempt_START_FAILED, 126, "chmod"},
		{shipping(&api.File{Name: "lib", ArchiveFormat: "zip"}, "no archive"), api.Attempt_START_FAILED, 126, `"lib"`},
		{shipping(&api.File{Name: "../escape"}, "x"), api.Attempt_START_FAILED, 126, "inside the folder"},
	} {
		if end := s.run(c.spec, c.outcome); end.ExitCode != c.code || !strings.Contains(end.Diagnostics, c.says) {
			t.Errorf("%v ended with %v, want status %d and %q", c.spec, end, c.code, c.says)
		}
	}
}

func TestShippedFilesAreEachTasksOwn(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	check(t, w.WriteHeader(&tar.Header{Name: "inner.txt", Mode: 0o644, Size: 7}))
	_, err := w.Write([]byte("packed\n"))
	check(t, err)
	check(t, w.Close())
	// Its name is also that of a program on PATH.
	spec := command("sort")
	spec.Files = []*api.File{
		{Name: "sort", Executable: true, Sha256: s.leader.stage("#!/bin/sh\ncat conf/data lib/inner.txt; echo spoilt | tee conf/data > lib/inner.txt; chmod 0 lib\n")},
		{Name: "conf/data", Sha256: s.leader.stage("clean\n")},
		{Name: "lib", ArchiveFormat: "tar", Sha256: s.leader.stage(archive.String())},
	}
	run := func(wantFetches int64) {
		t.Helper()
		if got := s.output(spec); got != "clean\npacked\n" || s.leader.fetches.Load() != wantFetches {
			t.Errorf("the task saw %q after %d fetches, want %d", got, s.leader.fetches.Load(), wantFetches)
		}
	}
	run(3)
	run(3)
	cached := n.path("cache", spec.Files[1].Sha256)
	check(t, os.Chmod(cached, 0o600))
	check(t, os.WriteFile(cached, []byte("rotten\n"), 0o600))
	run(4)
	eventually(t, "the work folders are gone", func() bool {
		left, err := os.ReadDir(n.path("work"))
		return err == nil && len(left) == 0
	})
}

func TestFileComesFromAnyServerWithAGoodCopy(t *testing.T) {
	t.Parallel()
	l, follower := newLeader(t, 1), newLeader(t, 0)
	n := newNode(t, l)
	n.cfg.Join = append(n.cfg.Join, follower.port.Addr())
	n.start()
	spec := command("cat", "data")
	spec.Files = []*api.File{{Name: "data", Sha256: follower.stage("good")}}
	l.files.Store(spec.Files[0].Sha256, []byte("evil"))
	if got := l.accept().output(spec); got != "good" {
		t.Errorf("the task saw %q", got)
	}
}

func TestArrayByLines(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	spec := shell(`printf %%s "$JOBTRACKER_TASK_ITEM"`)
	spec.Array = &api.Array{Lines: &api.Array_Lines{Sha256: s.leader.stage("first\ncaf\xe9 $(au lait)\n"), Count: 2}}
	job := order(spec).Jobs[0]
	if got := s.stdout(s.end(s.send(orderOf(job, "task", 2, 0)), api.Attempt_SUCCEEDED).AttemptId); got != "caf\xe9 $(au lait)" {
		t.Errorf("task 2 got %q", got)
	}
	wantText(t, s.end(s.send(orderOf(job, "task", 3, 0)), api.Attempt_START_FAILED).Diagnostics, "has 2 lines")
}

func TestLogIsReadWhileItGrows(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	first, second := newGate(t), newGate(t)
	id := s.start(shell("%s; echo one >&2; %s", first.wait(), second.wait()))
	s.sync()
	next := func(offset int64, g gate) *api.ReadLogResponse {
		defer time.AfterFunc(50*time.Millisecond, func() { g.open(t) }).Stop()
		log, err := s.readLog(&api.ReadLogRequest{AttemptId: id, Stream: api.LogStream_STDERR, Offset: offset, Wait: true})
		check(t, err)
		return log
	}
	if log := next(0, first); string(log.Data) != "one\n" || log.End {
		t.Errorf("the first wait gave %v", log)
	}
	if log := next(4, second); len(log.Data) > 0 || !log.End || log.Offset != 4 {
		t.Errorf("the second wait gave %v", log)
	}
	for id, want := range map[string]connect.Code{"attempt_1_1_t_000000_0": connect.CodeNotFound, "../node.db": connect.CodeInvalidArgument} {
		if _, err := s.readLog(&api.ReadLogRequest{AttemptId: id}); connect.CodeOf(err) != want {
			t.Errorf("reading %s: %v, want %v", id, err, want)
		}
	}
}

func TestFloodOfOutputIsBounded(t *testing.T) {
	t.Parallel()
	const flood, limit = 20 << 20, 64 << 10
	n, s := connected(t, func(c *nodemanager.Config) { c.LogBytes = limit })
	end := s.run(shell("exec >&2; echo start; head -c %d /dev/zero; echo end; exit 1", flood), api.Attempt_EXIT_CODE)
	if !strings.HasSuffix(string(end.StderrTail), "\x00end\n") || len(end.StderrTail) != 2048 || end.StderrTailOffset != flood+10-2048 {
		t.Errorf("the tail is %d bytes from %d", len(end.StderrTail), end.StderrTailOffset)
	}
	head, err := s.readLog(&api.ReadLogRequest{AttemptId: end.AttemptId, Stream: api.LogStream_STDERR})
	check(t, err)
	rest, err := s.readLog(&api.ReadLogRequest{AttemptId: end.AttemptId, Stream: api.LogStream_STDERR, Offset: int64(len(head.Data))})
	check(t, err)
	if !strings.HasPrefix(string(head.Data), "start\n") || head.End || !rest.End || rest.Offset+int64(len(rest.Data)) != flood+10 || len(head.Data)+len(rest.Data) > limit {
		t.Errorf("the log has %d bytes, and then %d from %d", len(head.Data), len(rest.Data), rest.Offset)
	}
	if s.sync(); !exists(n.path("work", end.AttemptId)) {
		t.Error("the failed attempt's folder is gone already")
	}
}

func TestOldestLogsGoAtEachLimit(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*nodemanager.Config){
		"count": func(c *nodemanager.Config) { c.LogCount = 2 },
		"bytes": func(c *nodemanager.Config) { c.TotalLogBytes = 25 },
		"age":   func(c *nodemanager.Config) { c.LogAge = 300 * time.Millisecond },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := connected(t, limit)
			var ids []string
			for i := range 3 {
				ids = append(ids, s.run(command("echo", fmt.Sprint("attempt ", i)), api.Attempt_SUCCEEDED).AttemptId)
			}
			eventually(t, "the oldest log is gone", func() bool { return !exists(n.path("logs", ids[0])) })
			if _, err := s.readLog(&api.ReadLogRequest{AttemptId: ids[0]}); connect.CodeOf(err) != connect.CodeNotFound {
				t.Errorf("reading a dropped log: %v", err)
			}
			if name != "age" {
				n.stop()
				n.cfg.Now = func() time.Time { return time.Now().AddDate(1, 0, 0) }
				n.start()
				wantText(t, s.leader.accept().stdout(ids[1]), "attempt 1")
			}
		})
	}
}

func BenchmarkNoOpTasks(b *testing.B) {
	for _, slots := range []int{1, 16} {
		b.Run(fmt.Sprint(slots, " slots"), func(b *testing.B) {
			_, s := connected(b, func(c *nodemanager.Config) { c.Enforcement = os.Getenv("ENFORCEMENT") })
			spec := command("true")
			for range slots {
				s.start(spec)
			}
			for b.Loop() {
				end := <-s.ended
				if end.Outcome != api.Attempt_SUCCEEDED {
					b.Fatal(end)
				}
				next := order(spec)
				next.Acknowledged = []string{end.AttemptId}
				s.orders <- next
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
		})
	}
}

func TestEveryTaskFindsFreshFolders(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	const look = `stat -c '%a %F' . "$TMPDIR"; find . "$TMPDIR" -mindepth 1; `
	for _, mess := range []string{"", "touch .hidden $TMPDIR/file", "", "chmod 777 . $TMPDIR", "", "rmdir $PWD.tmp; ln -s " + t.TempDir() + " $PWD.tmp", "", ""} {
		id := s.run(command("sh", "-c", look+mess), api.Attempt_SUCCEEDED).AttemptId
		if got := s.stdout(id); got != "700 directory\n700 directory\n" {
			t.Fatalf("the task found %q", got)
		}
		eventually(t, "its folders are gone", func() bool { return !exists(n.path("work", id)) && !exists(n.path("work", id+".tmp")) })
	}
}
