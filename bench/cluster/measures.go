package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/devcluster"
)

func noOp() *api.SubmitJobRequest {
	return &api.SubmitJobRequest{Spec: &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"/bin/true"}}}}}
}

func residentBytes(member *devcluster.Member) (float64, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", member.PID()))
	var size, resident int
	if err == nil {
		_, err = fmt.Sscan(string(statm), &size, &resident)
	}
	return float64(resident * os.Getpagesize()), err
}

func (r rig) serverMemory() (samples []float64, err error) {
	next := 0
	return sample(len(r.Servers), func() (float64, error) {
		next++
		return residentBytes(r.Servers[next-1])
	})
}

func measureIdleMemory(_ context.Context, r rig) error {
	time.Sleep(10 * time.Second)
	samples, err := r.serverMemory()
	for i := range samples {
		samples[i] /= 1 << 20
	}
	if err == nil {
		report("An idle server's resident memory, MiB", spread(samples, "%.1f"))
	}
	return err
}

// runJob returns the milliseconds from a job's submission to the news of its success.
func (r rig) runJob(ctx context.Context, request *api.SubmitJobRequest) (float64, error) {
	start := time.Now()
	response, err := r.client.Submit(ctx, request)
	if err != nil {
		return 0, err
	}
	job, err := r.client.Wait(ctx, response.Job.Id, nil)
	if err == nil && job.State != api.Job_SUCCEEDED {
		err = fmt.Errorf("%s is %s: %s", job.Id, job.State, job.Diagnostics)
	}
	return millisSince(start), err
}

func (r rig) reportNoOps(ctx context.Context, what string) error {
	samples, err := sample(101, func() (float64, error) { return r.runJob(ctx, noOp()) })
	if err == nil {
		report(what, spread(samples, "%.1f"))
	}
	return err
}

func measureLatency(ctx context.Context, r rig) error {
	return r.reportNoOps(ctx, "A no-op job, submitted to done, ms")
}

func (r rig) submitBatch(ctx context.Context, size int, request func(i int) *api.SubmitJobRequest) error {
	batch := make([]*api.SubmitJobRequest, size)
	for i := range batch {
		batch[i] = request(i)
	}
	results, err := r.client.SubmitBatch(ctx, batch)
	for _, result := range results {
		if err == nil {
			err = client.ResultError(result)
		}
	}
	return err
}

func measureBesideBlockedJobs(ctx context.Context, r rig) error {
	queues := []*api.Queue{{Name: "default"}, {Name: "full", MaxRunningJobs: 1}}
	if _, err := r.client.ApplyQueues(ctx, &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues}}); err != nil {
		return err
	}
	if err := r.reportNoOps(ctx, "A no-op job before any is blocked, ms"); err != nil {
		return err
	}
	// The first runs and blocks the rest, each of which has a size of its own.
	err := r.submitBatch(ctx, 100_001, func(i int) *api.SubmitJobRequest {
		request := noOp()
		request.Spec.Queue, request.Spec.Resources = "full", &api.Resources{MemoryBytes: 64<<20 + int64(i)}
		request.Spec.GetCommand().Argv = []string{"sleep", "600"}
		return request
	})
	if err != nil {
		return err
	}
	return r.reportNoOps(ctx, "The same beside 100,000 blocked jobs in another queue, ms")
}

func measureTaskRate(ctx context.Context, r rig) error {
	const tasks = 3000
	var floors, ratios []float64
	rates, err := sample(3, func() (float64, error) {
		start := time.Now()
		if err := exec.CommandContext(ctx, "sh", "-c", fmt.Sprintf("seq %d | xargs -P%d -n1 /bin/true", tasks, slots)).Run(); err != nil {
			return 0, err
		}
		floor, request := tasks*1000/millisSince(start), noOp()
		request.Spec.Array = &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: tasks}}}
		took, err := r.runJob(ctx, request)
		floors, ratios = append(floors, floor), append(ratios, tasks*1000/took/floor)
		return tasks * 1000 / took, err
	})
	if err == nil {
		report("Real no-op tasks a second, on 16 slots", spread(rates, "%.0f"))
		report("  xargs -P16", spread(floors, "%.0f"))
		report("  ours over xargs", spread(ratios, "%.2f"))
	}
	return err
}

// rate has callers repeat some work for a time, and returns how often a second it was done.
func rate(ctx context.Context, callers int, work func() error) (float64, error) {
	var done atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for range callers {
		group.Go(func() error {
			for ctx.Err() == nil && time.Since(start) < 2*time.Second {
				if err := work(); err != nil {
					return err
				}
				done.Add(1)
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return float64(done.Load()) * 1000 / millisSince(start), err
}

func (r rig) submitOne(ctx context.Context) (float64, error) {
	start := time.Now()
	_, err := r.client.Submit(ctx, noOp())
	return millisSince(start), err
}

func measureSubmissions(ctx context.Context, r rig) error {
	times, err := sample(501, func() (float64, error) { return r.submitOne(ctx) })
	if err != nil {
		return err
	}
	report("One client's submission, ms", spread(times, "%.2f"))
	rates, err := sample(3, func() (float64, error) {
		return rate(ctx, 256, func() error { _, err := r.submitOne(ctx); return err })
	})
	if err == nil {
		report("Submissions a second, one to a call, 256 SDK callers", spread(rates, "%.0f"))
	}
	return err
}

func measureBatches(ctx context.Context, r rig) error {
	const size = 500
	before, err := r.serverMemory()
	if err != nil {
		return err
	}
	rates, err := sample(3, func() (float64, error) {
		batches, err := rate(ctx, 4, func() error { return r.submitBatch(ctx, size, func(int) *api.SubmitJobRequest { return noOp() }) })
		return batches * size, err
	})
	if err != nil {
		return err
	}
	report("Submissions a second, in batches of 500", spread(rates, "%.0f"))
	status, err := r.client.Status(ctx, &api.GetStatusRequest{})
	if err != nil {
		return err
	}
	after, err := r.serverMemory()
	for i := range after {
		after[i] = (after[i] - before[i]) / float64(status.Submissions) / 1024
	}
	if err == nil {
		report(fmt.Sprintf("A server's memory for each of %d waiting jobs, KiB", status.Submissions), spread(after, "%.2f"))
	}
	return err
}

func measureFailover(ctx context.Context, r rig) error {
	gaps, err := sample(9, func() (float64, error) {
		leader, err := r.Leader(ctx)
		if err != nil {
			return 0, err
		}
		if _, err := r.submitOne(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		leader.Kill()
		if _, err := r.submitOne(ctx); err != nil {
			return 0, err
		}
		return millisSince(start), r.Start(ctx)
	})
	if err == nil {
		report("SIGKILL of the leader to the next submission, ms", spread(gaps, "%.0f"))
	}
	return err
}
