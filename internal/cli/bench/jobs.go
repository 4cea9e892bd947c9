package bench

import (
	"cmp"
	"context"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

// BatchSize is the number of jobs in a batch.
const BatchSize = 500

// Jobs makes jobs that do nothing.
type Jobs struct {
	Client *client.Client
	// Name and Queue are those of every job.
	Name, Queue string
	// Hold keeps the jobs of Submit and SubmitBatch from running.
	Hold bool
}

// NoOp returns a request for a job that runs `true`.
func (j Jobs) NoOp() *api.SubmitJobRequest {
	return &api.SubmitJobRequest{Spec: &api.JobSpec{
		Name: j.Name, Queue: j.Queue, Hold: j.Hold,
		Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}},
	}}
}

// Submit submits one job. Like all submissions here it outlasts ctx, within the client's own limit,
// since a call that was abandoned might make its job after CleanUp has looked.
func (j Jobs) Submit(ctx context.Context) error {
	_, err := j.Client.Submit(context.WithoutCancel(ctx), j.NoOp())
	return err
}

// SubmitBatch submits some jobs together, and fails if any is refused.
func (j Jobs) SubmitBatch(ctx context.Context, size int, request func() *api.SubmitJobRequest) error {
	batch := make([]*api.SubmitJobRequest, size)
	for i := range batch {
		batch[i] = request()
	}
	return firstError(j.Client.SubmitBatch(context.WithoutCancel(ctx), batch))
}

func firstError(results []*api.JobResult, err error) error {
	for _, result := range results {
		err = cmp.Or(err, client.ResultError(result))
	}
	return err
}

// Run submits a job of some tasks, of which at most parallel run at once, and waits for its success.
// progress may be nil.
func (j Jobs) Run(ctx context.Context, tasks, parallel int, progress func(*api.Job)) error {
	request := j.NoOp()
	request.Spec.Hold = false
	if tasks > 1 {
		request.Spec.Array = &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: int64(tasks)}}, MaxParallel: int64(parallel)}
	}
	response, err := j.Client.Submit(context.WithoutCancel(ctx), request)
	if err != nil {
		return err
	}
	job, err := j.Client.Wait(ctx, response.Job.Id, progress)
	if err == nil && job.State != api.Job_SUCCEEDED {
		err = fmt.Errorf("%s is %s: %s", job.Id, job.State, job.Diagnostics)
	}
	return err
}

// CleanUp kills the unfinished jobs that have this name, and returns their number. It goes by the name
// and not by IDs so that it also finds a job whose submission was never answered.
func (j Jobs) CleanUp(ctx context.Context, progress func(killed int)) (killed int, err error) {
	const page = 1000
	var ids []string
	kill := func() error {
		if err := firstError(j.Client.Kill(ctx, &api.KillJobsRequest{Ids: ids, Reason: "the benchmark is over"})); err != nil {
			return err
		}
		killed, ids = killed+len(ids), nil
		progress(killed)
		return nil
	}
	for job, err := range j.Client.Jobs(ctx, &api.ListJobsRequest{Name: j.Name, States: []api.Job_State{api.Job_PREP, api.Job_RUNNING}, PageSize: page}) {
		if err == nil && job.Name == j.Name {
			ids = append(ids, job.Id)
			if len(ids) == page {
				err = kill()
			}
		}
		if err != nil {
			return killed, err
		}
	}
	err = kill()
	return killed, err
}
