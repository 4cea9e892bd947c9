package workload

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/internal/base/loop"
)

const (
	defaultQueue = "default"
	// etlQueue has a guarantee, which it wins back from batchQueue, whose maximum keeps changing.
	etlQueue   = "etl"
	batchQueue = "batch"
	// cappedQueue has a maximum that never changes, and nightQueue is stopped half of the time.
	cappedQueue = "capped"
	nightQueue  = "night"

	// versionBase plus its version is a configuration's limit on waiting jobs, by which a reader knows it.
	versionBase = 1_000_000
)

// operate changes the queues, releases held jobs, and drains a node now and then.
func (c *caller) operate(ctx, active context.Context) {
	drained := ""
	for turn := 1; loop.Sleep(active, 250*time.Millisecond); turn++ {
		if j, id := c.registry.pick(c.random, c.registry.heldOnes, false); id != "" {
			_ = c.update(ctx, j.name, id, history.Change{Held: proto.Bool(false)})
		}
		switch {
		case turn%5 == 0:
			_ = c.applyQueues(ctx)
		case turn%40 == 19:
			drained = oneOf(c.random, c.rig.Nodes...).Name
			_ = c.record(ctx, history.Op{Kind: history.Drain, Node: drained}, func(ctx context.Context, _ *history.Op) error {
				_, err := c.client.DrainNode(ctx, &api.DrainNodeRequest{Name: drained, Deadline: durationpb.New(time.Second)})
				return err
			})
		case turn%40 >= 27 && drained != "" && c.resume(ctx, drained) == nil:
			drained = ""
		}
	}
}

func (c *caller) resume(ctx context.Context, node string) error {
	return c.record(ctx, history.Op{Kind: history.Resume, Node: node}, func(ctx context.Context, _ *history.Op) error {
		_, err := c.client.ResumeNode(ctx, &api.ResumeNodeRequest{Name: node})
		return err
	})
}

func (c *caller) applyQueues(ctx context.Context) error {
	queues := &history.Queues{
		Version: int64(c.registry.next()), Preemptible: []string{batchQueue},
		MaxCPUs: map[string]float64{cappedQueue: 2, batchQueue: oneOf(c.random, 2.0, 3, 4)},
	}
	cpus := func(n float64) *api.Share { return &api.Share{Resources: &api.Resources{Cpus: n}} }
	config := &api.QueueConfig{Queues: []*api.Queue{
		{Name: defaultQueue, MaxWaitingJobs: versionBase + queues.Version},
		{Name: etlQueue, Guarantee: cpus(2), Weight: 2},
		{Name: batchQueue, Max: cpus(queues.MaxCPUs[batchQueue]), Preemptible: true},
		{Name: cappedQueue, Max: cpus(queues.MaxCPUs[cappedQueue])},
		{Name: nightQueue, Stopped: c.chance(0.5)},
	}}
	return c.record(ctx, history.Op{Kind: history.ApplyQueues, Queues: queues}, func(ctx context.Context, _ *history.Op) error {
		_, err := c.client.ApplyQueues(ctx, &api.ApplyQueuesRequest{Config: config})
		return err
	})
}

func (c *caller) readQueues(ctx context.Context) {
	_ = c.record(ctx, history.Op{Kind: history.ReadQueues, Queues: &history.Queues{}}, func(ctx context.Context, op *history.Op) error {
		response, err := c.client.Queues(ctx, nil)
		for _, queue := range response.GetQueues() {
			if queue.GetName() == defaultQueue {
				op.Queues.Version = max(queue.GetConfig().GetMaxWaitingJobs()-versionBase, 0)
			}
		}
		return err
	})
}
