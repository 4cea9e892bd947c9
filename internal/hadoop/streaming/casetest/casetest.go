// Package casetest runs the conformance cases in testdata/streaming-cases and testdata/streaming-corners
// through any way of running a job.
package casetest

import (
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"example.com/jobtracker/internal/storage/codec"
)

// Runner runs `jobtracker streaming` with args in dir, and returns its exit status and its stderr.
type Runner func(ctx context.Context, dir string, args []string) (status int, stderr string)

// Binary returns a Runner that starts the jobtracker program at path, with env added to its environment.
func Binary(path string, env ...string) Runner {
	return func(ctx context.Context, dir string, args []string) (int, string) {
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, path, append([]string{"streaming"}, args...)...)
		cmd.Dir, cmd.Stderr = dir, &stderr
		cmd.Env = append(cmd.Environ(), env...)
		if err := cmd.Run(); cmd.ProcessState == nil {
			return -1, err.Error()
		}
		return cmd.ProcessState.ExitCode(), stderr.String()
	}
}

// Run runs each case as a parallel subtest, in a folder of its own.
func Run(t *testing.T, run Runner) {
	_, source, _, _ := runtime.Caller(0)
	var argFiles []string
	for _, set := range []string{"streaming-cases", "streaming-corners"} {
		found, err := filepath.Glob(filepath.Join(filepath.Dir(source), "../../../../testdata", set, "*/args"))
		if err != nil || len(found) == 0 {
			t.Fatalf("no cases found in %s (%v)", set, err)
		}
		argFiles = append(argFiles, found...)
	}
	for _, argFile := range argFiles {
		dir := filepath.Dir(argFile)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			runCase(t, dir, run)
		})
	}
}

func runCase(t *testing.T, source string, run Runner) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(source)))
	for _, name := range []string{"about", "args", "expected", "fails", "status", "counters", "refused", "corrected"} {
		check(t, os.RemoveAll(filepath.Join(dir, name)))
	}
	args, err := os.ReadFile(filepath.Join(source, "args"))
	check(t, err)
	if _, err := exec.LookPath("python3"); err != nil && strings.Contains(string(args), "python3") {
		t.Skip("this case needs python3")
	}
	out := filepath.Join(dir, "out")
	before := Parts(t, out)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	status, stderr := run(ctx, dir, strings.Split(strings.TrimSuffix(string(args), "\n"), "\n"))
	check(t, ctx.Err())

	_, markErr := os.Stat(filepath.Join(out, "_SUCCESS"))
	want := Parts(t, filepath.Join(source, "expected"))
	corrected := Parts(t, filepath.Join(source, "corrected"))
	if len(corrected) > 0 {
		want = corrected
	}
	if cause, err := os.ReadFile(filepath.Join(source, "refused")); err == nil {
		want = before
		if status <= 0 || markErr == nil || !strings.Contains(stderr, strings.TrimSpace(string(cause))) {
			t.Errorf("exit status %d, _SUCCESS: %v; the job must fail and say: %s%s", status, markErr, cause, stderr)
		}
	} else if why, err := os.ReadFile(filepath.Join(source, "fails")); err == nil && len(corrected) == 0 {
		want = before
		if status <= 0 || stderr == "" || markErr == nil {
			t.Errorf("exit status %d, _SUCCESS: %v; the job must fail and say so, because: %s\n%s", status, markErr, why, stderr)
		}
	} else if status != 0 || markErr != nil {
		t.Fatalf("exit status %d, _SUCCESS: %v\n%s", status, markErr, stderr)
	}
	if text, err := os.ReadFile(filepath.Join(source, "status")); err == nil && len(corrected) == 0 && string(text) != fmt.Sprintln(status) {
		t.Errorf("exit status %d, want %s%s", status, text, stderr)
	}
	if diff := cmp.Diff(want, Parts(t, out)); diff != "" {
		t.Errorf("part files (-want +got):\n%s", diff)
	}
	checkCounters(t, source, stderr)
}

// checkCounters compares the groups that the case names with those that the job printed.
func checkCounters(t *testing.T, source, stderr string) {
	text, err := os.ReadFile(filepath.Join(source, "counters"))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	check(t, err)
	want, got := map[string]string{}, map[string]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(line, "\t")
		want[fields[0]] += fmt.Sprintf("%s=%s", fields[1], fields[2])
	}
	group := ""
	for line := range strings.Lines(stderr) {
		if counter, ok := strings.CutPrefix(line, "\t\t"); !ok {
			group = strings.TrimSpace(line)
		} else if want[group] != "" {
			got[group] += counter
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("counters (-want +got):\n%s", diff)
	}
}

// Parts returns the content of dir's part files by name, unpacked. The standard library reads the
// formats that it knows, so that our writers are not checked by our own readers.
func Parts(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	parts := map[string]string{}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "part-") {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		check(t, err)
		var reader io.Reader = bytes.NewReader(data)
		switch filepath.Ext(entry.Name()) {
		case ".gz":
			reader, err = gzip.NewReader(reader)
			check(t, err)
		case ".bz2":
			reader = bzip2.NewReader(reader)
		case ".deflate":
			reader, err = zlib.NewReader(reader)
			check(t, err)
		case ".snappy", ".lz4":
			reader, err = codec.ForFile(entry.Name()).NewReader(reader)
			check(t, err)
		}
		data, err = io.ReadAll(reader)
		check(t, err)
		parts[entry.Name()] = string(data)
	}
	return parts
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
