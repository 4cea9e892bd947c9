package results

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/wirepb"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string, account *syscall.Credential) {
	t.Helper()
	command := exec.Command("sh", "-ec", "umask 022; "+script)
	command.Dir, command.SysProcAttr = dir, &syscall.SysProcAttr{Credential: account}
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

// names writes a folder as "path/" and a link as "path>target", in the order of their paths.
func names(files []File) string {
	var all []string
	for _, file := range files {
		all = append(all, file.Path+map[api.ResultFile_Kind]string{api.ResultFile_FOLDER: "/", api.ResultFile_LINK: ">" + file.LinkTarget}[file.Kind])
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func readAll(file File) (string, error) {
	content, err := file.Open()
	if err != nil {
		return "", err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	return string(data), err
}

func TestWhichFilesAreResults(t *testing.T) {
	for name, c := range map[string]struct {
		// shipped fills the task's folder before it starts, and work, if set, is run in its working folder.
		shipped, task, work, patterns, tempDir string
		onlyOutputs                            bool
		outputs, others, skipped, unkept, err  string
	}{
		"nothing":       {task: "true"},
		"new files":     {task: "mkdir -p d/e empty; mkdir -m 700 private; touch a d/e/b private/c", others: "a d/e/b empty/ private/ private/c"},
		"only outputs":  {task: "touch a b", patterns: "a", onlyOutputs: true, outputs: "a"},
		"none at all":   {task: "touch a b", onlyOutputs: true},
		"missing":       {task: "touch a", patterns: "a b *.csv", err: `it exited with status 0, but left no file for its output "b" or "*.csv"`},
		"only an input": {shipped: "touch in.csv", task: "true", patterns: "*.csv", onlyOutputs: true, err: `left no file for its output "*.csv"`},
		"empty folder":  {task: "mkdir -p out/sub", patterns: "out/", err: `left no file for its output "out/"`},
		"a pipe":        {task: "mkfifo out", patterns: "out", err: `left no file for its output "out"`},
		"link nowhere":  {task: "ln -s gone out", patterns: "out", err: `left no file for its output "out"`},
		"link loop":     {task: "ln -s out out", patterns: "out", err: `left no file for its output "out"`},
		"./out/":        {task: "mkdir -p out/d; touch out/d/a b; ln -s d/a out/l", patterns: "./out/", outputs: "out/d/a out/l>d/a", others: "b"},
		"out/**":        {task: "mkdir -p out/d; touch out/d/a b; ln -s d out/l", patterns: "out/**", outputs: "out/d/a out/l>d", others: "b"},
		"**/*.csv":      {task: "mkdir d; touch a.csv d/b.csv d/c; ln -s . loop", patterns: "**/*.csv", outputs: "a.csv d/b.csv", others: "d/c loop>."},
		"literal [1]":   {task: "touch 'a[1]' a2", patterns: "a[1]", outputs: "a[1]", others: "a2"},
		"literal star":  {task: "touch '*.csv' a.csv", patterns: "*.csv", outputs: "*.csv a.csv"},
		"overlapping":   {task: "mkdir -m 700 out; touch out/a out/b", patterns: "out/a out out/*", outputs: "out/ out/a out/b"},
		"folder above":  {task: "mkdir -m 700 out; touch out/a out/b", patterns: "out/a", outputs: "out/ out/a", others: "out/b"},

		"declared link":        {task: "mkdir out; touch a; ln -s ../a out/l; ln -s a m", patterns: "out m", outputs: "m out/l", others: "a"},
		"output through link":  {task: "mkdir real; touch real/a; ln -s real out", patterns: "out/a", outputs: "out/a", others: "real/a"},
		"through a inner link": {task: "mkdir -p out/d; touch out/d/a; ln -s d out/l", patterns: "out out/l/a", outputs: "out/d/a out/l/a"},
		"links":                {task: `mkdir d; touch a; ln -s "$PWD/a" d/abs; ln -s ./a dot; ln -s /etc/passwd far; ln -s ../x up`, others: "a d/abs>../a dot>a", skipped: "far up"},
		"link that cleans ill": {task: "touch x; ln -s . here; ln -s here/../task/x l; mkdir task; touch task/x", others: "here>. task/x x", skipped: "l"},
		"skipped once":         {task: "mkdir out; touch out/a; mkfifo out/p q", patterns: "out", outputs: "out/a", skipped: "out/p q"},
		"not UTF-8":            {task: `touch a "$(printf 'b\377')"`, others: "a", unkept: "b\uFFFD"},
		"output not UTF-8":     {task: `touch "$(printf 'b\377')"`, patterns: "b*", err: "is not UTF-8"},

		"shipped":          {shipped: "mkdir in; touch s in/t; ln -s s l", task: "echo more >>s; touch in/new", others: "in/new"},
		"shipped declared": {shipped: "touch s t", task: "true", patterns: "s", outputs: "s"},
		"TMPDIR":           {task: "touch ../task.tmp/a; ln -s ../task.tmp t", skipped: "t"},
		"TMPDIR inside":    {task: "mkdir tmp; touch tmp/a b", tempDir: "./tmp/", others: "b"},
		"folder swapped":   {task: "cd ..; touch task.tmp/a; rmdir task; ln -s task.tmp task"},
		"working folder":   {work: "touch a private", task: "touch own", patterns: "a", outputs: "a", others: "own"},
		"same path in both": {
			work: "mkdir d; touch a d/b", task: "mkdir a; touch a/x d", patterns: "a d/b", outputs: "a d/b", unkept: "a d",
		},
	} {
		t.Run(name, func(t *testing.T) {
			parent, err := filepath.EvalSymlinks(t.TempDir())
			check(t, err)
			shell(t, parent, "mkdir task task.tmp work", nil)
			dir := filepath.Join(parent, "task")
			command := &api.Command{}
			spec := &api.JobSpec{Kind: &api.JobSpec_Command{Command: command}, Outputs: strings.Fields(c.patterns), OnlyOutputs: c.onlyOutputs, Env: map[string]string{"TMPDIR": c.tempDir}}
			if c.work != "" {
				command.WorkingDir = filepath.Join(parent, "work")
				shell(t, command.WorkingDir, c.work, nil)
			}
			if c.shipped != "" {
				spec.Files = []*api.File{{}}
				shell(t, dir, c.shipped, nil)
			}
			rule := RuleFor(&wirepb.JobInfo{Spec: spec}, nil)
			check(t, rule.NoteShipped(dir))
			shell(t, dir, c.task, nil)

			found, err := rule.Find(dir)
			if c.err != "" {
				if err == nil || !strings.Contains(err.Error(), c.err) {
					t.Fatalf("got %v, want %s", err, c.err)
				}
				return
			}
			check(t, err)
			sorted := func(paths []string) string { return strings.Join(slices.Sorted(slices.Values(paths)), " ") }
			got := []string{names(found.Outputs), names(found.Others), sorted(found.LeftOut.SkippedPaths), sorted(found.LeftOut.UnkeptPaths)}
			if want := []string{c.outputs, c.others, c.skipped, c.unkept}; !slices.Equal(got, want) {
				t.Errorf("outputs, others, skipped and unkept are %q, want %q", got, want)
			}
		})
	}
}

func TestAFileIsReadOnlyAsItWasFound(t *testing.T) {
	for change, want := range map[string]error{
		"true":                      nil,
		"echo more >>a":             errChanged,
		": >a":                      errChanged,
		"touch -t 200001010000 a":   errChanged,
		"echo other >b; mv b a":     errChanged,
		"rm a; mkfifo a":            errChanged,
		"mv a b; ln -s /dev/zero a": syscall.ELOOP,
	} {
		dir := t.TempDir()
		shell(t, dir, "echo first >a; chmod 4750 a", nil)
		found, err := (&Rule{}).Find(dir)
		check(t, err)
		shell(t, dir, change, nil)
		file := found.Others[0]
		text, err := readAll(file)
		if !errors.Is(err, want) {
			t.Errorf("after %q, the error is %v, want %v", change, err, want)
		}
		if want == nil && (text != "first\n" || file.Mode != 0o750 || file.Sha256 != fmt.Sprintf("%x", sha256.Sum256([]byte(text)))) {
			t.Errorf("read %q of %v", text, file.ResultFile)
		}
	}
}

func TestFilesPastTheLimitOnNames(t *testing.T) {
	dir := t.TempDir()
	// Long paths reach the limit with few files.
	deep := strings.Repeat(strings.Repeat("d", 250)+"/", 3)
	check(t, os.MkdirAll(filepath.Join(dir, deep), 0o755))
	const nameBytes, extra = 1000, 7
	for i := range maxNameBytes/nameBytes + extra {
		check(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s%0*d", deep, nameBytes-len(deep), i)), nil, 0o644))
	}
	shell(t, dir, "chmod 755 d* d*/d* d*/d*/d*", nil)
	found, err := (&Rule{}).Find(dir)
	check(t, err)
	if len(found.Others) != maxNameBytes/nameBytes || found.LeftOut.UnkeptFiles != extra || found.LeftOut.UnkeptReason != errTooMany.Error() {
		t.Errorf("kept %d, and left out %v", len(found.Others), found.LeftOut)
	}
	if _, err := (&Rule{Outputs: []string{"."}}).Find(dir); !errors.Is(err, errTooMany) {
		t.Errorf("as outputs, they give %v", err)
	}
}
