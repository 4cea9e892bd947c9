package e2e

import (
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestANewClusterIsAtTheNewestVersionAndAKeyIgnoresTheSubmitter(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	r.command(0, "at version 2; there is nothing to finalize", "cluster", "upgrade")
	spec := r.shell("true")
	first := must(r.client.Submit(r.ctx, &api.SubmitJobRequest{Spec: spec, Key: "nightly"}))(r)
	spec.Submitter = &api.Submitter{Umask: new(uint32(0o077))}
	if again := must(r.client.Submit(r.ctx, &api.SubmitJobRequest{Spec: spec, Key: "nightly"}))(r); !again.Duplicate || again.Job.Id != first.Job.Id {
		t.Errorf("from another shell, the key gave %v", again)
	}
	r.wait(first.Job.Id, api.Job_SUCCEEDED)
	held := r.shell("true")
	held.Hold = true
	r.command(1, "kill it first", "job", "delete", r.submit(held))
	r.command(0, "deleted 1 job", "job", "delete", first.Job.Id)
	r.command(1, "expired", "job", "show", first.Job.Id)
}

func TestDoctorNamesASettingThatTheLeaderOverrules(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, ServerFlags: steady})
	odd := r.follower()
	r.check(odd.Stop(r.ctx))
	odd.Flags = append(slices.Clone(odd.Flags), "--retain-for", "1h")
	r.check(r.Start(r.ctx))
	r.submit(r.shell("true"))
	r.until("it has caught up", func() bool { return r.metric(odd, "jobtracker_submissions_total") == 1 })
	r.command(1, odd.Name+": it differs from the leader in --retain-for", "doctor")
}
