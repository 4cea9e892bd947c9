//go:build interop

package interop

import (
	"archive/zip"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/storage/storagetest"
	"example.com/jobtracker/internal/test/clustertest"
)

// session runs programs as a user would, with nothing of the test's own environment but PATH.
type session struct{ env []string }

func newSession(t *testing.T, b storagetest.Backend) *session {
	s := &session{env: []string{"PATH=" + installed(t, "mrjob/bin") + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TZ=UTC", "AWS_EC2_METADATA_DISABLED=true"}}
	for name, value := range b.Env {
		s.env = append(s.env, name+"="+value)
	}
	return s
}

// onEachRunner runs a test on the local runner, then on a cluster whose nodes can reach the store.
func onEachRunner(t *testing.T, b storagetest.Backend, test func(*testing.T, *session)) {
	t.Run("Local", func(t *testing.T) { test(t, newSession(t, b)) })
	t.Run("Cluster", func(t *testing.T) {
		s := newSession(t, b)
		for _, pair := range s.env {
			name, value, _ := strings.Cut(pair, "=")
			if name != "HOME" {
				t.Setenv(name, value)
			}
		}
		cluster := clustertest.Start(t, devcluster.Config{Servers: 1, Nodes: 2})
		s.env = append(s.env, cluster.Environ()...)
		test(t, s)
	})
}

func (s *session) with(env ...string) *session { return &session{env: slices.Concat(s.env, env)} }

func (s *session) try(t *testing.T, argv ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, log strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = s.env, t.TempDir(), &out, &log
	if err, exit := cmd.Run(), new(exec.ExitError); err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

func (s *session) run(t *testing.T, argv ...string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, status := s.try(t, argv...)
	if status != 0 {
		t.Fatalf("%q exited with %d:\n%s", argv, status, stderr)
	}
	return stdout, stderr
}

// testStreaming has the input, the output, a script and an archive all on the store.
func testStreaming(f *storagetest.Fixture, s *session) {
	f.Write("in/a.txt", strings.Repeat("red green red\n", 1000))
	f.Write("in/b.txt", "blue red\n")
	f.Write("in/_hidden", "never\n")
	mapper := f.Write("map.sh", "#!/bin/sh\ntr ' ' '\\n' | grep -vxFf lists/skip.txt\n")
	reducer := f.Write("reduce.sh", `#!/bin/sh
uniq -c | awk '{print $2 "\t" $1}'
echo side > "${mapreduce_task_output_dir#file:}/note-$mapreduce_task_partition"
`)
	var zipped strings.Builder
	z := zip.NewWriter(&zipped)
	w, err := z.Create("skip.txt")
	f.Must(err)
	_, err = io.WriteString(w, "green\n")
	f.Must(errors.Join(err, z.Close()))
	archive := f.Write("lists.zip", zipped.String())

	job := func(input, output, reduce string) (stderr string, status int) {
		_, stderr, status = s.try(f.T, clustertest.Binary(f.T), "streaming", "-D", "mapreduce.job.maps=4", "-D", "mapreduce.reduce.maxattempts=1",
			"-files", mapper.String()+","+reducer.String(), "-archives", archive.String()+"#lists", "-numReduceTasks", "2",
			"-input", f.Dir.Join(input).String(), "-output", f.Dir.Join(output).String(), "-mapper", "map.sh", "-reducer", reduce)
		return stderr, status
	}
	if stderr, status := job("in/*", "out", "false"); status != 1 {
		f.Fatalf("a failing job exited with %d:\n%s", status, stderr)
	}
	if stderr, status := job("in/*", "out", "reduce.sh"); status != 0 {
		f.Fatalf("after a failed job, the next exited with %d:\n%s", status, stderr)
	}
	for _, refused := range [][2]string{{"in", "out"}, {"none", "other"}} {
		if stderr, status := job(refused[0], refused[1], "reduce.sh"); status != 5 {
			f.Errorf("from %s to %s: exited with %d, not 5:\n%s", refused[0], refused[1], status, stderr)
		}
	}
	// Hadoop's hash puts "red" in partition 0 and "blue" in 1.
	f.Expect(f.Dir.Join("out"), map[string]string{
		"_SUCCESS": "", "part-00000": "red\t2001\n", "part-00001": "blue\t1\n", "note-0": "side\n", "note-1": "side\n",
	})
}

// testMRJob runs mrjob with its own defaults, which put all its files under hdfs:///user.
func testMRJob(t *testing.T, s *session, defaultFS ...string) {
	home, input := filepath.Join(t.TempDir(), "hadoop"), filepath.Join(t.TempDir(), "input.txt")
	s.run(t, append([]string{clustertest.Binary(t), "hadoop", "install", home}, defaultFS...)...)
	script, err := filepath.Abs("testdata/most_used_word.py")
	if err := errors.Join(err, os.WriteFile(input, []byte("to be or not to be\nto do\n"), 0o666)); err != nil {
		t.Fatal(err)
	}
	s = s.with("HADOOP_HOME="+home, "USER=etl", "TMPDIR="+t.TempDir())
	stdout, stderr := s.run(t, installed(t, "mrjob/bin/python3"), script, "-r", "hadoop", input)
	if stdout != "3\t\"to\"\n" {
		t.Errorf("the job printed %q", stdout)
	}
	// mrjob prints the counters that it has parsed. Lines that it could not parse would be indented further.
	for _, want := range []string{`(?m)^\tText\n\t\tWords=8$`, `(?m)^\tText\n\t\tWinners=1$`, `(?m)^Counters: \d+$`, `Running job: job_\d+_\d{4}`} {
		if !regexp.MustCompile(want).MatchString(stderr) {
			t.Errorf("mrjob's log does not match %s:\n%s", want, stderr)
		}
	}
	if strings.Contains(stderr, "STDERR:") {
		t.Errorf("mrjob complained:\n%s", stderr)
	}
	if left, _, _ := s.try(t, filepath.Join(home, "bin", "hadoop"), "fs", "-ls", "-C", "/user/etl/tmp/mrjob/*/*"); left != "" {
		t.Errorf("mrjob could not clean up:\n%s", left)
	}
}
