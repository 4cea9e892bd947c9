package executor_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

func TestRunLocalShipsFilesAndStreamsOutput(t *testing.T) {
	t.Parallel()
	script := filepath.Join(t.TempDir(), "script")
	check(t, os.WriteFile(script, []byte("#!/bin/sh\necho $JOBTRACKER_TASK_INDEX $JOBTRACKER_TASK_ITEM $1; seq 50000; pwd >&2; exit 3\n"), 0o600))
	var stdout, stderr strings.Builder
	exit := executor.RunLocal(t.Context(), executor.Task{Index: 4, Item: new("pear"), Files: []executor.File{{Name: "job.sh", Path: script, Executable: true}}, Process: executor.Process{Argv: []string{"job.sh", "ripe"}}}, &stdout, &stderr)
	if out := stdout.String(); exit.Outcome != api.Attempt_EXIT_CODE || exit.ExitCode != 3 || !strings.HasPrefix(out, "4 pear ripe\n") || !strings.HasSuffix(out, "\n50000\n") {
		t.Errorf("it ended with %+v after %d bytes", exit, len(out))
	}
	if _, err := os.Stat(strings.TrimSpace(stderr.String())); stderr.Len() == 0 || err == nil {
		t.Errorf("its folder %q is left", stderr.String())
	}
}

func TestRunLocalLeavesNoProcess(t *testing.T) {
	t.Parallel()
	for want, end := range map[api.Attempt_Outcome]string{api.Attempt_SUCCEEDED: "true", api.Attempt_KILLED: "sleep 600", api.Attempt_TIME_LIMIT: "sleep 600"} {
		t.Run(want.String(), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			task := executor.Task{WorkingDir: dir, Process: executor.Process{Argv: []string{"sh", "-c", escape("escaped") + "; " + waitFor("escaped") + "; " + end}, Grace: 20 * time.Millisecond}}
			if want == api.Attempt_TIME_LIMIT {
				task.Timeout = 2 * time.Second
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			exits := make(chan executor.Exit, 1)
			go func() { exits <- executor.RunLocal(ctx, task, new(strings.Builder), new(strings.Builder)) }()
			escaped := pidIn(t, filepath.Join(dir, "escaped"))
			if want == api.Attempt_KILLED {
				cancel()
			}
			if exit := <-exits; exit.Outcome != want || alive(escaped) {
				t.Errorf("it ended with %+v, and its descendant lives: %v", exit, alive(escaped))
			}
		})
	}
}

func TestRunLocalKeepsATaskToItsMemory(t *testing.T) {
	task := executor.Task{Process: executor.Process{Argv: []string{"sh", "-c", `x=$(head -c 40000000 /dev/zero | tr '\0' x); sleep 600`}, MemoryBytes: 16 << 20}}
	if exit := executor.RunLocal(t.Context(), task, new(strings.Builder), new(strings.Builder)); exit.Outcome != api.Attempt_OUT_OF_MEMORY {
		t.Errorf("got %+v", exit)
	}
}
