package nodemanager_test

import (
	"archive/tar"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/wirepb"
)

// tarOf packs files, which are given as a name and its contents in turn.
func tarOf(t *testing.T, files ...string) string {
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	for i := 0; i < len(files); i += 2 {
		check(t, w.WriteHeader(&tar.Header{Name: files[i], Mode: 0o644, Size: int64(len(files[i+1]))}))
		_, err := w.Write([]byte(files[i+1]))
		check(t, err)
	}
	check(t, w.Close())
	return archive.String()
}

func TestTasksAndTheirFilesHaveTheSubmittersUmask(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	files := []*api.File{{Name: "sub/data", Sha256: s.leader.stage("data")}, {Name: "tool", Executable: true, Sha256: s.leader.stage("tool")},
		{Name: "lib", ArchiveFormat: "tar", Sha256: s.leader.stage(tarOf(t, "inner/file", "packed"))}}
	for umask, want := range map[*uint32]string{
		nil:                "0022 644 755 644 755 755 644",
		new(uint32(0o077)): "0077 600 700 600 700 700 600",
		new(uint32(0o002)): "0002 664 775 664 775 775 644",
		new(uint32(0)):     "0000 666 777 666 777 777 644",
	} {
		spec := command("sh", "-c", "touch made; echo $(umask; stat -c %a made sub sub/data tool lib/inner lib/inner/file . $TMPDIR)")
		spec.Files, spec.Submitter = files, &api.Submitter{Umask: umask}
		wantEqual(t, s.output(spec), want+" 700 700\n")
	}
	m := newMaster(t, s, launchOf("unused"))
	m.job.Spec.Submitter = &api.Submitter{Umask: new(uint32(0o027))}
	wantEqual(t, m.outputOf(launchOf("umask")), "0027\n")
}

func TestTMPDIRIsShortWhereverTheDataFolderIs(t *testing.T) {
	t.Parallel()
	n, s := connectedProcess(t)
	told, g := filepath.Join(t.TempDir(), "told"), newGate(t)
	id := s.start(shell("echo $TMPDIR >%s; %s; find $TMPDIR -type s -printf %%f", told, g.wait()))
	eventually(t, "it tells its TMPDIR", func() bool { return strings.HasSuffix(contents(told), "\n") })
	temp := strings.TrimSpace(contents(told))
	// As long a name as Python's multiprocessing makes.
	check(t, os.Mkdir(temp+"/pymp-12345678", 0o700))
	socket, err := net.Listen("unix", temp+"/pymp-12345678/listener-12345678")
	check(t, err)
	defer socket.Close()
	if !exists(n.path("work", id+".tmp", "pymp-12345678")) {
		t.Error("its files are not on the node's disk")
	}
	g.open(t)
	wantEqual(t, s.stdout(s.end(id, api.Attempt_SUCCEEDED).AttemptId), "listener-12345678")
	if _, err := os.Lstat(filepath.Clean(temp)); err == nil {
		t.Errorf("%s is left", temp)
	}
	own := command("printenv", "TMPDIR")
	own.Env = map[string]string{"TMPDIR": "/scratch"}
	wantEqual(t, s.output(own), "/scratch\n")
}

func TestAMapperGetsAShortTMPDIROfItsOwnAndItsThreads(t *testing.T) {
	t.Parallel()
	_, s := connectedProcess(t)
	w := newWordCount(t, s, `echo ${#TMPDIR} "[$(ls $TMPDIR)]" $OMP_NUM_THREADS $(umask) >&2; rm -rf $TMPDIR/*; `+splitWords)
	w.job.Spec.Submitter = &api.Submitter{Umask: new(uint32(0o077))}
	log, err := s.readLog(&api.ReadLogRequest{AttemptId: w.win(s, "map", 0, 0, 2).AttemptId, Stream: api.LogStream_STDERR})
	check(t, err)
	var length int
	if _, err := fmt.Sscanf(string(log.Data), "%d [] 1 0077\n", &length); err != nil || length > 40 {
		t.Errorf("the mapper says %q", log.Data)
	}
}

func TestThreadVariablesFollowTheCPUs(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	const show = "echo $OMP_NUM_THREADS/$MKL_NUM_THREADS/$OPENBLAS_NUM_THREADS/$RAYON_NUM_THREADS"
	for _, c := range []struct {
		cpus float64
		env  map[string]string
		want string
	}{
		{0.1, nil, "1/1/1/1"},
		{2.5, nil, "3/3/3/3"},
		{2, map[string]string{"MKL_NUM_THREADS": "7"}, "2/7/2/2"},
		{2, map[string]string{"OMP_NUM_THREADS": "7"}, "7///2"},
	} {
		spec := command("sh", "-c", show)
		spec.Resources, spec.Env = &api.Resources{Cpus: c.cpus}, c.env
		wantEqual(t, s.output(spec), c.want+"\n")
	}
	m, launch := newMaster(t, s, launchOf("unused")), launchOf(show)
	wantEqual(t, m.outputOf(launch), "1/1/1/1\n")
	launch.Environment = []*yarnpb.StringStringMap{{Key: new("OMP_NUM_THREADS"), Value: new("7")}}
	wantEqual(t, m.outputOf(launch), "7///1\n")
}

func TestHelpersFinishAndDaemonsAreNamed(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	// The helper writes only once the main process has gone, and then takes its time.
	const helper = `(while kill -0 $$ 2>/dev/null && ! grep -q ') Z ' /proc/$$/stat; do sleep 0.01; done; sleep 0.1; echo late) & `
	if end := s.run(command("sh", "-c", helper), api.Attempt_SUCCEEDED); s.stdout(end.AttemptId) != "late\n" || end.Diagnostics != "" {
		t.Errorf("it ended with %v, and wrote %q", end, s.stdout(end.AttemptId))
	}
	if end := s.run(command("sh", "-c", helper+"exit 3"), api.Attempt_EXIT_CODE); string(end.StdoutTail) != "late\n" {
		t.Errorf("it ended with %v", end)
	}
	const daemon = `sleep 600 & until grep -q sleep /proc/$!/comm; do :; done`
	graced, timed := command("sh", "-c", daemon), command("sh", "-c", daemon)
	graced.KillGrace = durationpb.New(50 * time.Millisecond)
	timed.KillGrace, timed.Timeout = durationpb.New(time.Hour), durationpb.New(3*time.Second)
	for _, spec := range []*api.JobSpec{graced, timed} {
		wantText(t, s.run(spec, api.Attempt_SUCCEEDED).Diagnostics, `"sleep"`, "--kill-grace")
	}
}

func TestAJobForYARNOnAnotherNodeIsNotTheNodesFault(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	orders := orderOf(newMaster(t, s, launchOf("true")).job, "master", 0, 1)
	orders.Start[0].Pass = "a pass"
	wantText(t, s.end(s.send(orders), api.Attempt_START_FAILED).Diagnostics, "constraint yarn")
}

func TestAStreamingTaskThatCannotStartIsNotTheNodesFault(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	job := &wirepb.JobInfo{Id: order(command()).Jobs[0].Id, Spec: &api.JobSpec{Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{}},
		Env: map[string]string{"LARGE": strings.Repeat("x", 200<<10)}}}
	wantText(t, s.end(s.send(orderOf(job, "setup", 0, 0)), api.Attempt_START_FAILED).Diagnostics, "too large")
}
