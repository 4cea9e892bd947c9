package chaos

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/chaos/internal/judge"
)

var withMutants = flag.Bool("mutants", false, "build faulty copies of the product, and see that the harness catches each")

// mutant is a fault built into a copy of the product, by replacing one piece of one file as it is compiled.
type mutant struct {
	name, file, old, new string
	// faults are those that bring it out, and check is the one that must then fail.
	faults, check string
}

var mutants = []mutant{
	{
		name: "acknowledges before the commit", file: "rpc/service.go",
		old: "	result, err := c.term.Commit(ctx, command)\n",
		new: `	hasty, cancel := context.WithTimeout(ctx, 100_000_000)
	defer cancel()
	meta := c.Machine.View().Meta()
	result, err := c.term.Commit(hasty, command)
	if hasty.Err() != nil && command.GetSubmit() != nil {
		return &statepb.Result{Jobs: []*statepb.JobResult{{Stamp: meta.Stamp, Job: meta.LastJob + 1, State: api.Job_PREP}}}, nil
	}
`,
		faults: "isolate-leader", check: "durability",
	},
	{
		name: "ignores keys", file: "fsm/submit.go",
		old: "key := v.keys.get(names{user, s.Key}); key != nil", new: "key := v.keys.get(names{user, s.Key}); false",
		faults: "none", check: "deduplication",
	},
	{
		name: "ignores request IDs", file: "fsm/machine.go",
		old: `if command.RequestId == "" {`, new: "if command != nil {",
		faults: "lost-replies", check: "deduplication",
	},
	{
		name: "reads from any server's own copy", file: "rpc/routes.go",
		old: "ok && stale.GetStale()", new: "ok && stale != nil",
		faults: "split", check: "linearizability",
	},
	{
		name: "reads without confirming leadership", file: "rpc/routes.go",
		old: "c.Raft.Barrier(ctx)", new: "ctx.Err()",
		faults: "pause-leader", check: "linearizability",
	},
	{
		name: "takes the report of an attempt that was written off", file: "fsm/attempt.go",
		old: "		key, ok := t.FindAttempt(end.GetAttemptId())\n",
		new: `		key, ok := t.FindAttempt(end.GetAttemptId())
		if ok && t.Attempt(key).GetEnd().GetOutcome() == api.Attempt_NODE_LOST && end.Outcome == api.Attempt_SUCCEEDED {
			t.changeJob(key.Job, func(job *statepb.Job) {
				t.changeTask(job, key.TaskKey, func(task *statepb.Task) { attemptOf(task, key.Number).End = end })
			})
		}
`,
		faults: "lose-node", check: "one-success",
	},
	{
		name: "leaves keys out of snapshots", file: "fsm/snapshot.go",
		old: "record.Kind = &statepb.Record_Key{Key: k}; return yield(record)", new: "return true",
		faults: "snapshot-install", check: "deduplication",
	},
	{
		name: "leaves a field of a job out of snapshots", file: "fsm/snapshot.go",
		old: "	v.insertJob(job)\n", new: "	job.Status.StartMicros = 0\n	v.insertJob(job)\n",
		faults: "snapshot-install", check: "replicas",
	},
}

func (m mutant) source(t *testing.T) (path, text string) {
	t.Helper()
	path, _ = filepath.Abs(filepath.Join("..", m.file))
	original, err := os.ReadFile(path)
	if n := strings.Count(string(original), m.old); err != nil || n != 1 {
		t.Fatalf("the mutant that %s needs this once in %s, and finds it %d times (%v); bring it up to date:\n%s", m.name, m.file, n, err, m.old)
	}
	return path, strings.Replace(string(original), m.old, m.new, 1)
}

func (m mutant) build(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	path, text := m.source(t)
	mutated, overlay, binary := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "jobtracker")
	replacements, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: mutated}})
	for name, content := range map[string][]byte{mutated: []byte(text), overlay: replacements} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary, "../cmd/jobtracker").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestMutantsStillMatchTheSource(t *testing.T) {
	for _, m := range mutants {
		m.source(t)
	}
}

func TestTheHarnessCatchesEachMutant(t *testing.T) {
	if !*withMutants {
		t.Skip("it takes minutes; run `make chaos-mutants`")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			verdict, err := Run(t.Context(), Config{
				Binary: m.build(t), Duration: 25 * time.Second, Seed: 1, Servers: 3, Nodes: 3, Faults: []string{m.faults}, Report: t.TempDir(),
			})
			if err != nil {
				t.Fatal(err)
			}
			i := slices.IndexFunc(verdict.Violations, func(v judge.Violation) bool { return v.Check == m.check })
			if i < 0 || verdict.Passed {
				t.Fatalf("%s did not catch it in %d faults; the violations: %+v", m.check, verdict.FaultsApplied, verdict.Violations)
			}
			t.Logf("caught by %s: %s", m.check, verdict.Violations[i].Message)
		})
	}
}
