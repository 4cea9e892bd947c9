package streaming_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/ulikunitz/xz"

	"example.com/jobtracker/internal/hadoop/streaming/casetest"
	"example.com/jobtracker/internal/storage/codec"
)

func packed(t *testing.T, suffix, text string) string {
	newWriter := func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) }
	if suffix != ".xz" {
		newWriter = codec.ForFile(suffix).NewWriter
	}
	var file bytes.Buffer
	w, err := newWriter(&file)
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return file.String()
}

func numbers(count int) string {
	var text strings.Builder
	for n := range count {
		fmt.Fprintln(&text, n*7919)
	}
	return text.String()
}

// wantPart runs a job of one part in a new folder.
func wantPart(t *testing.T, content files, options, want string) (stderr string) {
	t.Helper()
	dir := folder(t, content)
	status, stderr := run(t.Context(), dir, options)
	if diff := cmp.Diff(files{"part-00000": want}, casetest.Parts(t, filepath.Join(dir, "out"))); status != 0 || diff != "" {
		t.Errorf("%s: exit status %d (-want +got)\n%s\n%s", options, status, diff, stderr)
	}
	return stderr
}

// wantFailure runs a job that must fail, saying all those words, and leave nothing.
func wantFailure(t *testing.T, content files, options string, words ...string) {
	t.Helper()
	dir := folder(t, content)
	status, stderr := run(t.Context(), dir, "-D mapred.map.max.attempts=1 ; -D mapred.reduce.max.attempts=1 ; "+options)
	_, err := os.Stat(filepath.Join(dir, "out"))
	if status == 0 || err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(stderr, word) }) {
		t.Errorf("%.200s: exit status %d, want a failure with %q:\n%s", options, status, words, stderr)
	}
}

func TestPackedInputIsReadWhateverItsName(t *testing.T) {
	for _, suffix := range []string{".xz", ".gz", ".bz2", ".zst", ".deflate", ".snappy", ".lz4"} {
		file := packed(t, suffix, numbers(1000)) + packed(t, suffix, numbers(500))
		for _, name := range []string{"in/a" + suffix, "in/a", "in/a.GZ"} {
			wantPart(t, files{name: file}, "-D mapreduce.job.maps=3 ; -mapper cat ; -reducer wc -l", "1500\t\n")
		}
	}
	wantPart(t, files{"in": packed(t, ".bz2", "a\n") + strings.Repeat("\x00", 512)}, "-mapper cat", "a\t\n")
}

func TestPackedInputThatIsNotReadIsRefusedByName(t *testing.T) {
	var archive strings.Builder
	if err := tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "notes"}); err != nil {
		t.Fatal(err)
	}
	for cause, file := range map[string]string{
		"a zip archive":      "PK\x03\x04\x14\x00\n\n",
		"a Parquet file":     "PAR1\x15\x04\n",
		"a tar archive":      packed(t, ".gz", archive.String()),
		"compressed twice":   packed(t, ".bz2", packed(t, ".gz", "a\n")),
		"UTF-16":             "\xff\xfea\x00\r\x00\n\x00",
		"other data follows": packed(t, ".gz", "a\n") + "a line that was appended\n",
		"cut short":          packed(t, ".xz", numbers(1000))[:300],
	} {
		wantFailure(t, files{"in/good": "a\n", "in/odd": file}, "-mapper cat", "in/odd", cause)
	}
	wantFailure(t, files{"in": packed(t, ".gz", "a\n")}, "-mapper cat ; -inputformat NLineInputFormat", "unpack it first")
}

func TestBzip2RecordsDoNotDependOnSplitsWhenTheDelimiterOverlapsItself(t *testing.T) {
	// Each member is a block, and the second begins in the middle of a delimiter.
	file := packed(t, ".bz2", "a;") + packed(t, ".bz2", ";;b;;") + packed(t, ".bz2", "c")
	wantPart(t, files{"in": file}, "-D mapreduce.job.maps=20 ; -D textinputformat.record.delimiter=;; ; -mapper cat", ";b\t\na\t\nc\t\n")
}

func TestInputThatChangesAfterPlanningFailsByName(t *testing.T) {
	for name, change := range map[string]string{
		"cut":      "head -c 20 $F >$F.new; cat $F.new >$F",
		"emptied":  ": >$F",
		"replaced": "tr 1 2 <$F >$F.new; touch -t 200001010000 $F.new; mv $F.new $F",
		"grown":    "cp $F $F.new; cat $F.new >>$F",
		"removed":  "rm $F",
	} {
		for _, kind := range []struct{ file, text, format string }{
			{"b", numbers(40), "TextInputFormat"},
			{"b", numbers(40), "KeyValueTextInputFormat"},
			{"b", numbers(40), "NLineInputFormat"},
			{"b.gz", packed(t, ".gz", numbers(40)), "TextInputFormat"},
			{"b.bz2", packed(t, ".bz2", numbers(40)), "TextInputFormat"},
		} {
			t.Run(name+"/"+kind.file+"/"+kind.format, func(t *testing.T) {
				// One task runs at a time, and the larger file's is the first.
				script := "cat; case $map_input_file in */a) F=$(dirname ${map_input_file#file:})/" + kind.file + "; " + change + ";; esac"
				wantFailure(t, files{"in/a": numbers(900), "in/" + kind.file: kind.text, "m": script},
					"-D mapreduce.map.cpu.vcores=60000 ; -D mapred.line.input.format.linespermap=900 ; -files m ; -mapper sh m ; -inputformat "+kind.format,
					"in/"+kind.file, "changed")
			})
		}
	}
}

func TestInputThatIsCutUnderItsReaderFails(t *testing.T) {
	wantFailure(t, files{"in": strings.Repeat("a line\n", 1<<20)}, `-mapper sh -c ': >${map_input_file#file:}; wc -l'`, "/in", "changed")
}

func TestAFailureThatIsToleratedIsNotBlamedForTheJobs(t *testing.T) {
	wantFailure(t, files{"in/a": "good\n", "in/b": "bad\n"}, "-D mapreduce.map.failures.maxpercent=50 ; -mapper grep good ; -reducer false", "_r_000000 failed (attempt 1 of 1): the reducer")
}

func TestCountersPastALimitFailAndNameIt(t *testing.T) {
	three := files{"in/a": "", "in/b": "", "in/c": ""}
	wantFailure(t, three, `-mapper sh -c "seq -f reporter:counter:$mapred_task_partition,%g,1 400 >&2"`, "more than 1000 counters")
	wantFailure(t, three, `-mapper sh -c "printf 'reporter:counter:g,%0257d,1\n' 1 >&2"`, "limit of 256 bytes")
	wantFailure(t, three, `-mapper sh -c "printf 'reporter:counter:%0300000d,n,1\n' 1 >&2"`, "limit of 256 bytes")
	wantFailure(t, three, `-mapper sh -c "yes reporter:counter:g,n,9000000000000000000 | head -2 >&2"`, "64-bit")
	wantFailure(t, three, `-mapper sh -c "echo reporter:counter:g,n,9000000000000000000 >&2"`, "64-bit")
}

func TestCountersArriveWholeOrAreOwnedUpTo(t *testing.T) {
	long := strings.Repeat("n", 255)
	script := `printf 'reporter:counter:%s\n' g,` + long + `1,1 g,` + long + "2,2 g,\xe8,3 g,\xe9,4 'g,a,b,5' >&2; (sleep 1.5; echo reporter:counter:g,late,6 >&2) >/dev/null &"
	stderr := wantPart(t, files{"in": "", "m": script}, `-files m ; -mapper sh m ; -reducer sh -c "echo reporter:counter:g,idle,1 >&2"`, "")
	for _, want := range []string{long + "1=1", long + "2=2", `\xe8=3`, `\xe9=4`, "late=6", "Malformed counter lines: 1", "reducers with no input: 1"} {
		if !strings.Contains(stderr, want) {
			t.Errorf("no %q in:\n%s", want, stderr)
		}
	}
}

func TestACombinerNeedNotKeepItsKeysInOrder(t *testing.T) {
	wantPart(t, files{"in/1": "a\nb\nc\n", "in/2": "a\nb\nc\n"}, "-mapper cat ; -combiner sort -r ; -reducer uniq", "a\t\nb\t\nc\t\n")
	wantPart(t, files{"in": ""}, "-D io.sort.mb=1 ; -cmdenv LC_ALL=C ; -mapper seq 150000 ; -combiner sort -r ; -reducer sh -c 'sort -c -u && echo sorted'", "sorted\t\n")
}

func TestSettingsAreApplied(t *testing.T) {
	empty, tmp := files{"in": "", "a": "one\n", "b": "two\n"}, t.TempDir()
	wantPart(t, empty, "-files a ; -files b ; -mapper cat a b", "one\t\ntwo\t\n")
	wantPart(t, empty, "-cmdenv TMPDIR="+tmp+" ; -mapper printenv TMPDIR", tmp+"\t\n")
	wantPart(t, empty, "-D stream.addenvironment=A=1 B=2 ; -cmdenv B=3 ; -mapper printenv A B", "1\t\n3\t\n")
	wantPart(t, empty, "-D mapreduce.admin.user.env=A=1,B=2 ; -D mapred.child.env=B=3 ; -mapper printenv A B", "1\t\n3\t\n")
	wantPart(t, empty, "-D mapreduce.map.env=A=1,B=pa$5w$$-{{A}} ; -mapper printenv B", "pa$5w$$-1\t\n")
	wantPart(t, files{"in": "a\nb\nc\n"}, "-D mapred.max.split.size=2 ; -mapper printenv map_input_start", "0\t\n2\t\n4\t\n")
	if stderr := wantPart(t, files{"in": "a\n"}, "-input in ; -mapper cat", "a\t\na\t\n"); !strings.Contains(stderr, "Input files read again: 1") {
		t.Errorf("no word of the repeat in:\n%s", stderr)
	}
}

func TestSettingsThatCannotBeAppliedAreRefused(t *testing.T) {
	for options, cause := range map[string]string{
		"-tokenCacheFile a": "-tokenCacheFile",
		"-jt master:8032":   "--servers",
		"-D flag":           "NAME=VALUE",
		"-cmdenv FLAG":      "NAME=VALUE",
		"-mapper tac":       "more than once",

		"-D mapreduce.map.env=FLAG":                         "NAME=VALUE",
		"-D mapred.input.format.class=NLineInputFormat":     "use -inputformat",
		"-D mapred.text.key.comparator.options=-n":          "KeyFieldBasedComparator",
		"-D mapreduce.job.acl-view-job=analyst":             "roles",
		"-D mapreduce.job.encrypted-intermediate-data=TRUE": "unencrypted",
		"-D mapreduce.job.running.map.limit=2":              "running.map.limit",
		"-D mapreduce.job.node-label-expression=gpu":        "node-label-expression",
		"-D mapreduce.map.resource.yarn.io/gpu=1":           "yarn.io/gpu",
		"-D fs.permissions.umask-mode=private":              "octal",
		"-D table=" + strings.Repeat("x", 128<<10):          "limit of 127 KiB",
	} {
		wantFailure(t, files{"in": "a\n"}, "-mapper cat ; "+options, cause)
	}
	for _, options := range []string{
		"-D mapred.text.key.partitioner.options=-k1,1 ; -D stream.num.map.output.key.fields=2",
		"-D num.key.fields.for.partition=1 ; -D map.output.key.field.separator=.",
	} {
		wantFailure(t, files{"in": "a\n"}, "-mapper cat ; -numReduceTasks 2 ; "+options, "KeyFieldBasedPartitioner")
	}
}

func TestOptionsThatCannotChangeTheOutputAreNotRefused(t *testing.T) {
	dir := folder(t, files{"words.txt": ""})
	for options, warning := range map[string]string{
		"-mapdebug a ; -reducedebug b":    "run nothing",
		"-D mapreduce.job.acl-view-job=*": "opens the job to nobody",
		"-archives words.txt#words":       "shipped as it is",

		"-D num.key.fields.for.partition=1 ; -D mapred.text.key.comparator.options=-k1,1":      "",
		"-D stream.num.map.output.key.fields=2 ; -D mapred.text.key.partitioner.options=-k1,2": "",
	} {
		command := parse(t, dir, "-mapper cat ; -numReduceTasks 2 ; "+options)
		if got := strings.Join(command.Warnings, "\n"); !strings.Contains(got, warning) || warning == "" && got != "" {
			t.Errorf("%s warns %q, want %q", options, got, warning)
		}
	}
	wantPart(t, files{"in": "", "a": "one\n"}, "-archives a#b ; -mapper cat b", "one\t\n")
}

func TestHadoop3sNamesForMemoryAndCores(t *testing.T) {
	config := parse(t, t.TempDir(), "-mapper cat ; -D mapreduce.map.resource.memory-mb=512 ; -D mapreduce.reduce.resource.vcores=3").Config
	if config.Map.MemoryBytes != 512<<20 || config.Reduce.CPUs != 3 {
		t.Errorf("got %+v", config)
	}
}
