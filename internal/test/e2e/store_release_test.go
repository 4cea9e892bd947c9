//go:build upgrade

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestFilesLogsAndBackupsOfTheReleaseOutlastTheMoveToAStore(t *testing.T) {
	released, place := clustertest.Released(t), t.TempDir()
	r := start(t, devcluster.Config{Binary: released, Servers: 3, Nodes: 1, ServerFlags: steady})
	old := *r
	old.program = released
	upgrade := func(member *devcluster.Member, flags ...string) {
		r.check(member.Stop(r.ctx))
		member.Binary, member.Flags = clustertest.Binary(t), append(member.Flags, flags...)
		r.check(r.Start(r.ctx))
	}
	submitHeld := func(word string) string {
		return strings.TrimSpace(old.command(0, "", "submit", "--hold", "--file", r.write("script", "echo "+word), "--", "sh", "script"))
	}
	run := func(id, word string) {
		t.Helper()
		r.command(0, "", "job", "release", id)
		r.wait(id, api.Job_SUCCEEDED)
		r.command(0, "^"+word+"\n$", "job", "logs", id)
	}
	earliest, before, after := submitHeld("earliest"), submitHeld("before"), submitHeld("after")
	run(earliest, "earliest")
	old.command(0, "", "cluster", "backup", "released.tar")
	r.command(0, "Store +unknown, since the server that answers runs an older release", "status")
	r.command(1, "workflow.* needs? cluster version 2", "submit", "-f", r.write("flow.yaml", "steps: {only: {command: [echo]}}"))
	r.command(1, "schedule needs cluster version 2", "schedule", "list")
	r.command(1, "dependents.* needs? cluster version 2", "job", "retry", "--dependents", earliest)

	upgrade(r.Servers[0], "--store", place)
	r.command(0, "", "cluster", "transfer", "s1")
	r.awaitStoreStatus("the leader says that --store waits", func(s *api.StoreStatus) bool { return len(s.Findings) > 0 })
	r.command(0, `(?s)on the servers' disks\n.*logs and results need cluster version 2.*s[23] does not say.*--store is not in use yet.*--finalize`, "status")
	r.command(1, "outputs.* needs? cluster version 2", "submit", "--output", "out.txt", "--", "true")
	r.command(1, "workflow.* needs? cluster version 2", "submit", "-f", r.write("flow.yaml", "steps: {only: {command: [echo]}}"))
	r.command(1, "schedule needs cluster version 2", "schedule", "create", "tick", "--every", "1h", "--", "true")
	r.command(1, "dependents.* needs? cluster version 2", "job", "retry", "--dependents", earliest)
	if report := r.command(1, "versions are mixed", "doctor"); strings.Contains(report, "differ in --store") || strings.Contains(report, "it cannot") {
		t.Errorf("doctor blames the release's servers:\n%s", report)
	}
	r.command(0, `all of the store \(2 shipped files`, "--servers", r.Servers[0].Address, "cluster", "backup", "--include", "all", "version1.tar")
	old.command(0, "2 staged files", "cluster", "verify", "version1.tar")
	old.command(0, "", "cluster", "restore", "version1.tar", "--data-dir", r.path("by-the-release"), "--name", "s1")

	upgrade(r.Servers[1], "--store", place)
	upgrade(r.Servers[2], "--store", place)
	upgrade(r.Nodes[0])
	run(before, "before")
	r.command(0, "at version 2", "cluster", "upgrade", "--finalize")
	r.until("the staged files have left the servers' disks", func() bool {
		return len(must(filepath.Glob(filepath.Join(r.Servers[0].Dir, "..", "s*", "files", "*")))(r)) == 0
	})
	run(after, "after")
	r.command(0, "^earliest\n$", "job", "logs", earliest)
	r.command(0, "^before\n$", "job", "logs", before)
	r.checkLeftWork(r.leaveWork("result"), "result")

	if report := r.restoreWithoutNodes("released.tar"); report.LostFiles != 0 || report.Store.Held.Shipped.Files != 2 {
		t.Errorf("the restore reports %+v", report)
	}
	r.wipe(r.Nodes[0])
	r.check(r.Start(r.ctx))
	run(after, "after")
}
