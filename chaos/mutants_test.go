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
	duration      time.Duration
	edits         []edit
}

// A short run is for a mutant that shows in any job, or in the loss that ends every run.
const long, short = 25 * time.Second, 5 * time.Second

type edit struct{ file, old, new string }

var mutants = []mutant{
	{"acknowledges before the commit", "isolate-leader", "durability", long, []edit{{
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
	{"ignores keys", "none", "deduplication", long, []edit{
		{"fsm/submit.go", "key := v.keys.get(names{user, s.Key}); key != nil", "key := v.keys.get(names{user, s.Key}); false"},
	}},
	{"ignores request IDs", "lost-replies", "deduplication", long, []edit{{"fsm/txn.go", `if command.RequestId == "" {`, "if command != nil {"}}},
	{"reads from any server's own copy", "split", "linearizability", long, []edit{{"rpc/method.go", "ok && stale.GetStale()", "ok && stale != nil"}}},
	{"reads without confirming leadership", "pause-leader", "linearizability", long, []edit{{"rpc/method.go", "c.Raft.Barrier(ctx)", "ctx.Err()"}}},
	// There are two fences: the leader tells a node to drop such attempts, and the state machine ignores their reports.
	{"takes the report of an attempt that was written off", "lose-node", "one-success", long, []edit{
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
	{"grants a repeated ask again", "none", "applications", long, []edit{{"fsm/allocate.go", "		ask.Count -= grantedUnread[ask.Id]\n", ""}}},
	{"obeys a master that has been replaced", "none", "applications", long, []edit{{"fsm/master.go", "case attempt.End != nil:", "case false:"}}},
	{"leaves keys out of snapshots", "snapshot-install", "deduplication", long, []edit{
		{"fsm/snapshot.go", "put(&statepb.Record{Kind: &statepb.Record_Key{Key: key}})", "_ = key"},
	}},
	{"loses a field of a job in snapshots", "snapshot-install", "replicas", long, []edit{
		{"fsm/snapshot.go", "	v.insertJob(job)\n", "	job.Status.StartMicros = 0\n	v.insertJob(job)\n"},
	}},
	{"stores each stream of a log as the other", "none", "whole-logs", short, []edit{
		{"internal/node/upload/logs.go", "wirepb.Stream(s.stream)", "wirepb.Stream(1 - s.stream)"},
	}},
	{"leaves the files that nobody declared out of listings", "none", "whole-results", short, []edit{
		{"internal/store/results.go", "addListing(results, others)", "_ = others"},
	}},
	{"adds a winner's counters twice", "none", "whole-counters", long, []edit{
		{"fsm/attempt.go", "winner.End.Counters, +1)", "winner.End.Counters, +2)"},
	}},
	{"leaves bytes out of a task's input", "none", "whole-pipes", short, []edit{
		{"internal/store/input.go", "data, end = run.Data,", "data, end = run.Data[len(run.Data)/2:],"},
	}},
	{"acknowledges a piece before a majority has it", "none", "kept-outputs", short, []edit{
		{"internal/store/replica/writer.go", "len(voters)/2+1", "1"},
	}},
	{"reports a success before its outputs are stored", "none", "kept-outputs", short, []edit{
		{"internal/node/attempts/uploads.go", "found.Outputs, status, done)\n", "found.Outputs, status, done)\n	t.concludeWithResults(a, exit, nil)\n"},
	}},
	{"sends a log only when its attempt has ended", "none", "kept-logs", short, []edit{
		{"internal/node/upload/logs.go", "s.takeWithin(&l.allowance[i], 4*rate)", ""},
	}},
	{"claims some slots twice", "none", "slots", short, []edit{{"fsm/slots.go", "			times = times[1:]\n", `
			if slots.First%3 == 0 {
				t.startSlot(slots, times[0], a.Refusal)
			}
			times = times[1:]
`}}},
	{"runs only the last of the slots that came with no leader", "kill-majority", "slots", short, []edit{
		{"internal/control/slots/advance.go", "case missed != api.ScheduleSpec_ALL:", "case missed != 0:"},
	}},
	{"starts a slot while an earlier run is under way", "none", "overlap", short, []edit{
		{"internal/control/slots/advance.go", "case d.countRuns(false, 1) > 0:", "case false:"},
	}},
	{"starts a step when its first need has ended", "none", "needs", short, []edit{{"fsm/dependency.go", "	t.awaitNeeds(job)\n", `
	if job.Profile.Step != nil {
		t.dropDependencies(job)
	}
`}}},
	{"gives a step only the first output of each task", "none", "inputs", short, []edit{
		{"internal/executor/inputs/inputs.go", "range task.Files {", "range task.Files[:min(len(task.Files), 1)] {"},
	}},
	{"reruns the tasks that succeeded in a retry", "none", "workflows", long, []edit{{"fsm/retry.go", "if task.State != api.Task_SUCCEEDED {", "if task != nil {"}}},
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
				Binary: m.build(t), Duration: m.duration, Seed: 1, Servers: 3, Nodes: 3, Faults: []string{m.faults}, Report: t.TempDir(),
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
