package launch

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestExplainNamesTheCause(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		name, text string
		mode       os.FileMode
		want       string
	}{
		{"crlf", "#!/bin/sh\r\necho\r\n", 0o755, "CR LF"},
		{"interpreter", "#!/opt/absent/python\n", 0o755, `interpreter "/opt/absent/python"`},
		{"bom", "\xef\xbb\xbf#!/bin/sh\n", 0o755, "byte order mark"},
		{"bare", "echo hello\n", 0o755, "#!/bin/sh"},
		{"mode", "#!/bin/sh\n", 0o644, "chmod +x"},
	} {
		if err := os.WriteFile(filepath.Join(dir, c.name), []byte(c.text), c.mode); err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command("./" + c.name)
		cmd.Dir = dir
		cause := cmd.Run()
		err := Explain(cause, "./"+c.name, dir)
		if err == nil || !strings.Contains(err.Error(), c.want) || !errors.Is(err, cause) {
			t.Errorf("%s: got %v, want mention of %q", c.name, err, c.want)
		}
	}
	if err := Explain(exec.Command("absent-program").Run(), "absent-program", dir); !strings.Contains(err.Error(), "PATH") {
		t.Errorf("got %v", err)
	}
}

func TestDiagnoseLooksBehindEnv(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{
		"#!/usr/bin/env sh\n":                 "",
		"#!/usr/bin/env -S A=b absent-tool\n": missingInterpreter("absent-tool"),
		"no script\r\n":                       "",
	} {
		if err := os.WriteFile(filepath.Join(dir, "s"), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
		if got := Diagnose("s", dir); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
