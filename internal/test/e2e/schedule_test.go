package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

// nightly passes its slot from step to step, and its last step leaves a line with all that reached it.
const nightly = `
name: nightly
cpus: 0.05
steps:
  extract:
    command: ./extract.sh
    files: [extract.sh]
    outputs: [rows.csv]
  score:
    needs: [extract]
    array: 1-20
    command: cat inputs/extract/rows.csv >part.csv
    outputs: [part.csv]
  report:
    needs: [score]
    command: cat inputs/score/*/part.csv | uniq -c | tr -d ' ' >>"$REPORTS"
`

func (r *rig) slots(name string) (records []*api.Slots) {
	for record, err := range r.client.Slots(r.ctx, &api.ListSlotsRequest{Name: name}) {
		records = append(records, must(record, err)(r))
	}
	return records
}

// awaitSlot waits until a schedule has put the next second on record, and has no slot that waits.
func (r *rig) awaitSlot(name string) {
	now := time.Now().Unix()
	r.until("the schedule has caught up", func() bool {
		records := r.slots(name)
		return len(records) > 0 && records[0].LastTime.Seconds > now && records[0].Outcome != api.Slots_WAITING
	})
}

func (r *rig) replaceLeader() {
	leader := r.leader()
	leader.Kill()
	r.leader()
	r.check(leader.Start())
}

func TestEachSlotRunsOnceThroughKillsOfTheLeaderAndALossOfQuorum(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2})
	r.write("extract.sh", "#!/bin/sh\necho \"@$JOBTRACKER_SCHEDULED_AT\" >rows.csv\n")
	r.command(0, "", "schedule", "create", "nightly", "--every", "1s", "--missed", "all", "--overlap", "allow", "-f", r.write("flow.yaml", nightly), "--set", "REPORTS="+r.path("reports"))
	for range 3 {
		r.awaitSlot("nightly")
		r.replaceLeader()
	}
	r.check(r.WaitReady(r.ctx))
	down := []*devcluster.Member{r.leader(), r.follower()}
	for _, server := range down {
		server.Kill()
	}
	back := time.Now().Add(3 * time.Second)
	r.until("three slots have come with no quorum", func() bool { return time.Now().After(back) })
	r.check(r.Start(r.ctx))
	r.awaitSlot("nightly")
	r.command(0, "", "schedule", "pause", "nightly")

	want, previous := map[string]bool{}, int64(0)
	for _, record := range r.slots("nightly") {
		if record.Outcome == api.Slots_PAUSED && previous == 0 {
			continue
		}
		if record.Outcome != api.Slots_STARTED || previous != 0 && record.FirstTime.Seconds != previous-1 {
			t.Fatalf("before the slot at %d, the record has %v", previous, record)
		}
		r.wait(record.JobId, api.Job_SUCCEEDED)
		previous, want["20@"+record.FirstTime.AsTime().Format(time.RFC3339)] = record.FirstTime.Seconds, true
	}
	runs := 0
	for job, err := range r.client.Jobs(r.ctx, &api.ListJobsRequest{Schedule: "nightly"}) {
		if must(job, err)(r).Step == "" {
			runs++
		}
	}
	if runs != len(want) || runs < 6 {
		t.Errorf("%d slots made %d jobs", len(want), runs)
	}
	for _, report := range r.words("reports") {
		if !want[report] {
			t.Errorf("%s is a second report of its slot, or is not whole", report)
		}
		delete(want, report)
	}
	if len(want) > 0 {
		t.Errorf("these slots left no report: %v", want)
	}
}

func TestTwentyKillsOfTheLeaderStartNothingBesideALongRun(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	r.command(0, "", "schedule", "create", "long", "--every", "1s", "--cpus", "0.1", "--workdir", r.dir, "--", "sh", "-c", "echo run >>starts; until test -e done; do sleep 0.1; done")
	r.until("the first run starts", func() bool { return len(r.words("starts")) > 0 })
	for range 20 {
		r.replaceLeader()
	}
	r.awaitSlot("long")
	if jobs := must(r.client.Status(r.ctx, &api.GetStatusRequest{}))(r).Submissions; jobs != 1 || len(r.words("starts")) != 1 {
		t.Fatalf("%d jobs were made, and %d started", jobs, len(r.words("starts")))
	}
	r.command(0, `overlapped`, "schedule", "show", "long")
	r.write("done", "")
	r.until("a later slot runs", func() bool { return len(r.words("starts")) > 1 })
}

func TestARestoredScheduleKeepsItsFilesAndSecretsAndFiresNoneOfItsPast(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	script := r.write("say.sh", `echo "$WORD"`)
	r.command(0, "", "schedule", "create", "tick", "--every", "1s", "--missed", "all", "--overlap", "allow", "--env", "WORD=kept", "--file", script, "--", "sh", "say.sh")
	r.check(os.Remove(script))
	r.awaitSlot("tick")
	r.command(0, "", "cluster", "backup", "backup.tar")
	dropped := time.Now().Unix() + 1
	r.until("a slot has run since the backup", func() bool { return r.slots("tick")[0].LastTime.Seconds > dropped })
	r.restoreWithoutNodes("backup.tar")
	r.wipe(r.Nodes[0])
	r.check(r.Start(r.ctx))
	r.until("a slot runs after the restore", func() bool {
		latest := r.slots("tick")[0]
		return latest.Outcome == api.Slots_STARTED && latest.FirstTime.Seconds > dropped+1
	})
	var outcomes []string
	for _, record := range r.slots("tick") {
		if record.FirstTime.Seconds <= dropped+1 && dropped <= record.LastTime.Seconds {
			outcomes = append(outcomes, record.Outcome.String())
		}
	}
	if got := strings.Join(outcomes, " "); got != "REWOUND" {
		t.Errorf("the slots since the backup are %s", got)
	}
	r.command(0, "^kept\n$", "job", "logs", "-f", r.slots("tick")[0].JobId)
}

func TestAStepGetsItsInputsWhenTheirNodeAndTheLeaderAreGone(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2})
	flow := r.write("flow.yaml", fmt.Sprintf(`
steps:
  make: {command: "seq 300000 >numbers; seq 3 >items", outputs: [numbers, items], constraints: name=%s}
  use: {needs: make, hold: true, array_file: inputs/make/items, command: "wc -l <inputs/make/numbers"}
`, r.Nodes[0].Name))
	id := strings.TrimSpace(r.command(0, "", "submit", "-f", flow))
	r.wait(id+"/make", api.Job_SUCCEEDED)
	r.wipe(r.Nodes[0])
	r.leader().Kill()
	r.command(0, "", "job", "release", id)
	r.wait(id, api.Job_SUCCEEDED)
	r.command(0, `^(.*300000\n){3}$`, "job", "logs", id+"/use")
}
