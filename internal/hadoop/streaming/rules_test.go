package streaming_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/hadoop/streaming/casetest"
	"example.com/jobtracker/internal/storage/codec"
)

type files = map[string]string

func folder(t *testing.T, content files) string {
	dir := t.TempDir()
	for name, text := range content {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// words cuts a command line at each " ; ", and each option from its value at the first space.
func words(line string) (args []string) {
	for option := range strings.SplitSeq(line, " ; ") {
		args = append(args, strings.SplitN(option, " ", 2)...)
	}
	return args
}

func run(ctx context.Context, dir, options string) (status int, stderr string) {
	return runLocally(ctx, dir, words("-input in ; -output out ; -D mapreduce.job.maps=1 ; "+options))
}

const (
	fieldPartitioner = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
	fieldComparator  = "-D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
)

func TestJobsThatSucceed(t *testing.T) {
	for name, c := range map[string]struct {
		files   files
		options string
		parts   []string
		stderr  string
	}{
		"no files":           {files{"in/_x": ""}, "-mapper cat ; -reducer wc -l ; -numReduceTasks 2", []string{"", ""}, "output was dropped: 2"},
		"empty map prints":   {files{"in": ""}, "-mapper wc -l ; -reducer NONE", []string{"0\t\n"}, ""},
		"values keep order":  {files{"in": "k\t1\nk\t2\nk\t1\nk\t1\n"}, "-mapper cat", []string{"k\t1\nk\t2\nk\t1\nk\t1\n"}, "Reduce input groups=1"},
		"lone CR":            {files{"in": "a-b\n"}, `-mapper tr - \r`, []string{"a\t\nb\t\n"}, "cut at a CR: 1"},
		"input separators":   {files{"in": "a\tb\n"}, "-inputformat KeyValueTextInputFormat ; -mapper cat ; -reducer cat ; -D stream.map.input.field.separator=+ ; -D stream.reduce.input.field.separator=<>", []string{"a+b<>\t\n"}, ""},
		"offsets as keys":    {files{"in": "a\nb\n"}, "-mapper cat ; -D stream.map.input.ignoreKey=false", []string{"0\ta\n2\tb\n"}, ""},
		"keys ignored":       {files{"in": "a\tb\n"}, "-inputformat KeyValueTextInputFormat ; -mapper cat ; -D stream.map.input.ignoreKey=true", []string{"b\t\n"}, ""},
		"pairs, no mapper":   {files{"in": "b\t1\na\t2\n"}, "-inputformat KeyValueTextInputFormat ; -reducer cat", []string{"a\t2\nb\t1\n"}, ""},
		"key only":           {files{"in": "b\t1\na\n"}, "-mapper cat ; -reducer cat ; -D stream.map.output=keyonlytext ; -D stream.reduce.input=keyonlytext ; -D stream.reduce.output=keyonlytext", []string{"a\nb\t1\n"}, ""},
		"raw bytes":          {files{"in": "hi\n"}, "-io rawbytes ; -mapper cat ; -reducer cat", []string{"00 00 00 00 00 00 00 00\t02 68 69\n"}, ""},
		"typed bytes":        {files{"in": "hi\nho\n"}, "-io typedbytes ; -mapper cat ; -combiner cat ; -reducer cat", []string{"0\thi\n3\tho\n"}, ""},
		"partition fields":   {files{"in": "a.1\nb.1\na.2\n"}, "-mapper cat ; -numReduceTasks 2 ; -D map.output.key.field.separator=. ; -D num.key.fields.for.partition=1 ; -D mapred.text.key.partitioner.options=-k2 ; " + fieldPartitioner, []string{"b.1\t\n", "a.1\t\na.2\t\n"}, ""},
		"ordered combiner":   {files{"in": "9\n10\n9\n"}, "-mapper cat ; -combiner uniq ; -D mapred.text.key.comparator.options=-nr ; " + fieldComparator, []string{"10\t\n9\t\n"}, "Combine output records=2"},
		"histogram":          {files{"in/a": "valuehistogram:h\tx\t3\nvaluehistogram:h\ty\nUniqValueCount:u\tp\nUniqValueCount:u\tq\n", "in/b": "valuehistogram:h\tx\nvaluehistogram:h\tz\t1\nUniqValueCount:u\tp\n"}, "-mapper cat ; -reducer AGGREGATE ; -combiner false", []string{"u\t2\nh\t3\t1\t1\t4\t2.0\t1.4142135623730951\n"}, ""},
		"spaces in cmdenv":   {files{"in": ""}, "-cmdenv A=one two ; -mapper printenv A", []string{"one two\t\n"}, ""},
		"expansion":          {files{"in": ""}, "-D a=${b}/${mapred.task.partition} ; -D b=x ; -mapper printenv a", []string{"x/0\t\n"}, ""},
		"stage environment":  {files{"in": ""}, "-D mapreduce.map.env=A=1,B=$A:2 ; -mapper printenv B", []string{"1:2\t\n"}, ""},
		"split in env":       {files{"in": "abc\n"}, "-mapper printenv map_input_start map_input_length mapred_task_is_map ; -reducer NONE", []string{"0\t\n4\t\ntrue\t\n"}, "left input unread: 1"},
		"script with no #!":  {files{"in": "", "m": "echo ran\n"}, "-files m ; -mapper ./m", []string{"ran\t\n"}, ""},
		"shipped folder":     {files{"in": "", "lib/sub/a": "deep\n"}, "-files lib#l ; -mapper cat l/sub/a", []string{"deep\t\n"}, ""},
		"reporter prefix":    {files{"in": ""}, `-D stream.stderr.reporter.prefix=@ ; -mapper sh -c "echo @counter:g,n,+5 >&2"`, []string{""}, "\tg\n\t\tn=5"},
		"retry":              {files{"in": "a\n"}, `-mapper sh -c "cat; echo reporter:counter:g,n,1 >&2; [ ${mapred_task_id##*_} = 2 ]"`, []string{"a\t\n"}, "\t\tn=1"},
		"tolerated failure":  {files{"in/a": "good\n", "in/b": "bad\n"}, "-mapper grep good ; -D mapred.max.map.failures.percent=50", []string{"good\t\n"}, "Status : FAILED"},
		"null output":        {files{"in": "a\n"}, "-mapper cat ; -outputformat org.apache.hadoop.mapred.lib.NullOutputFormat", nil, ""},
		"daemon left behind": {files{"in": "a\n"}, `-D mapred.task.timeout=6000 ; -mapper sh -c "sleep 600 >/dev/null & cat"`, []string{"a\t\n"}, "left a process running: 1"},
		"unread 128 KiB":     {files{"in": strings.Repeat("a\n", 64<<10)}, "-mapper true", []string{""}, "left input unread"},
		"spills":             {files{"in": ""}, "-D io.sort.mb=1 ; -mapper seq 150000 ; -combiner cat ; -reducer sh -c 'sort -c && echo sorted' ; -cmdenv LC_ALL=C", []string{"sorted\t\n"}, "Reduce input records=150000"},
		"line past buffer":   {files{"in": "b\n" + strings.Repeat("x", 3<<20) + "\na\n"}, "-D io.sort.mb=1 ; -mapper cat ; -reducer cut -c1-2", []string{"a\t\nb\t\nxx\t\n"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := folder(t, c.files)
			status, stderr := run(t.Context(), dir, c.options)
			if status != 0 || !strings.Contains(stderr, c.stderr) {
				t.Fatalf("exit status %d, want 0 and %q in:\n%s", status, c.stderr, stderr)
			}
			want := files{}
			for i, part := range c.parts {
				want[fmt.Sprintf("part-%05d", i)] = part
			}
			if diff := cmp.Diff(want, casetest.Parts(t, filepath.Join(dir, "out"))); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func TestJobsThatFail(t *testing.T) {
	for name, c := range map[string]struct {
		files            files
		options, message string
	}{
		"exit status":     {nil, `-mapper cat ; -reducer sh -c "echo oh no >&2; exit 3"`, "_r_000000 failed (attempt 2 of 2): the reducer \"sh -c \\\"echo oh no >&2; exit 3\\\"\" failed with exit status 3\nThe end of its stderr:\n  oh no"},
		"signal":          {nil, `-mapper sh -c "kill -9 $$"`, "exit status 137 (signal: killed)"},
		"combiner":        {nil, "-mapper cat ; -combiner false", `the combiner "false" failed`},
		"idle reducer":    {files{"in": ""}, "-mapper cat ; -reducer false", "exit status 1"},
		"no such program": {nil, "-mapper absent-program", "ship it with the job"},
		"CR LF":           {files{"m": "#!/bin/sh\r\ncat\r\n"}, "-files m ; -mapper m", "CR LF"},
		"CR LF and env":   {files{"m": "#!/usr/bin/env sh\r\ncat\r\n"}, "-files m ; -mapper m", "CR LF"},
		"CR LF and sh":    {files{"m": "cat\r\n"}, "-files m ; -mapper sh m", "CR LF"},
		"no interpreter":  {files{"m": "#!/usr/bin/env absent-python\n"}, "-files m ; -mapper m", `interpreter "absent-python"`},
		"unread input":    {files{"in": strings.Repeat("a\n", 100<<10)}, "-mapper true", "broken pipe"},
		"silence":         {nil, `-D mapred.task.timeout=100 ; -mapper sh -c "sleep 600 & sleep 600"`, "failed to report status for 0.1 seconds"},
		"many counters":   {nil, `-mapper sh -c "seq -f reporter:counter:g,%g,1 1000 >&2; sleep 600"`, "limit of 450 counters"},
		"bad function":    {nil, "-mapper cat ; -reducer aggregate", "is not Function:name"},
		"bad number":      {files{"in": "LongValueSum:a\t1.5\n"}, "-mapper cat ; -reducer aggregate", `"1.5" is not a whole number`},
		"damaged input":   {files{"in/a.gz": "this is not gzip at all"}, "-mapper cat", "in/a.gz"},
		"failed commit":   {nil, `-mapper sh -c "cat; cd ${mapred_work_output_dir#file:}; touch a" ; -reducer sh -c "cat; cd ${mapred_work_output_dir#file:}; mkdir a; touch a/b"`, "as a file and another as a folder"},
		"damaged archive": {files{"a.zip": "junk"}, "-archives a.zip ; -mapper cat", "a.zip"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			content := files{"in": "a\n"}
			if _, isFolder := c.files["in/a.gz"]; isFolder {
				clear(content)
			}
			maps.Copy(content, c.files)
			dir := folder(t, content)
			status, stderr := run(t.Context(), dir, "-D mapred.map.max.attempts=1 ; -D mapred.reduce.max.attempts=2 ; "+c.options)
			if status != streaming.ExitFailed || !strings.Contains(stderr, c.message) {
				t.Errorf("exit status %d, want 1 and %q in:\n%s", status, c.message, stderr)
			}
			if _, err := os.Stat(filepath.Join(dir, "out")); err == nil {
				t.Error("the output folder is left")
			}
		})
	}
}

func TestEachCodecsOutputIsTheNextJobsInput(t *testing.T) {
	for _, packing := range codec.All {
		dir := folder(t, files{"in": "b\t2\na\t1\n"})
		status, stderr := run(t.Context(), dir, "-mapper cat ; -numReduceTasks 3 ; -D mapred.output.compress=TRUE ; -D mapred.output.compression.codec=org.apache.hadoop.io.compress."+packing.Class)
		if _, err := os.Stat(filepath.Join(dir, "out/part-00002"+packing.Suffix)); status != 0 || err != nil {
			t.Fatalf("%s: %v\n%s", packing.Class, err, stderr)
		}
		_, stderr = runLocally(t.Context(), dir, words("-input out ; -output again ; -mapper cat"))
		if got := casetest.Parts(t, filepath.Join(dir, "again"))["part-00000"]; got != "a\t1\nb\t2\n" {
			t.Errorf("%s: got %q\n%s", packing.Class, got, stderr)
		}
	}
}

func TestCancellingLeavesNothing(t *testing.T) {
	dir, tmp := folder(t, files{"in": "a\n"}), t.TempDir()
	t.Setenv("TMPDIR", tmp)
	command, err := streaming.Parse(words(`-input in ; -output out ; -D mapred.map.tasks=1 ; -mapper sh -c "trap '' TERM; mkdir -p a/b; chmod 0 a; sleep 600 & echo $! >&2; wait"`), dir)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var descendant int
	_, err = localrun.Streaming(ctx, command.Job, func(event mapreduce.Event) {
		if event.Stderr != nil {
			descendant, _ = strconv.Atoi(strings.TrimSpace(string(event.Stderr)))
			cancel()
		}
	})
	if streaming.ExitStatus(err) != streaming.ExitInterrupted || descendant == 0 {
		t.Fatalf("got %v, and the process ID %d", err, descendant)
	}
	for deadline := time.Now().Add(time.Minute); running(descendant); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the mapper's child lives on")
		}
	}
	inTmp, _ := os.ReadDir(tmp)
	inDir, _ := os.ReadDir(dir)
	if len(inTmp) != 0 || len(inDir) != 1 {
		t.Errorf("left: %v", slices.Concat(inTmp, inDir))
	}
}

// running counts a zombie, which a container's first process may never reap, as ended.
func running(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ")
}
