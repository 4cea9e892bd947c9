package clustertest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// nextVersion makes a release called "next", which understands cluster version 2 and
// takes forgetting a node for a command that came with it.
var nextVersion = []struct{ file, old, new string }{
	{"internal/fsm/entry.go", "const FormatVersion = 1\n", "const FormatVersion = 2\n"},
	{"internal/fsm/version.go", "func introducedIn(*statepb.Command) uint32 { return firstVersion }",
		"func introducedIn(c *statepb.Command) uint32 { if c.GetForgetNode() != nil { return 2 }; return firstVersion }"},
	{"internal/version/version.go", `Version = "dev"`, `Version = "next"`},
}

// NextVersion builds the program as its next release might be, by changing some source as it is compiled.
func NextVersion(t testing.TB) string {
	t.Helper()
	dir, root := t.TempDir(), filepath.Join(filepath.Dir(Binary(t)), "..", "..")
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, strings.ReplaceAll(name, "/", "-"))
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	replace := map[string]string{}
	for _, change := range nextVersion {
		path := filepath.Join(root, change.file)
		source, err := os.ReadFile(path)
		if n := strings.Count(string(source), change.old); err != nil || n != 1 {
			t.Fatalf("the next version needs this once in %s, and finds it %d times (%v); bring it up to date:\n%s", change.file, n, err, change.old)
		}
		replace[path] = write(change.file, []byte(strings.Replace(string(source), change.old, change.new, 1)))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	binary := filepath.Join(dir, "jobtracker")
	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", write("overlay.json", overlay), "-o", binary, "./cmd/jobtracker")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("build the next version: %v\n%s", err, output)
	}
	return binary
}
