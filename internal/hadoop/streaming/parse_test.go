package streaming_test

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/storage"
)

func parse(t *testing.T, dir, options string) *streaming.Command {
	t.Helper()
	command, err := streaming.Parse(words("-input in ; -output out ; "+options), dir)
	if err != nil {
		t.Fatalf("%s: %v", options, err)
	}
	return command
}

func TestWhichSourceOfASettingWins(t *testing.T) {
	property := func(value, more string) string {
		return "<configuration><property><name>mapred.reduce.tasks</name><value>" + value + "</value>" + more + "</property></configuration>"
	}
	dir := folder(t, files{"a.xml": property("5", ""), "b.xml": property("6", ""), "final.xml": property("7", "<final>true</final>")})
	for options, want := range map[string]int{
		"-conf a.xml ; -conf b.xml":                                              6,
		"-conf final.xml ; -conf b.xml":                                          7,
		"-Dmapreduce.job.reduces=2 ; -conf final.xml":                            2,
		"-D mapreduce.job.reduces=2 ; -D mapred.reduce.tasks=3":                  3,
		"-conf a.xml ; -D mapreduce.job.reduces=":                                1,
		"-jobconf mapred.reduce.tasks=4 ; -D mapred.reduce.tasks=3":              4,
		"-numReduceTasks 8 ; -numReduceTasks 8 ; -jobconf mapred.reduce.tasks=4": 8,
		"-numReduceTasks 8 ; -reducer NONE":                                      0,
		`-D "mapred.reduce.tasks=${n}" ; -D n= 0x10 `:                            16,
	} {
		if got := parse(t, dir, options).Config.Reducers; got != want {
			t.Errorf("%s: %d reducers, want %d", options, got, want)
		}
	}
}

func TestSettingsMapToTheJob(t *testing.T) {
	dir := folder(t, files{"a b.py": "", "kit.tgz": ""})
	command := parse(t, dir, "-D mapred.job.name=nightly ; -D mapred.job.queue.name=etl ; -D mapred.job.priority=very_high ; "+
		"-D mapreduce.map.memory.mb=512 ; -D mapreduce.reduce.cpu.vcores=2 ; -D mapred.reduce.max.attempts=9 ; -D mapred.task.timeout=1500 ; "+
		"-D mapreduce.map.speculative=false ; -D mapred.reduce.slowstart.completed.maps=0.8f ; -background ; -jt local ; -cmdenv A=b=c d ; "+
		"-files a%20b.py#m,s3://bucket/x%2Cy#d ; -archives file:"+dir+"/kit.tgz")
	if got := command.Job.Settings["mapreduce.job.cache.files"]; got != "s3://bucket/x%2Cy#d" {
		t.Errorf("fetched files: %s", got)
	}
	c := command.Config
	if diff := cmp.Diff([]any{
		1, 1500 * time.Millisecond, 0.8, "file:" + dir + "/out", []string(nil),
		conf.Stage{MemoryBytes: 512 << 20, MaxAttempts: 4, SortBytes: 100 << 20},
		conf.Stage{CPUs: 2, MaxAttempts: 9, Speculative: true, SortBytes: 100 << 20},
	}, []any{c.Reducers, c.Timeout, c.SlowStart, c.Output.Dir.String(), c.Warnings, c.Map, c.Reduce}); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
	command.Config = nil
	// These depend on this process's environment.
	command.Job.Settings, command.Job.Umask, command.Job.Storage = nil, 0, storage.JobSettings{}
	want := &streaming.Command{
		Job: mapreduce.Job{Name: "nightly", Env: files{"A": "b=c d"}, Files: []mapreduce.File{
			{Path: dir + "/a b.py", Alias: "m"}, {Path: dir + "/kit.tgz", Alias: "kit.tgz", Archive: true},
		}},
		Queue: "etl", Priority: "VERY_HIGH", Background: true, Local: true,
	}
	if diff := cmp.Diff(want, command, cmpopts.IgnoreUnexported(*want)); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestTheWorkingFolderIsNoPattern(t *testing.T) {
	dir := filepath.Join(folder(t, files{"a,[b]{c/in": "1\n", "a,[b]{c/more": "2\n"}), "a,[b]{c")
	if status, stderr := runLocally(t.Context(), dir, []string{"-input", "in", "m*", "-output", "out"}); status != 0 || !strings.Contains(stderr, "Map input records=2") {
		t.Errorf("exit status %d\n%s", status, stderr)
	}
}

func TestRefusals(t *testing.T) {
	dir := folder(t, files{"in": "", "_hidden": "", "a/m": "", "b/m": "", "bad.xml": "<configuration>"})
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		options string
		status  int
		message string
	}{
		{"-maper cat", 1, "did you mean -mapper?"},
		{"-mapper cat ; stray", 1, "needs quotes"},
		{"-mapper", 1, "needs a value"},
		{"-mapper -reducer", 1, "needs a value"},
		{"-numReduceTasks many", 1, "whole number"},
		{"-files a/m,b/m", 1, "both be named m"},
		{"-files a/m#../m", 1, "plain file name"},
		{"-files pipe", 1, "regular file"},
		{"-input ftp://host/a", 1, "not supported"},
		{"-files absent", 2, "absent"},
		{"-conf absent.xml", 2, "absent.xml"},
		{"-conf bad.xml", 3, "bad.xml"},
		{"-mapper com.example.Mapper", 3, "com.example.Mapper"},
		{"-mapper cat ; -reducer org.apache.hadoop.mapred.lib.LongSumReducer", 3, "LongSumReducer"},
		{"-partitioner com.example.HashPartitioner", 3, "com.example.HashPartitioner"},
		{"-inputformat SequenceFileInputFormat", 3, "SequenceFileInputFormat"},
		{"-inputreader StreamXmlRecordReader,begin=a", 3, "StreamXmlRecordReader"},
		{"-D mapred.output.compress=true ; -D mapred.output.compression.codec=com.hadoop.compression.lzo.LzopCodec", 3, "LzopCodec"},
		{"-D io.compression.codecs=org.apache.hadoop.io.compress.GzipCodec, com.example.LzoCodec", 3, "com.example.LzoCodec"},
		{"-libjars a.jar", 3, "-libjars"},
		{"-D mapred.skip.map.max.skip.records=1", 3, "mapreduce.map.skip.maxrecords"},
		{"-D fs.s3a.secret.key=do-not-repeat", 3, "fs.s3a.secret.key"},
		{"-D mapred.job.priority=urgent", 3, "VERY_HIGH"},
		{"-D io.sort.mb=0", 3, "from 1 to 2047"},
		{"-numReduceTasks 100001", 3, "to 100000"},
		{"-mapper ''", 3, "empty command"},
		{"-reducer cat", 3, "add -mapper cat"},
		{"-input absent", 5, "Input path does not exist"},
		{"-input x*", 5, "matches 0 files"},
		{"-input _hidden", 5, "skipped"},
		{"-input pipe", 5, "pipe or a device"},
		{"-input .", 5, "input.dir.recursive"},
	} {
		status, stderr := run(t.Context(), dir, c.options)
		if status != c.status || !strings.Contains(stderr, c.message) || strings.Contains(stderr, "do-not-repeat") {
			t.Errorf("%s: got %d, %s; want %d, %q", c.options, status, stderr, c.status, c.message)
		}
	}
}

func TestWarnings(t *testing.T) {
	dir := folder(t, files{"m.py": "", "model.Rscript": ""})
	for options, want := range map[string]string{
		"-mapper python3 m.py":                           "ship it with -files",
		"-mapper cut -f1 | uniq":                         "no shell",
		`-D stream.map.output.field.separator=\t`:        "backslash",
		"-D mapreduce.job.reduce=2":                      "did you mean mapreduce.job.reduces?",
		"-files m.py ; -mapper python3 ./m.py":           "",
		"-files model.Rscript ; -mapper model.Rscript":   "",
		`-mapper sh -c "cut -f1 | uniq" ; -D my.own=yes`: "",
	} {
		if got := strings.Join(parse(t, dir, options).Warnings, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", options, got, want)
		}
	}
}
