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

// mutant is a fault built into a copy of the product, by editing its source on the way to the compiler.
type mutant struct {
	name string
	// faults are those that bring it out, and check is the one that must then fail.
	faults, check string
	edits         []edit
}

type edit struct{ file, old, new string }

var mutants = []mutant{
	{"acknowledges before the commit", "isolate-leader", "durability", []edit{{
		"rpc/call.go", "	result, err := c.term.Commit(ctx, command)\n", `
	hasty, cancel := context.WithTimeout(ctx, 100_000_000)
	defer cancel()
	meta := c.Machine.View().Meta()
	result, err := c.term.Commit(hasty, command)
	if hasty.Err() != nil && command.GetSubmit() != nil {
		return &statepb.Result{Jobs: []*statepb.JobResult{{Stamp: meta.Stamp, Job: meta.LastJob + 1, State: api.Job_PREP}}}, nil
	}
`,
	}}},
	{"ignores keys", "none", "deduplication", []edit{
		{"fsm/submit.go", "key := v.keys.get(names{user, s.Key}); key != nil", "key := v.keys.get(names{user, s.Key}); false"},
	}},
	{"ignores request IDs", "lost-replies", "deduplication", []edit{{"fsm/txn.go", `if command.RequestId == "" {`, "if command != nil {"}}},
	{"reads from any server's own copy", "split", "linearizability", []edit{{"rpc/method.go", "ok && stale.GetStale()", "ok && stale != nil"}}},
	{"reads without confirming leadership", "pause-leader", "linearizability", []edit{{"rpc/method.go", "c.Raft.Barrier(ctx)", "ctx.Err()"}}},
	// There are two fences: the leader tells a node to drop such attempts, and the state machine ignores their reports.
	{"takes the report of an attempt that was written off", "lose-node", "one-success", []edit{
		{"internal/control/leader/orders.go", " && view.Attempt(key).End == nil {", " {"},
		{"fsm/attempt.go", "		key, ok := t.FindAttempt(end.GetAttemptId())\n", `
		key, ok := t.FindAttempt(end.GetAttemptId())
		if ok && t.Attempt(key).GetEnd().GetOutcome() == api.Attempt_NODE_LOST && end.Outcome == api.Attempt_SUCCEEDED {
			t.changeJob(key.Job, func(job *statepb.Job) {
				t.changeTask(job, key.TaskKey, func(task *statepb.Task) { attemptOf(task, key.Number).End = end })
			})
		}
`},
	}},
	{"grants a repeated ask again", "none", "applications", []edit{{"fsm/allocate.go", "		ask.Count -= grantedUnread[ask.Id]\n", ""}}},
	{"obeys a master that has been replaced", "none", "applications", []edit{{"fsm/master.go", "case attempt.End != nil:", "case false:"}}},
	{"leaves keys out of snapshots", "snapshot-install", "deduplication", []edit{
		{"fsm/snapshot.go", "put(&statepb.Record{Kind: &statepb.Record_Key{Key: key}})", "_ = key"},
	}},
	{"loses a field of a job in snapshots", "snapshot-install", "replicas", []edit{
		{"fsm/snapshot.go", "	v.insertJob(job)\n", "	job.Status.StartMicros = 0\n	v.insertJob(job)\n"},
	}},
}

// sources returns the edited files by their paths.
func (m mutant) sources(t *testing.T) map[string]string {
	t.Helper()
	sources := map[string]string{}
	for _, e := range m.edits {
		path, _ := filepath.Abs(filepath.Join("..", e.file))
		original, err := os.ReadFile(path)
		if n := strings.Count(string(original), e.old); err != nil || n != 1 {
			t.Fatalf("the mutant that %s needs this once in %s, and finds it %d times (%v); bring it up to date:\n%s", m.name, e.file, n, err, e.old)
		}
		sources[path] = strings.Replace(string(original), e.old, e.new, 1)
	}
	return sources
}

func (m mutant) build(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	replacements := map[string]string{}
	for path, text := range m.sources(t) {
		replacements[path] = write(filepath.Base(path), []byte(text))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replacements})
	binary := filepath.Join(dir, "jobtracker")
	build := exec.Command("go", "build", "-buildvcs=false", "-overlay", write("overlay.json", overlay), "-o", binary, "../cmd/jobtracker")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestMutantsStillMatchTheSource(t *testing.T) {
	for _, m := range mutants {
		m.sources(t)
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
