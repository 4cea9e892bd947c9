package chaos

import (
	"context"
	"time"

	"example.com/jobtracker/chaos/internal/fault"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/internal/base/loop"
)

// calmBeforeLoss makes the store owe the first second of the logs that are still being written.
const calmBeforeLoss = history.LogDelay + time.Second

// loseNodes ends a run whose cluster has settled, and records what outlives that. An error is the harness's own.
func (r *run) loseNodes(ctx context.Context) error {
	r.OnProgress(Progress{Phase: "settling", Detail: "destroying every node and a minority of the servers"})
	loss, failure := r.destroyMidWork(ctx)
	if err := r.workload.ReadPrints(); err != nil {
		return err
	}
	if failure == nil {
		r.OnProgress(Progress{Phase: "settling", Detail: "reading every log and result"})
		failure = r.workload.ReadAfterLoss(ctx, loss)
	}
	if failure != nil {
		loss.Error = failure.Error()
	}
	r.recorder.With(func(h *history.History) { h.Loss = loss })
	return nil
}

func (r *run) destroyMidWork(ctx context.Context) (*history.Loss, error) {
	jobs, err := r.workload.StartLastJobs(ctx)
	if err != nil {
		return &history.Loss{}, err
	}
	loop.Sleep(ctx, calmBeforeLoss)
	loss, err := fault.Destroy(ctx, r.rig, r.recorder.Now)
	loss.Jobs = jobs
	return loss, err
}
