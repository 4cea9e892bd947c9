package e2e

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// fed is a `run` whose standard input and output are both the test's.
type fed struct {
	*piped
	stdin  io.WriteCloser
	hangUp func() error
	id     string
}

func (r *rig) startFed(script string, flags ...string) *fed {
	r.Helper()
	stderr := must(os.CreateTemp(r.dir, "stderr"))(r)
	defer stderr.Close()
	args := slices.Concat([]string{"run", "--workdir", r.dir, "--cpus", "0.01"}, flags, []string{"--", "sh", "-c", script})
	command := exec.CommandContext(r.ctx, clustertest.Binary(r), args...)
	command.Dir, command.Env, command.Stderr = r.dir, append(os.Environ(), r.Environ()...), stderr
	stdout := must(command.StdoutPipe())(r)
	f := &fed{piped: &piped{r, command, bufio.NewReader(stdout), stderr.Name()}, stdin: must(command.StdinPipe())(r), hangUp: stdout.Close}
	r.check(command.Start())
	r.until("run names its job", func() bool {
		f.id = regexp.MustCompile(`job_\d+_\d+`).FindString(f.said())
		return f.id != ""
	})
	return f
}

func (f *fed) signal(signal syscall.Signal) { f.r.check(f.command.Process.Signal(signal)) }

func (f *fed) feed(text string) { must(io.WriteString(f.stdin, text))(f.r) }

// exits checks the status and stderr, and leaves stdout unread.
func (f *fed) exits(status int, pattern string) {
	f.r.Helper()
	_ = f.command.Wait() // the status is checked next
	if got := f.command.ProcessState.ExitCode(); got != status || !regexp.MustCompile(pattern).MatchString(f.said()) {
		f.r.Fatalf("%q exited with %d, want %d and /%s/:\n%s", f.command.Args[1:], got, status, pattern, f.said())
	}
}

// waitingForReader counts a job's tasks that say so.
func (r *rig) waitingForReader(id string) (n int) {
	for _, task := range r.tasks(id, "") {
		if strings.Contains(task.Attempts[len(task.Attempts)-1].Status, "waits for the reader") {
			n++
		}
	}
	return n
}

func (f *fed) awaitPause() {
	f.r.until(f.id+" waits for its reader", func() bool { return f.r.waitingForReader(f.id) > 0 })
}

// logBytes is what a node's disk has of a job's logs.
func logBytes(node *devcluster.Member, id string) (total int64) {
	files, _ := filepath.Glob(filepath.Join(node.Dir, "logs", strings.Replace(id, "job", "attempt", 1)+"_*", "*"))
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (r *rig) sameSum(got, want string) {
	r.Helper()
	if sha256.Sum256([]byte(got)) != sha256.Sum256([]byte(want)) {
		r.Fatalf("got %d bytes, and want %d with another sum", len(got), len(want))
	}
}

func TestPipesOutlastOutagesAndNotTheirClients(t *testing.T) {
	const logSize = 256 << 10
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, Secure: true, NodeFlags: []string{"--log-size", "256K"}})
	node, whole := r.Nodes[0], sequence(1_000_000)
	paused, suspended, vanishing := r.startFed("seq 1000000"), r.startFed("seq 1000000"), r.startFed("seq 1000000")
	// Its helper has far less time to finish than the pause lasts.
	helped := r.startFed("seq 1000000 &", "--kill-grace", "4s")
	summing, cutShort := r.startFed("head -c 2; sha256sum", "-i"), r.startFed("cat; touch saw-the-end", "-i")
	echoing := r.startFed("cat", "-i")
	for _, run := range []*fed{summing, cutShort} {
		run.feed("a\n")
		run.awaitOutput(2)
	}
	summing.feed(whole[:len(whole)/2])
	go func() {
		_, _ = io.WriteString(echoing.stdin, whole) // What is echoed shows whether it all went in.
		echoing.stdin.Close()
	}()
	first := must(io.ReadAll(io.LimitReader(paused.stdout, 1<<20)))(r)
	for _, run := range []*fed{paused, suspended, vanishing, helped, echoing} {
		run.awaitPause()
	}

	// Nobody else can slow the job, feed it or let it run on, and the owner's other readers do not count.
	attempt := r.tasks(paused.id, "")[0].Attempts[0].Id
	other := r.as("analyst")
	other.token = must(r.client.CreateToken(r.ctx, &api.CreateTokenRequest{User: "operator", Role: api.Token_ADMIN}))(r).Secret
	for method, body := range map[string]string{
		"PipeService/RenewPipe":    fmt.Sprintf(`{"job_id":%q,"close":true}`, paused.id),
		"PipeService/KeepPipeOpen": fmt.Sprintf(`{"job_id":%q}`, paused.id),
		"PipeService/WriteInput":   fmt.Sprintf(`{"job_id":%q,"offset":2,"end":true}`, cutShort.id),
		"JobService/ReadLog":       fmt.Sprintf(`{"attempt_id":%q,"offset":9000000,"consume":true}`, attempt),
	} {
		if answer := other.post(method, body); !strings.Contains(answer, "may use its pipe") {
			t.Errorf("an admin's %s got %.200s", method, answer)
		}
	}
	r.command(0, "", "job", "logs", paused.id, "--tail", "1K")

	// A job that is submitted now and waits for a second shows that the others' clients have reached every server.
	r.startFed("seq 1000000").awaitPause()
	suspended.signal(syscall.SIGSTOP)
	r.leader().Kill()
	node.Kill()
	r.check(node.Start())
	summing.feed(whole[len(whole)/2:])
	r.check(summing.stdin.Close())
	r.equal(summing.finish(0, ""), fmt.Sprintf("a\n%x  -\n", sha256.Sum256([]byte(whole))))

	vanishing.signal(syscall.SIGKILL)
	cutShort.signal(syscall.SIGKILL)
	r.wait(vanishing.id, api.Job_SUCCEEDED)
	if job := r.wait(cutShort.id, api.Job_KILLED); !strings.Contains(job.Diagnostics, "before the end of its standard input") {
		t.Errorf("the job says %q", job.Diagnostics)
	}
	if _, err := os.Stat(r.path("saw-the-end")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a task took a vanished client for the end of its input: %v", err)
	}

	// By now the others have been silent for longer than it took to give those up.
	for _, run := range []*fed{paused, suspended, helped, echoing} {
		if state, held := r.job(run.id).State, logBytes(node, run.id); state != api.Job_RUNNING || held == 0 || held > 2*logSize {
			t.Errorf("%q is %s, with %d bytes on the node", run.command.Args, state, held)
		}
	}
	suspended.signal(syscall.SIGCONT)
	r.sameSum(string(first)+paused.finish(0, ""), whole)
	for _, run := range []*fed{suspended, helped, echoing} {
		r.sameSum(run.finish(0, ""), whole)
	}
}

func TestRunEndsAsALocalCommandWould(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, NodeFlags: []string{"--log-size", "4K"}})

	run := r.startFed("seq 50000; seq 50000 >&2")
	r.sameSum(run.finish(0, ""), sequence(50_000))
	_, stderr, _ := strings.Cut(run.said(), "\n")
	r.sameSum(stderr, sequence(50_000))

	run = r.startFed("seq 200000")
	run.awaitOutput(1)
	run.signal(syscall.SIGINT)
	run.exits(130, "interrupted")
	r.wait(run.id, api.Job_SUCCEEDED)

	run = r.startFed("exec yes")
	run.awaitOutput(1)
	r.check(run.hangUp())
	run.exits(141, `\A.*running as.*\n\z`)
	if job := r.job(run.id); job.State != api.Job_KILLED || !strings.Contains(job.Diagnostics, "reader of its output has gone") {
		t.Errorf("after its reader left: %v", job)
	}

	// Ctrl-C ends the program before it in the pipeline too.
	run = r.startFed("cat; touch saw-the-end", "-i")
	run.feed("a\n")
	run.awaitOutput(2)
	run.signal(syscall.SIGINT)
	r.check(run.stdin.Close())
	run.exits(130, "KILLED.*standard input was cut short")
	if _, err := os.Stat(r.path("saw-the-end")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a task took Ctrl-C for the end of its input: %v", err)
	}

	run = r.startFed("exec yes", "--timeout", "1s")
	r.wait(run.id, api.Job_FAILED)
	run.finish(143, "time limit.*waiting for the reader")

	// A rerun reads the input again, and only what is new of its output is printed.
	run = r.startFed("cat", "-i")
	run.feed("one\n")
	r.rerun(run.piped, 4)
	run.feed("two\n")
	r.check(run.stdin.Close())
	r.equal(run.finish(0, "starts again"), "one\ntwo\n")

	spec := r.shell("cat")
	spec.Stdin = true
	id := r.submit(spec)
	pipe := r.client.OpenPipe(id)
	defer pipe.Close()
	r.check(pipe.WriteInput(r.ctx, strings.NewReader("whole")))
	r.wait(id, api.Job_SUCCEEDED)
	if err := pipe.WriteInput(r.ctx, strings.NewReader("more")); !errors.Is(err, client.ErrJobOver) {
		t.Errorf("input for a job that has ended: %v", err)
	}
}

func TestInputLargerThanTheStorePassesOnce(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--store-size", "64M"}})
	run := r.startFed("wc -c; exit 1", "-i", "--retries", "1", "--retry-delay", "0s")
	for range 80 {
		run.feed(strings.Repeat("x", 1<<20))
	}
	r.check(run.stdin.Close())
	r.equal(run.finish(137, "too large to keep whole"), fmt.Sprintln(80<<20))
}

// countLines reads all of stdout, and counts the lines that are alike.
func (f *fed) countLines() map[string]int {
	counts := map[string]int{}
	for lines := bufio.NewScanner(f.stdout); lines.Scan(); {
		counts[strings.TrimSpace(lines.Text())]++
	}
	f.finish(0, "")
	return counts
}

func TestAPausedArrayHaltsAndLosesNothing(t *testing.T) {
	// The store is too small to make up for what the node would drop.
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, NodeFlags: []string{"--log-count", "2"}, ServerFlags: []string{"--store-size", "64M"}})
	const tasks, lines, lineBytes = 50, 2048, 1024
	run := r.startFed(fmt.Sprintf(`yes "$(printf %%%dd $JOBTRACKER_TASK_INDEX)" | head -n %d`, lineBytes-1, lines), "--array", fmt.Sprintf("1-%d%%4", tasks))
	r.until("every running task waits", func() bool { return r.waitingForReader(run.id) == 4 })
	if held := logBytes(r.Nodes[0], run.id); held > 80<<20 {
		t.Errorf("the node holds %d bytes", held)
	}
	counts := run.countLines()
	for i := 1; i <= tasks; i++ {
		if counts[fmt.Sprint(i)] != lines {
			t.Fatalf("task %d has %d lines", i, counts[fmt.Sprint(i)])
		}
	}
	r.until("the logs are under the node's limits again", func() bool { return logBytes(r.Nodes[0], run.id) <= 2*lines*lineBytes })
}

func TestMoreTasksRunThanAreReadAtOnce(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, NodeFlags: []string{"--log-size", "64K", "--cpus", "2"}})
	const tasks, lines = 140, 200
	counts := r.startFed(fmt.Sprintf(`yes "$(printf %%1000d $JOBTRACKER_TASK_INDEX)" | head -n %d`, lines), "--array", fmt.Sprint("1-", tasks)).countLines()
	for i := 1; i <= tasks; i++ {
		if counts[fmt.Sprint(i)] != lines {
			t.Fatalf("task %d has %d lines", i, counts[fmt.Sprint(i)])
		}
	}
}
