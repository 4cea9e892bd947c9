//go:build interop

package interop

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/jobtracker/api"
)

// texts has a map each. MapReduce starts the largest first, so one map has stored its output when the others stop at "gate".
var texts = []string{strings.Repeat("to be or not to be\n", 500), "the gate is shut\n", "to the gate\n"}

// count is one run of a word count.
type count struct {
	input, output string
	gate          gate
	// staging is where the client leaves files for the nodes to fetch.
	staging string
	// extra are the workload's own options.
	extra []string
}

type workload struct {
	name, applicationType string
	command               func(*yarnCluster, count) []string
}

var (
	mapReduce    = workload{"MapReduce", "MAPREDUCE", (*yarnCluster).mapReduce}
	sparkClient  = workload{"SparkClient", "SPARK", func(c *yarnCluster, run count) []string { return c.spark("client", run) }}
	sparkCluster = workload{"SparkCluster", "SPARK", func(c *yarnCluster, run count) []string { return c.spark("cluster", run) }}
	workloads    = []workload{mapReduce, sparkClient, sparkCluster}
)

func (c *yarnCluster) newCount() count {
	dir := c.t.TempDir()
	run := count{input: filepath.Join(dir, "in"), output: filepath.Join(dir, "out"), staging: filepath.Join(dir, "staging")}
	check(c.t, os.Mkdir(run.input, 0o777))
	for i, text := range texts {
		check(c.t, os.WriteFile(filepath.Join(run.input, strconv.Itoa(i)), []byte(text), 0o666))
	}
	return run
}

func (c *yarnCluster) mapReduce(run count) []string {
	args := []string{"-conf", fixture("small-jvms.xml"), "-D", "yarn.app.mapreduce.am.staging-dir=" + run.staging}
	if run.gate != "" {
		args = append(args, "-D", "gate="+string(run.gate))
	}
	return c.java("WordCount", slices.Concat(args, run.extra, []string{run.input, run.output})...)
}

// spark uses the jars that are on the nodes, unless run.extra says otherwise.
func (c *yarnCluster) spark(mode string, run count) []string {
	home := must(filepath.Glob(filepath.Join(c.dir, "python/lib/python3*/site-packages/pyspark")))[0]
	script := filepath.Join(c.dir, "word_count.py")
	check(c.t, os.WriteFile(script, must(os.ReadFile(fixture("word_count.py"))), 0o666))
	argv := []string{"env", "SPARK_HOME=" + home, "SPARK_LOCAL_IP=127.0.0.1", filepath.Join(home, "bin/spark-submit"),
		"--master", "yarn", "--deploy-mode", mode, "--properties-file", fixture("spark.conf"),
		"--conf", "spark.pyspark.python=" + filepath.Join(c.dir, "python/bin/python3"),
		"--conf", "spark.yarn.stagingDir=" + run.staging, "--conf", "spark.local.dir=" + c.dir}
	if run.extra == nil {
		run.extra = []string{"--conf", "spark.yarn.jars=local:" + home + "/jars/*"}
	}
	return slices.Concat(argv, run.extra, []string{script, run.input, run.output, string(run.gate)})
}

// finish waits for the client and the job, checks the output, and returns the job.
func (c *yarnCluster) finish(w workload, r *running, output string) *api.Job {
	c.t.Helper()
	job := c.succeed(w, r)
	checkOutput(c.t, output)
	return job
}

func (c *yarnCluster) succeed(w workload, r *running) *api.Job {
	c.t.Helper()
	if err := c.ended(r); err != nil {
		c.t.Fatalf("the client: %v", err)
	}
	job := c.wait(c.newest().Id)
	if job.State != api.Job_SUCCEEDED || job.Name != "word count" && job.Name != "word_count.py" || job.Application.GetType() != w.applicationType {
		c.t.Errorf("the job ended as %v", job)
	}
	return job
}

func checkOutput(t *testing.T, dir string) {
	t.Helper()
	want, got := map[string]int{}, map[string]int{}
	for word := range strings.FieldsSeq(strings.Join(texts, "")) {
		want[word]++
	}
	parts := must(filepath.Glob(filepath.Join(dir, "part-*")))
	if _, err := os.Stat(filepath.Join(dir, "_SUCCESS")); err != nil || len(parts) != 2 {
		t.Fatalf("the output has the parts %q, and _SUCCESS: %v", parts, err)
	}
	for _, part := range parts {
		text := string(must(os.ReadFile(part)))
		if text == "" {
			t.Errorf("%s is empty", part)
		}
		for line := range strings.Lines(text) {
			word, number, _ := strings.Cut(strings.TrimSpace(line), "\t")
			if _, twice := got[word]; twice {
				t.Errorf("%q was counted in two places", word)
			}
			got[word], _ = strconv.Atoi(number)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
}

// checkCounters checks what the Java client printed, for a run in which no task ran twice.
func checkCounters(t *testing.T, r *running) {
	t.Helper()
	all := strings.Join(texts, "")
	words := strings.Fields(all)
	printed := strings.Fields(string(must(os.ReadFile(r.stdout))))
	for name, want := range map[string]int{
		"WORDS": len(words), "MAP_INPUT_RECORDS": strings.Count(all, "\n"), "REDUCE_INPUT_RECORDS": len(words),
		"REDUCE_OUTPUT_RECORDS": len(slices.Compact(slices.Sorted(slices.Values(words)))),
		"TOTAL_LAUNCHED_MAPS":   len(texts), "TOTAL_LAUNCHED_REDUCES": 2, "SHUFFLED_MAPS": 2 * len(texts), "FAILED_SHUFFLE": 0,
	} {
		if counter := name + "=" + strconv.Itoa(want); !slices.Contains(printed, counter) {
			t.Errorf("the counters lack %s: %q", counter, printed)
		}
	}
}
