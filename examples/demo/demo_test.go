package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/jobtracker/internal/test/clustertest"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestTheKillLandsEvenOnOneLine(t *testing.T) {
	input := filepath.Join(t.TempDir(), "line.txt")
	write(t, input, "to be, or not to be\n")
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	err = run(t.Context(), log, clustertest.Binary(t), input)
	out, _ := os.ReadFile(log.Name())
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// How many of the maps have started by the kill is a race; that one has is not.
	if !regexp.MustCompile(`Tasks running: [1-9]`).Match(out) {
		t.Errorf("no task ran at the kill:\n%s", out)
	}
	if strings.Contains(string(out), "WARN streaming.StreamJob") {
		t.Errorf("the demo's own options drew a warning:\n%s", out)
	}
	for _, want := range []string{"is the new leader", "No task restarted", "6 words, 4 of them different"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}

func TestTheChecksCanFail(t *testing.T) {
	d := &demo{out: t.Output(), dir: t.TempDir()}
	write(t, filepath.Join(d.dir, "starts", "task_m_0"), "101\n102\n")
	if d.checkStarts() == nil {
		t.Error("a task that started twice passed")
	}
	write(t, filepath.Join(d.dir, "output", "_SUCCESS"), "")
	for _, output := range []string{"1 be\t\n1 to\t\n", "2 be\t\n", "2 be\t\n2 be\t\n1 to\t\n", "2 be\t\n1 or\t\n"} {
		write(t, filepath.Join(d.dir, "output", "part-00000"), output)
		if d.checkOutput(map[string]int{"be": 2, "to": 1}) == nil {
			t.Errorf("the output %q passed", output)
		}
	}
}
