package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// TestMain lets the test's own program stand in for the example, which spares a second build.
func TestMain(m *testing.M) {
	if os.Getenv("JOBTRACKER_ATTEMPT_ID") != "" {
		main()
		return
	}
	m.Run()
}

func TestTheSearchOutlivesTheLeader(t *testing.T) {
	cluster, dir := clustertest.Start(t, devcluster.Config{Servers: 3, Nodes: 2, Secure: true}), t.TempDir()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	search := func(args ...string) (*exec.Cmd, *bytes.Buffer) {
		output := &bytes.Buffer{}
		command := exec.CommandContext(t.Context(), clustertest.Binary(t), append([]string{"run", "--application", "--env", "DIR=" + dir, "--", self}, args...)...)
		command.Env = append(os.Environ(), cluster.Environ()...)
		command.Stdout, command.Stderr = output, output
		return command, output
	}

	command, output := search("sh", "-c", `echo $$ >> $DIR/$JOBTRACKER_TASK_INDEX; until test -e $DIR/go; do sleep 0.05; done; test $JOBTRACKER_TASK_INDEX = 7`)
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	for deadline, started := time.Now().Add(time.Minute), []string{}; len(started) < 3; time.Sleep(10 * time.Millisecond) {
		if started, _ = filepath.Glob(dir + "/*"); time.Now().After(deadline) {
			t.Fatalf("only %v have started", started)
		}
	}
	leader, err := cluster.Leader(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	leader.Kill()
	if err := os.WriteFile(dir+"/go", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := command.Wait(); err != nil || !regexp.MustCompile(`run 7 succeeded on n[12]\n`).Match(output.Bytes()) {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, index := range []string{"0", "1", "2", "7"} {
		if starts, _ := os.ReadFile(filepath.Join(dir, index)); len(strings.Fields(string(starts))) != 1 {
			t.Errorf("run %s started as the processes %q", index, starts)
		}
	}

	command, output = search("-limit", "4", "false")
	if _ = command.Run(); command.ProcessState.ExitCode() != 1 || !strings.Contains(output.String(), "FAILED: 4 runs failed, and none succeeded") {
		t.Errorf("a search in vain gave %v and\n%s", command.ProcessState, output)
	}
}
