package devcluster_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// processesOf returns the command lines that mention dir.
func processesOf(t *testing.T, dir string) (lines []string) {
	all, err := filepath.Glob("/proc/[0-9]*/cmdline")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range all {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), dir) {
			lines = append(lines, string(line))
		}
	}
	return lines
}

func TestDevLeavesNoProcessAndResumesItsFolder(t *testing.T) {
	binary, dir := clustertest.Binary(t), t.TempDir()
	for round, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		dev := exec.CommandContext(t.Context(), binary, "dev", "--servers", "1", "--nodes", "1", "--cpus", "2", "--port", "0", "--dir", dir)
		dev.Stderr = t.Output()
		stdout, err := dev.StdoutPipe()
		if err = errors.Join(err, dev.Start()); err != nil {
			t.Fatal(err)
		}
		var exported []string
		for lines := bufio.NewScanner(stdout); len(exported) < 3 && lines.Scan(); {
			variable, ok := strings.CutPrefix(lines.Text(), "export JOBTRACKER_")
			if exported = append(exported, "JOBTRACKER_"+variable); !ok {
				t.Fatalf("dev printed %q", lines.Text())
			}
		}
		if _, err := devcluster.New(devcluster.Config{Binary: binary, Dir: dir, Servers: 1}); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("a second cluster in the folder gave %v", err)
		}

		started := filepath.Join(dir, fmt.Sprint("started", round))
		submit := exec.Command(binary, "submit", "--", "sh", "-c", `touch "$0"; sleep 600; :`, started)
		submit.Env = exported
		if id, err := submit.CombinedOutput(); err != nil || !strings.HasSuffix(string(id), fmt.Sprintf("_000%d\n", round+1)) {
			t.Fatalf("submission %d gave %s, %v", round+1, id, err)
		}
		eventually(t, func() error { _, err := os.Stat(started); return err })
		if found := processesOf(t, dir); len(found) < 5 {
			t.Fatalf("too few processes are found for their end to show anything: %q", found)
		}

		if err := dev.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if err := dev.Wait(); signal == syscall.SIGINT && err != nil {
			t.Errorf("after Ctrl-C: %v", err)
		}
		eventually(t, func() error {
			if left := processesOf(t, dir); len(left) > 0 {
				return fmt.Errorf("after %v these are left: %q", signal, left)
			}
			return nil
		})
	}
	if _, err := devcluster.New(devcluster.Config{Binary: binary, Dir: dir, Servers: 3}); err == nil || !strings.Contains(err.Error(), "--servers 1") {
		t.Errorf("another number of servers gave %v", err)
	}
}

func TestAMemberThatCannotStartIsReportedAtOnce(t *testing.T) {
	_, err := devcluster.Start(t.Context(), devcluster.Config{Binary: clustertest.Binary(t), Dir: t.TempDir(), Servers: 1, ServerFlags: []string{"--bogus"}})
	if err == nil || !strings.Contains(err.Error(), "unknown flag: --bogus") {
		t.Errorf("got %v", err)
	}
}
