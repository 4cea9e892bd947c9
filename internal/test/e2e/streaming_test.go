package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/streaming/casetest"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestStreamingCasesOnACluster(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2})
	casetest.Run(t, casetest.Binary(clustertest.Binary(t), r.Environ()...))
}

// gate is shell that notes a task's node in a file, and waits for another file.
func (r *rig) gate(arrived, open string) string {
	return fmt.Sprintf(`echo $JOBTRACKER_NODE >> %s; until [ -e %s ]; do sleep 0.05; done`, r.path(arrived), r.path(open))
}

// count starts a word count of four files, with some shell before each mapper and each reducer. It returns the job's ID.
func (r *rig) count(beforeMap, beforeReduce string, settings ...string) string {
	for i := range 4 {
		r.write(fmt.Sprint("in/", i), strings.Repeat(fmt.Sprintf("all own%d\n", i), 100))
	}
	files := r.write("map.sh", "#!/bin/sh\n"+beforeMap+"\nexec tr ' ' '\\n'\n") + "," + r.write("reduce.sh", "#!/bin/sh\n"+beforeReduce+"\nexec uniq -c\n")
	args := []string{"streaming", "-background", "-files", files, "-input", r.path("in"), "-output", r.path("out"), "-mapper", "map.sh", "-reducer", "reduce.sh", "-numReduceTasks", "2"}
	for _, setting := range settings {
		args = append(args, "-D", setting)
	}
	command := exec.CommandContext(r.ctx, clustertest.Binary(r), args...)
	command.Env = append(command.Environ(), r.Environ()...)
	if output, err := command.CombinedOutput(); err != nil {
		r.Fatalf("%v: %s", err, output)
	}
	return r.job("last").Id
}

func (r *rig) wantCounted(job *api.Job) {
	r.Helper()
	var names []string
	for _, entry := range must(os.ReadDir(r.path("out")))(r) {
		names = append(names, entry.Name())
	}
	words, got := append(r.words("out/part-00000"), r.words("out/part-00001")...), map[string]string{}
	for pair := range slices.Chunk(words, 2) {
		got[pair[len(pair)-1]] += pair[0]
	}
	want := map[string]string{"all": "400", "own0": "100", "own1": "100", "own2": "100", "own3": "100"}
	if !maps.Equal(got, want) || !slices.Equal(names, []string{"_SUCCESS", "part-00000", "part-00001"}) {
		r.Fatalf("the output is %q in %q", words, names)
	}
	if !slices.ContainsFunc(job.Counters, func(c *api.Counter) bool { return c.Name == "Map input records" && c.Value == 400 }) {
		r.Errorf("counters: %v", job.Counters)
	}
}

var impatient = devcluster.Config{Servers: 1, Nodes: 2, ServerFlags: []string{"--node-grace", "2s"}, NodeFlags: []string{"--cpus", "1"}}

func TestANodeLostBetweenMapAndReduceLeavesTheOutputUnchanged(t *testing.T) {
	r := start(t, impatient)
	id := r.count(fmt.Sprintf(`case $mapreduce_task_partition in 0|1) %s;; *) %s;; esac`, r.gate("first", "open-first"), r.gate("last", "open-last")), "",
		"mapreduce.map.speculative=false", "mapreduce.job.reduce.slowstart.completedmaps=1")
	r.until("both nodes run a map", func() bool { return len(r.words("first")) == 2 })
	r.write("open-first", "")
	r.until("both nodes run another", func() bool { return len(r.words("last")) == 2 })
	must(r.client.Update(r.ctx, &api.UpdateJobRequest{Id: id, Held: new(true)}))(r)
	r.write("open-last", "")
	r.until("all maps have won", func() bool { return r.job(id).Stages[1].Succeeded == 4 })
	r.Nodes[0].Kill()
	must(r.client.Update(r.ctx, &api.UpdateJobRequest{Id: id, Held: new(false)}))(r)

	job := r.wait(id, api.Job_SUCCEEDED)
	if r.wantCounted(job); job.Stages[1].Attempts != 6 || r.nodeState("n1") != "lost" {
		t.Errorf("n1 is %s, and the maps are %v", r.nodeState("n1"), job.Stages[1])
	}
}

func TestANodePausedUntilItIsReplacedLeavesTheOutputUnchanged(t *testing.T) {
	r := start(t, impatient)
	// On n1 the reducer outlasts the job, and then writes what must never be published.
	id := r.count("", fmt.Sprintf(`if [ $JOBTRACKER_NODE = n1 ]; then %s; echo 1 zombie; uniq -c; echo $PPID > %s; exit; fi; %s`,
		r.gate("reducers", "wake"), r.path("woke"), r.gate("reducers", "open")), "mapreduce.reduce.speculative=false", "mapreduce.job.reduce.slowstart.completedmaps=1")
	r.until("both nodes run a reducer", func() bool { return len(r.words("reducers")) == 2 })
	r.check(r.Nodes[0].Pause())
	r.write("open", "")
	job := r.wait(id, api.Job_SUCCEEDED)
	r.wantCounted(job)

	r.write("wake", "")
	r.until("the late reducer has run to its end", func() bool {
		if pid := r.words("woke"); len(pid) == 1 {
			_, err := os.Stat("/proc/" + pid[0])
			return err != nil
		}
		return false
	})
	r.check(r.Nodes[0].Resume())
	r.until("n1 is back", func() bool { return r.nodeState("n1") == "ready" })
	r.wantCounted(r.job(id))
}

func TestAStragglerIsOvertakenOnAnotherNode(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 2, NodeFlags: []string{"--cpus", "3"}})
	id := r.count(fmt.Sprintf(`[ $mapreduce_task_partition$JOBTRACKER_ATTEMPT = 00 ] && { %s; }`, r.gate("stuck", "never")), "")
	r.wantCounted(r.wait(id, api.Job_SUCCEEDED))
	if a := r.tasks(id, "map")[0].Attempts; len(a) != 2 || a[0].Outcome != api.Attempt_KILLED || !a[1].Speculative || a[0].Node == a[1].Node {
		t.Errorf("the attempts were %v", a)
	}
}

func TestAKilledStreamingJobLeavesNoOutputAndCanBeRetried(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	id := r.count("", r.gate("reducers", "open"))
	r.until("a reducer runs", func() bool { return len(r.words("reducers")) > 0 })
	must(r.client.Kill(r.ctx, &api.KillJobsRequest{Ids: []string{id}}))(r)
	r.wait(id, api.Job_KILLED)
	if left, _ := os.ReadDir(r.path("out")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	r.write("open", "")
	must(r.client.Retry(r.ctx, &api.RetryJobRequest{Id: id}))(r)
	r.wantCounted(r.wait(id, api.Job_SUCCEEDED))
}

func TestATaskThatWrecksItsFolderIsNoFaultOfTheNode(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	job := r.wait(r.count(`rm -r "$JOBTRACKER_TASK_DIR.tmp"`, "", "mapreduce.map.maxattempts=1"), api.Job_FAILED)
	if job.Failure.Outcome != api.Attempt_EXIT_CODE || !strings.Contains(job.Diagnostics, "could not leave its report") || r.nodeState("n1") != "ready" {
		t.Errorf("the node is %s after %v", r.nodeState("n1"), job)
	}
}
