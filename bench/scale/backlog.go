package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/test/simnode"
)

// backlog keeps the jobs waiting under a limit while it measures the standing costs, and then lets them run.
func (r *rig) backlog(ctx context.Context, nodes, jobs int) error {
	// The jobs that are placed come on top, so that the stated number waits throughout.
	placed := jobs / 10
	if err := r.throttle(ctx, true); err != nil {
		return err
	}
	start := time.Now()
	if err := r.submit(ctx, jobs+2*placed, "backlog"); err != nil {
		return err
	}
	report(fmt.Sprintf("Submitting %d jobs", jobs+2*placed), "%.1f s", time.Since(start).Seconds())
	report("A server's memory", "%.0f MiB, %.2f KiB a job", residentMiB(r.Servers[0]), residentMiB(r.Servers[0])*1024/float64(jobs+2*placed))
	start, term := time.Now(), r.term(ctx)
	if err := r.addNodes(ctx, nodes); err != nil {
		return err
	}
	report(fmt.Sprintf("Registering %d nodes, 100 at a time", nodes), "%.1f s", time.Since(start).Seconds())
	for _, step := range []func(context.Context) error{r.measureList, r.measureSnapshot, r.measureRestart} {
		if err := step(ctx); err != nil {
			return err
		}
	}

	if err := r.throttle(ctx, false); err != nil {
		return err
	}
	start = time.Now()
	if err := until(ctx, func() bool { return r.starts() >= int64(placed) }); err != nil {
		return err
	}
	report("Placements that reach a node, each second", "%.0f, over %d", float64(r.starts())/time.Since(start).Seconds(), r.starts())
	report("Elections so far", "%d", r.term(ctx)-term)
	return r.measureFailover(ctx)
}

// throttle lets the backlog run, or keeps it waiting under a maximum that no task fits.
func (r *rig) throttle(ctx context.Context, closed bool) error {
	backlog := &api.Queue{Name: "backlog"}
	if closed {
		backlog.Max = &api.Share{Percent: 0.001}
	}
	_, err := r.client.ApplyQueues(ctx, &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{backlog}}})
	return err
}

func (r *rig) measureList(ctx context.Context) error {
	took, err := bench.Latency(ctx, 21, time.Minute, func() error {
		seen := 0
		for _, err := range r.client.Jobs(ctx, &api.ListJobsRequest{PageSize: 100}) {
			seen++
			if err != nil || seen == 100 {
				return err
			}
		}
		return nil
	})
	report("A page of 100 jobs", "median %.1f ms, most %.1f ms", took.Median, took.Max)
	return err
}

func (r *rig) measureSnapshot(ctx context.Context) error {
	start, term := time.Now(), r.term(ctx)
	if err := r.client.TakeSnapshot(ctx); err != nil {
		return err
	}
	report("A snapshot on the leader", "%.1f s, %d elections", time.Since(start).Seconds(), r.term(ctx)-term)
	return nil
}

func (r *rig) measureRestart(ctx context.Context) error {
	took, err := r.restart(ctx)
	report("SIGKILL of a follower, to caught up again", "%.1f s", took.Seconds())
	return err
}

func (r *rig) measureFailover(ctx context.Context) error {
	leader, err := r.Leader(ctx)
	if err != nil {
		return err
	}
	term, start := r.term(ctx), time.Now()
	leader.Kill()
	// Only an attempt that the new leader has placed counts, not one that it sends again.
	err = until(ctx, func() bool {
		return slices.ContainsFunc(r.fleet, func(node *simnode.Node) bool { return node.PlacedInTerm.Load() > term })
	})
	if err != nil {
		return err
	}
	report("SIGKILL of the leader, to the next placement", "%.2f s", time.Since(start).Seconds())
	if err := r.awaitNodes(ctx); err != nil {
		return err
	}
	report("  to a stream from every node", "%.2f s", time.Since(start).Seconds())
	status, err := r.client.Status(ctx, &api.GetStatusRequest{})
	lost := 0
	for _, node := range status.GetNodes() {
		if node.State == "lost" {
			lost++
		}
	}
	report("Nodes lost, and jobs still waiting", "%d and %d", lost, status.GetJobs()["PREP"])
	return err
}
