package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
)

const (
	// lastReadLimit bounds the reading of all the run's work, and lastReaders is how many read at once.
	lastReadLimit = 3 * time.Minute
	lastReaders   = 16
	// recoveryLimit is how long a job's results may be out of reach while a new leader takes over the store.
	recoveryLimit = 30 * time.Second
)

// lastShapes run into the loss: a task on each node that prints, and a stream of short tasks that leave files.
var lastShapes = []*shape{
	{"printing", false, func(d *draft) {
		rig := d.caller.rig.Config
		d.array(int64(rig.Nodes))
		d.spec.Queue, d.spec.Resources.Cpus = defaultQueue, rig.NodeCPUs/2+0.5
		d.task.For, d.task.PrintBytes = testtask.Endless, 5000
	}},
	{"producing", false, func(d *draft) {
		d.array(1000)
		d.spec.Queue, d.spec.Resources.Cpus, d.spec.Array.MaxParallel = defaultQueue, 0.5, 2
		d.task.For, d.task.Leaves = 300*time.Millisecond, []history.PlannedFile{{Path: "out/result", Size: 5000, Declared: true}, {Path: "scratch/notes", Size: 200}}
	}},
}

// StartLastJobs starts the jobs that run into the loss, once Settle has returned.
func (w *Workload) StartLastJobs(ctx context.Context) (jobs []history.Job, err error) {
	c := w.prober
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	for _, s := range lastShapes {
		j := c.newJob(s)
		w.recordPlans(j)
		response, err := c.client.Submit(ctx, j.request)
		if err == nil {
			_, err = c.client.WaitStarted(ctx, response.GetJob().GetId(), nil)
		}
		if err != nil {
			return nil, fmt.Errorf("start %s: %w", j.name, err)
		}
		jobs = append(jobs, history.Job{ID: response.GetJob().GetId(), Name: j.name})
	}
	return jobs, nil
}

// ReadPrints records what the tasks have printed, once none of them runs.
func (w *Workload) ReadPrints() error {
	prints, err := testtask.ReadPrints(w.path(printsFile), w.recorder.Origin())
	w.recorder.With(func(h *history.History) { h.Prints = prints })
	return err
}

// ReadAfterLoss fills in the tasks of a loss's jobs, and reads all the run's work.
// It does so again if there was an election meanwhile, since it does not wait for a log that is out of reach.
func (w *Workload) ReadAfterLoss(ctx context.Context, loss *history.Loss) error {
	ctx, cancel := context.WithTimeout(ctx, lastReadLimit)
	defer cancel()
	// A read of a live attempt's log ends only when the client gives up on its node.
	sdk, err := w.rig.Client(client.Config{RetryFor: time.Second, Token: w.tokens[users[0]]})
	if err != nil {
		return err
	}
	defer sdk.Close()
	c := &caller{Workload: w, client: sdk}
	for readIn := uint64(0); ; {
		_, term, err := w.rig.Leader(ctx)
		if err != nil || term == readIn {
			return err
		}
		if err := c.readAllWork(ctx, loss); err != nil {
			return err
		}
		readIn = term
	}
}

func (c *caller) readAllWork(ctx context.Context, loss *history.Loss) error {
	for i := range loss.Jobs {
		job := &loss.Jobs[i]
		if err := rig.Await(ctx, func() (err error) { job.Tasks, err = c.listTasks(ctx, job.ID); return err }); err != nil {
			return fmt.Errorf("list the tasks of %s: %w", job.ID, err)
		}
	}
	var (
		jobs   []history.Job
		plans  map[string]history.Plan
		prints []history.Print
	)
	c.recorder.With(func(h *history.History) {
		jobs, plans, prints = slices.Concat(loss.Jobs, h.Final.Jobs), h.Plans, h.Prints
	})
	// Results come first. They wait for the store, which the logs then need not.
	loss.Reads = history.Reads{Results: c.readAllResults(ctx, jobs, plans)}
	loss.Reads.Logs = c.readAllLogs(ctx, jobs, prints)
	for _, job := range jobs {
		if plans[job.Name].Counters != nil {
			loss.Reads.Counters = append(loss.Reads.Counters, c.readCounters(ctx, job.Name, job.ID)...)
		}
	}
	return ctx.Err()
}

func (c *caller) readAllResults(ctx context.Context, jobs []history.Job, plans map[string]history.Plan) []history.ResultRead {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job history.Job) bool { return len(plans[job.Name].Files) == 0 })
	patience, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	return readEach(jobs, func(job history.Job) history.ResultRead {
		for {
			read := c.readResults(ctx, job.Name, job.ID, job.Tasks)
			if !anyCallFailed(read) || !loop.Sleep(patience, 200*time.Millisecond) {
				return read
			}
		}
	})
}

func anyCallFailed(read history.ResultRead) bool {
	for _, task := range read.Tasks {
		if slices.ContainsFunc(task.Files, func(file history.FileRead) bool { return file.Error != "" }) {
			return true
		}
	}
	return read.Error != ""
}

func (c *caller) readAllLogs(ctx context.Context, jobs []history.Job, prints []history.Print) []history.LogRead {
	ended := map[string]bool{}
	for _, job := range jobs {
		for _, task := range job.Tasks {
			for _, attempt := range task.Attempts {
				ended[attempt.ID] = attempt.Outcome != api.Attempt_RUNNING
			}
		}
	}
	var requests []*api.ReadLogRequest
	seen := map[string]bool{}
	// The newest first, since the reads of live attempts are the slowest to end.
	for _, p := range slices.Backward(prints) {
		for stream, size := range p.Bytes {
			if size > 0 && !seen[p.Attempt] {
				requests = append(requests, &api.ReadLogRequest{AttemptId: p.Attempt, Stream: api.LogStream(stream)})
			}
		}
		seen[p.Attempt] = true
	}
	return readEach(requests, func(request *api.ReadLogRequest) history.LogRead {
		read := c.readLog(ctx, request, 0)
		read.ToEnd = ended[request.AttemptId]
		return read
	})
}

func readEach[What, Read any](all []What, read func(What) Read) []Read {
	reads := make([]Read, len(all))
	var readers errgroup.Group
	readers.SetLimit(lastReaders)
	for i, what := range all {
		readers.Go(func() error {
			reads[i] = read(what)
			return nil
		})
	}
	_ = readers.Wait()
	return reads
}
