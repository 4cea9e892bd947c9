package compat

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var save = flag.String("save", "", "write what this build stores to testdata/NAME.tar.gz")

// The jobs of a saved cluster, by number. Those up to lastEnded have ended.
const (
	lastEnded                             = 6
	heldJob, dependentJob, interruptedJob = "7", "8", "9"
)

// questions are the commands whose answers are saved, and must be given again.
func questions() []string {
	all := []string{"token list --all", "events --all --no-follow --job 2", "job show " + heldJob, "job show " + dependentJob}
	for job := 1; job <= lastEnded; job++ {
		all = append(all, fmt.Sprint("job show --tasks ", job))
	}
	return append(all, "job logs 1", "job logs 2")
}

// fill leaves a cluster as a crash would: with a snapshot, log entries after it, and a task that was running.
func (s *site) fill() {
	s.write("greet.sh", `echo "$GREETING from $JOBTRACKER_JOB_ID"`)
	s.write("words.txt", "b\na\nb\n")
	s.run("queue", "apply", "-f", "files/queues.yaml")
	s.run("token", "create", "--user", "etl", "--groups", "data-eng", "--comment", "nightly")
	s.run("token", "create", "--user", "gone", "--role", "viewer")
	s.run("token", "revoke", "--user", "gone")
	s.run("run", "--name", "hello", "--key", "first", "--", "echo", "hello")
	_, _ = s.try("run", "--retries", "1", "--retry-delay", "10ms", "--", "sh", "-c", "echo no input >&2; exit 3")
	s.run("run", "-f", "files/job.yaml")
	s.run("streaming", "-input", "words.txt", "-output", "counts", "-mapper", "cat", "-reducer", "uniq -c")
	s.run("cluster", "snapshot")
	s.run("run", "--array-file", "words.txt", "--queue", "research", "--constraint", "disk=ssd", "--", "true")
	_, _ = s.try("run", "--application", "--", "true")
	s.submitHeld()
	s.run("submit", "--after", heldJob, "--priority", "high", "--", "true")
	s.run("submit", "--", "sh", "-c", `echo started; test "$JOBTRACKER_ATTEMPT" != 0 || sleep 600`)
	s.until("the last job runs", func() bool { return s.run("job", "logs", interruptedJob) == "started" })
}

func (s *site) submitHeld() string {
	return s.run("submit", "--hold", "--key", "held", "--env", "GREETING=sealed", "--file", "greet.sh", "--", "sh", "greet.sh")
}

func (s *site) copyUsersFiles() {
	for to, from := range map[string]string{
		"job.yaml": "examples/job.yaml", "count.sh": "examples/count.sh", "queues.yaml": "examples/queues.yaml",
		"server.yaml": "internal/test/compat/testdata/server.yaml", "nodemanager.yaml": "internal/test/compat/testdata/nodemanager.yaml", "client.yaml": "internal/test/compat/testdata/client.yaml",
	} {
		_ = os.Mkdir(s.path("files"), 0o755)
		s.write("files/"+to, string(must(os.ReadFile("../../../"+from))))
	}
}

// TestSave is run by hand, once for each release that changes a stored format.
func TestSave(t *testing.T) {
	if *save == "" {
		t.Skip("it writes test data; see docs/compatibility.md")
	}
	target := must(filepath.Abs(filepath.Join("testdata", *save+".tar.gz")))
	if _, err := os.Stat(target); err == nil {
		t.Fatalf("%s is what an earlier release wrote, and must stay as it is", target)
	}
	s := &site{T: t, dir: t.TempDir()}
	s.copyUsersFiles()
	s.start()
	s.fill()
	answers := map[string][]any{}
	for _, question := range questions() {
		answers[question] = withoutAdmin(question, s.json(question))
	}
	s.write("answers.json", string(must(json.MarshalIndent(answers, "", " "))))
	s.write("queues.answer", s.run("queue", "list", "--yaml"))
	s.run("cluster", "backup", "backup.tar")
	if err := s.cluster.Close(); err != nil {
		t.Fatal(err)
	}
	s.cluster = nil
	s.run("chaos", "--duration", "5s", "--seed", "1", "--nodes", "1", "--faults", "kill-leader", "--report", "chaos")
	pack := strings.Fields("tar --owner 0 --group 0 --exclude cluster/*.log --exclude cluster/cluster.json --exclude supervisor/cgroups --exclude chaos/logs --exclude *.html --exclude *.socket -czf")
	if output, err := exec.Command(pack[0], append(pack[1:], target, "-C", s.dir, ".")...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
