package docstest

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/internal/test/clustertest"
)

// reader is a user with an empty folder, and a terminal into which the output of `jobtracker dev` was pasted.
type reader struct {
	t       *testing.T
	dir     string
	env     []string
	exports string
}

func needs(t *testing.T, programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("this example needs %s", program)
		}
	}
}

func newReader(t *testing.T, devFlags ...string) *reader {
	binary := clustertest.Binary(t)
	r := &reader{t: t, dir: t.TempDir()}
	r.env = []string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "HOME=" + r.dir, "TMPDIR=" + t.TempDir(), "CHECKOUT=" + Root()}
	dev := exec.CommandContext(t.Context(), binary, slices.Concat([]string{"dev", "--port", "0", "--cpus", "4", "--memory", "8G"}, devFlags)...)
	var log bytes.Buffer
	dev.Env, dev.Stderr = r.env, &log
	dev.Cancel = func() error { return dev.Process.Signal(syscall.SIGINT) }
	stdout, err := dev.StdoutPipe()
	check(t, err)
	check(t, dev.Start())
	t.Cleanup(func() {
		if _ = dev.Wait(); !dev.ProcessState.Success() {
			t.Errorf("jobtracker dev ended with %v:\n%s", dev.ProcessState, &log)
		}
	})
	for lines := bufio.NewScanner(stdout); strings.Count(r.exports, "export ") < 3; r.exports += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("jobtracker dev printed only %q", r.exports)
		}
	}
	return r
}

// run returns all that a script prints, and fails the test at its first failed command.
func (r *reader) run(script string) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-euc", r.exports+script)
	shell.Dir, shell.Env, shell.WaitDelay = r.dir, r.env, time.Second
	output, err := shell.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%v from\n%s\nwhich printed\n%s", err, script, output)
	}
	return string(output)
}
