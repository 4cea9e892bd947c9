package e2e

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// piped is a command line whose stdout is a pipe that the test reads at its own pace.
type piped struct {
	r       *rig
	command *exec.Cmd
	stdout  *bufio.Reader
	stderr  string
}

func (r *rig) startPiped(args ...string) *piped {
	r.Helper()
	stderr := must(os.CreateTemp(r.dir, "stderr"))(r)
	defer stderr.Close()
	command := exec.CommandContext(r.ctx, clustertest.Binary(r), args...)
	command.Dir, command.Env, command.Stderr = r.dir, append(os.Environ(), r.Environ()...), stderr
	p := &piped{r, command, bufio.NewReader(must(command.StdoutPipe())(r)), stderr.Name()}
	r.check(command.Start())
	return p
}

func (r *rig) startRun(script string, flags ...string) *piped {
	return r.startPiped(append(append([]string{"run", "--workdir", r.dir}, flags...), "--", "sh", "-c", script)...)
}

func (p *piped) said() string { return string(must(os.ReadFile(p.stderr))(p.r)) }

// awaitOutput waits until this much has been printed, and leaves it unread.
func (p *piped) awaitOutput(size int) { must(p.stdout.Peek(size))(p.r) }

// finish returns all of stdout, and checks the exit status and stderr.
func (p *piped) finish(status int, pattern string) string {
	p.r.Helper()
	stdout := must(io.ReadAll(p.stdout))(p.r)
	_ = p.command.Wait() // the status is checked next
	if got := p.command.ProcessState.ExitCode(); got != status || !regexp.MustCompile(pattern).MatchString(p.said()) {
		p.r.Fatalf("%q exited with %d, want %d and /%s/:\n%s\nstdout: %.200q", p.command.Args[1:], got, status, pattern, p.said(), stdout)
	}
	return string(stdout)
}

func (r *rig) equal(got, want string) {
	r.Helper()
	if got != want {
		r.Fatalf("got %d bytes, %.300q\nwant %d bytes, %.300q", len(got), got, len(want), want)
	}
}

func sequence(last int) string {
	var lines []byte
	for i := 1; i <= last; i++ {
		lines = append(strconv.AppendInt(lines, int64(i), 10), '\n')
	}
	return string(lines)
}

func TestRunLosesNothingWhenTheNodeManagerRestartsUnderASlowReader(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	for _, stop := range []func(){func() { r.check(r.Nodes[0].Stop(r.ctx)) }, r.Nodes[0].Kill} {
		run := r.startRun("seq 500000")
		run.awaitOutput(1)
		r.wait("last", api.Job_SUCCEEDED)
		stop()
		var got bytes.Buffer
		copied := make(chan error, 1)
		go func() {
			_, err := io.Copy(&got, run.stdout)
			copied <- err
		}()
		r.check(r.Start(r.ctx))
		r.check(<-copied)
		run.finish(0, "")
		r.equal(got.String(), sequence(500_000))
	}
}

// rerun interrupts the running attempt of a job once it has printed, and lets the next one finish.
func (r *rig) rerun(run *piped, printed int) {
	run.awaitOutput(printed)
	r.command(0, "drained", "node", "drain", "n1", "--deadline", "100ms")
	r.command(0, "", "node", "resume", "n1")
}

func TestRunPrintsNoMixOfAttempts(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	const firstHangs = "test $JOBTRACKER_ATTEMPT != 0 || exec sleep 600"

	run := r.startRun(`printf '1\n2\nthr'; ` + firstHangs + "; echo ee")
	r.rerun(run, 7)
	r.equal(run.finish(0, "the task starts again"), "1\n2\nthree\n")

	run = r.startRun(`printf '1\n2\nthr'; `+firstHangs+"; echo ee", "--array", "1")
	r.rerun(run, 4)
	r.equal(run.finish(0, "task 1 starts again"), "1\n2\nthree\n")

	run = r.startRun("echo try $JOBTRACKER_ATTEMPT; " + firstHangs)
	r.rerun(run, 6)
	r.equal(run.finish(1, "stdout holds a mix"), "try 0\ntry 1\n")
	r.equal(r.command(0, "", "job", "logs", "last"), "try 1\n")

	run = r.startRun("echo 1; test $JOBTRACKER_ATTEMPT != 0 || echo 2; " + firstHangs)
	r.rerun(run, 4)
	run.finish(1, "stdout holds a mix")

	run = r.startRun("echo 1; "+firstHangs, "--retries", "1")
	r.rerun(run, 2)
	r.equal(run.finish(0, "the task starts again"), "1\n1\n")
}

func TestTasksThatRanInTurnPrintInTurn(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	r.checkOrderOfOutput()
}

func (r *rig) checkOrderOfOutput() {
	// The first task fills the pipe, so the reader falls behind by more than it asks for at once.
	run := r.startRun(`test $JOBTRACKER_TASK_INDEX != 1 || seq 100000; printf $JOBTRACKER_TASK_INDEX`, "--array", "1-300%1")
	run.awaitOutput(1)
	r.wait("last", api.Job_SUCCEEDED)
	r.equal(run.finish(0, ""), sequence(100_000)+sequence(300))
	r.equal(r.command(0, "", "job", "logs", "-f", "last", "--no-labels"), sequence(100_000)+sequence(300))

	run = r.startRun(`echo $JOBTRACKER_TASK_INDEX.$JOBTRACKER_ATTEMPT | tee -a ran; test $JOBTRACKER_ATTEMPT = 1`,
		"--array", "1,4-40:4%1", "--retries", "1", "--retry-delay", "10ms")
	r.equal(run.finish(0, ""), strings.Join(r.words("ran"), "\n")+"\n")

	// The servers keep only the latest twelve attempts.
	run = r.startRun(`echo $((JOBTRACKER_ATTEMPT + 1)); test $JOBTRACKER_ATTEMPT = 19`, "--retries", "20", "--retry-delay", "0s")
	r.equal(run.finish(0, ""), sequence(20))
	r.equal(r.command(0, "", "job", "logs", "last", "--attempt", "0"), "1\n")
}
