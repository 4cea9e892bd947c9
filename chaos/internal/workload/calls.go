package workload

import (
	"context"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/client"
)

func (c *caller) submitUnplaceable(ctx context.Context) { c.submitNew(ctx, c.newJob(unplaceable)) }

func (c *caller) submitWork(ctx context.Context) {
	if !c.registry.hasRoom(defaultQueue) {
		return
	}
	if j := c.newJob(oneOf(c.random, workShapes...)); c.registry.hasRoom(j.plan.Queue) {
		c.submitNew(ctx, j)
	}
}

// submitNew gives half of the jobs a key, and some a reserved ID. The rest rely on the SDK's request ID.
func (c *caller) submitNew(ctx context.Context, j *job) {
	if c.chance(0.5) {
		j.request.Key = j.name
	} else if c.chance(0.2) {
		reserving, cancel := context.WithTimeout(ctx, c.limit)
		defer cancel()
		reserved, _ := c.client.ReserveID(reserving, nil) // Without one, the job goes in all the same.
		j.request.Id = reserved.GetId()
	}
	c.submit(ctx, j)
}

func (c *caller) submit(ctx context.Context, j *job) bool {
	c.registry.add(j)
	c.recordPlans(j)
	return c.send(ctx, j)
}

func (w *Workload) recordPlans(j *job) {
	w.recorder.With(func(h *history.History) {
		h.Plans[j.name] = j.plan
		for _, step := range j.steps {
			h.Plans[step.name] = step.plan
		}
	})
}

func (c *caller) send(ctx context.Context, j *job) bool {
	var id string
	err := c.record(ctx, history.Op{Kind: history.Submit, Job: j.name, Reserved: j.request.Id != ""}, func(ctx context.Context, op *history.Op) error {
		response, err := c.client.Submit(ctx, j.request, j.files...)
		id = response.GetJob().GetId()
		op.ID, op.Duplicate = id, response.GetDuplicate()
		return err
	})
	if err == nil {
		c.registry.acknowledged(j, id)
	}
	return err == nil
}

// repeatSubmission races with a submission that may still be in flight, or repeats one from before any number of
// elections and snapshots.
func (c *caller) repeatSubmission(ctx context.Context) {
	recent := c.chance(0.5)
	if j, _ := c.registry.pick(c.random, func() []*job {
		jobs := c.registry.withKeys[c.user]
		if recent {
			return jobs[max(len(jobs)-2, 0):]
		}
		return jobs
	}, true); j != nil {
		c.send(ctx, j)
	}
}

func viewOf(job *api.Job) *history.JobView {
	return &history.JobView{State: job.GetState(), Ending: job.GetEnding(), Queue: job.GetQueue(), Priority: job.GetPriority(), Held: job.GetHeld()}
}

// someJob returns a job whose ID is known, most often one that other clients are busy with.
func (c *caller) someJob(toChange bool) (*job, string) {
	among := c.registry.hotOnes
	if c.chance(0.25) {
		among = c.registry.workingOnes
	}
	if j, id := c.registry.pick(c.random, among, toChange); id != "" {
		return j, id
	}
	return nil, ""
}

func (c *caller) read(ctx context.Context) {
	if j, id := c.someJob(false); j != nil {
		c.readJob(ctx, j, id)
	}
}

func (c *caller) readJob(ctx context.Context, j *job, id string) {
	_ = c.record(ctx, history.Op{Kind: history.Read, Job: j.name}, func(ctx context.Context, op *history.Op) error {
		job, err := c.client.Job(ctx, &api.GetJobRequest{Id: id})
		op.Seen = viewOf(job)
		return err
	})
}

// list reads a job by searching for its name, which the names of its steps hold too.
func (c *caller) list(ctx context.Context) {
	if j, _ := c.someJob(false); j != nil {
		_ = c.record(ctx, history.Op{Kind: history.Read, Job: j.name}, func(ctx context.Context, op *history.Op) error {
			for job, err := range c.client.Jobs(ctx, &api.ListJobsRequest{Name: j.name, FoldSteps: true, PageSize: 1}) {
				op.Seen = viewOf(job)
				return err
			}
			return client.ErrNotFound
		})
	}
}

func (c *caller) changeSomething(ctx context.Context) {
	j, id := c.someJob(true)
	switch {
	case j == nil:
	case j.shape.movable && c.chance(0.3):
		_ = c.update(ctx, j.name, id, history.Change{Queue: oneOf(c.random, defaultQueue, etlQueue, batchQueue, nightQueue)})
	case c.chance(0.3):
		_ = c.update(ctx, j.name, id, history.Change{Held: proto.Bool(c.chance(0.5))})
	default:
		_ = c.update(ctx, j.name, id, history.Change{Priority: c.somePriority()})
	}
}

func (c *caller) update(ctx context.Context, name, id string, change history.Change) error {
	return c.record(ctx, history.Op{Kind: history.Update, Job: name, Change: &change}, func(ctx context.Context, _ *history.Op) error {
		_, err := c.client.Update(ctx, &api.UpdateJobRequest{Id: id, Priority: change.Priority, Queue: change.Queue, Held: change.Held})
		return err
	})
}

// killSomething spares most real work, which has more to show by running to its end.
func (c *caller) killSomething(ctx context.Context) {
	if j, id := c.someJob(true); j != nil && (j.shape == unplaceable || c.chance(0.25)) {
		_ = c.kill(ctx, []*api.Job{{Name: j.name, Id: id}})
	}
}

// kill makes one call, which the history has as one for each job.
func (c *caller) kill(ctx context.Context, jobs []*api.Job) error {
	ctx, cancel := context.WithTimeout(ctx, c.limit)
	defer cancel()
	request := &api.KillJobsRequest{}
	for _, job := range jobs {
		request.Ids = append(request.Ids, job.GetId())
	}
	call := c.recorder.Now()
	results, err := c.client.Kill(ctx, request)
	op := history.Op{Client: c.name, Kind: history.Kill, Call: call, Return: c.recorder.Now()}
	for i, job := range jobs {
		op.Job = job.GetName()
		if i < len(results) {
			op.Seen = &history.JobView{State: results[i].GetState()}
			c.add(op, client.ResultError(results[i]))
		} else {
			c.add(op, err)
		}
	}
	return err
}

func (c *caller) retrySomething(ctx context.Context) {
	if j, id := c.registry.pick(c.random, c.registry.retriableOnes, true); id != "" {
		_ = c.record(ctx, history.Op{Kind: history.Retry, Job: j.name}, func(ctx context.Context, _ *history.Op) error {
			_, err := c.client.Retry(ctx, &api.RetryJobRequest{Id: id})
			return err
		})
	}
}

func statusOf(response *api.GetStatusResponse) *history.Status {
	status := &history.Status{
		Submissions: response.GetSubmissions(), Accepted: response.GetSubmissionOutcomes()["accepted"], LastEvent: response.GetCursor().GetSequence(),
		UsedCPUs: map[string]float64{}, NodeStates: map[string]string{},
	}
	for _, node := range response.GetNodes() {
		status.UsedCPUs[node.GetName()], status.NodeStates[node.GetName()] = node.GetUsed().GetCpus(), node.GetState()
	}
	return status
}

func (c *caller) readStatus(ctx context.Context) {
	_ = c.record(ctx, history.Op{Kind: history.ReadStatus}, func(ctx context.Context, op *history.Op) error {
		response, err := c.client.Status(ctx, nil)
		op.Status = statusOf(response)
		return err
	})
}
