package e2e

import (
	"math"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestUsageIsCountedOnceThroughARetryAndTheLeadersDeath(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, NodeFlags: []string{"--cpus", "2"}})
	// The first attempt fails. The second holds 20 MB until it is let go.
	spec := r.shell(`test -e failed || { touch failed; exit 1; }
		held=$(head -c 20000000 /dev/zero | tr '\0' x); sleep 2; echo yes >ready; until test -e go; do sleep 0.05; done`)
	spec.Retries, spec.RetryDelay = 1, durationpb.New(0)
	spec.Resources, spec.Tags = &api.Resources{Cpus: 2, MemoryBytes: 256 << 20}, map[string]string{"project": "atlas"}
	id := r.submit(spec)
	total := func() *api.UsageRow {
		return must(r.client.Usage(r.ctx, &api.GetUsageRequest{Tag: "project=atlas"}))(r).Total
	}
	r.until("the second attempt has its memory", func() bool { return len(r.words("ready")) > 0 })
	if running := total(); running.CpuSecondsUnmeasured < 4 {
		t.Errorf("after 2 s on 2 CPUs, a running attempt has %v", running)
	}

	r.leader().Kill()
	r.leader()
	r.write("go", "")
	job := r.wait(id, api.Job_SUCCEEDED)
	var seconds float64
	for _, attempt := range r.tasks(id, "")[0].Attempts {
		seconds += attempt.FinishTime.AsTime().Sub(attempt.StartTime.AsTime()).Seconds()
	}
	must(r.client.Delete(r.ctx, &api.DeleteJobsRequest{Ids: []string{id}}))(r)

	// The time with no leader counts only as far as the process ran, so its start and its report may be missing.
	got := total()
	if got.TaskSeconds > seconds+0.01 || got.TaskSeconds < max(2, seconds/2) || math.Abs(got.CpuSecondsHeld-2*got.TaskSeconds) > 1e-6 {
		t.Errorf("attempts of %.3f s in all have %v", seconds, got)
	}
	if math.Abs(got.GetCpuSecondsUsed()-job.CpuTime.AsDuration().Seconds()) > 1e-4 || got.CpuSecondsUnmeasured != 0 {
		t.Errorf("a job with %s of CPU time has %v", job.CpuTime.AsDuration(), got)
	}
	if used := got.GetMemoryByteSecondsUsed(); used < 20e6 || used > float64(job.PeakMemoryBytes)*seconds {
		t.Errorf("a job that held 20 MB for 2 s, with a peak of %d, has %v", job.PeakMemoryBytes, got)
	}
}
