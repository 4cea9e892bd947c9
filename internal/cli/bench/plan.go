package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/units"
)

const (
	maxJobs, maxClients, maxTasks = 1_000_000, 1024, 1_000_000
	maxLimit                      = 10 * time.Minute

	timedSubmissions, timedJobs = 100, 20
	batchCallers                = 4
	cleanUpLimit                = 5 * time.Minute
)

// Plan is the load of one run on somebody's own cluster. Its fields are named as the flags are.
type Plan struct {
	Queue string
	// Jobs is how many each of the two measures of submission rate makes, and Clients how many at once.
	Jobs, Clients int
	// Tasks is the size of the array that runs, Parallel at a time. With 0, nothing runs at all.
	Tasks, Parallel int
	// Limit bounds each measure.
	Limit time.Duration
}

// Check refuses a plan that is out of bounds.
func (p Plan) Check() error {
	for _, bound := range []struct {
		flag               string
		value, least, most int
	}{{"jobs", p.Jobs, 1, maxJobs}, {"clients", p.Clients, 1, maxClients}, {"tasks", p.Tasks, 0, maxTasks}, {"parallel", p.Parallel, 1, maxTasks}} {
		if bound.value < bound.least || bound.value > bound.most {
			return fmt.Errorf("--%s is from %d to %d, not %d", bound.flag, bound.least, bound.most, bound.value)
		}
	}
	if p.Limit < time.Second || p.Limit > maxLimit {
		return fmt.Errorf("--timeout is from 1s to %s, not %s", units.Duration(maxLimit), units.Duration(p.Limit))
	}
	return nil
}

// Describe says what the plan will do to a cluster, a sentence a line.
func (p Plan) Describe() []string {
	held := timedSubmissions + 2*p.Jobs
	lines := []string{fmt.Sprintf("It submits up to %d held jobs to queue %q, up to %d requests at once, and kills them afterwards.", held, p.Queue, p.Clients)}
	if p.Tasks > 0 {
		lines = append(lines, fmt.Sprintf("It runs 'true' in %d jobs, one by one, and in an array of %d, up to %d at once.", timedJobs, p.Tasks, p.Parallel))
	}
	return append(lines,
		fmt.Sprintf("Each measure ends within %s, and may slow other users' calls meanwhile.", units.Duration(p.Limit)),
		"The ended jobs count towards the servers' --retain-jobs, and so may push out older ones.")
}

// Result is one measure. It has a Value, or says why it was Skipped.
type Result struct {
	Name    string   `json:"name"`
	Title   string   `json:"title"`
	Unit    string   `json:"unit"`
	Value   *Summary `json:"value,omitempty"`
	Skipped string   `json:"skipped,omitempty"`
}

// Report is the outcome of a run.
type Report struct {
	// JobName is the name of all the run's jobs.
	JobName string   `json:"job_name"`
	Results []Result `json:"results"`
	Killed  int      `json:"killed"`
}

// Progress is called with how far a step has come, from several goroutines. total is 0 if it is unknown.
type Progress func(step string, done, total int)

// skipped is why a measure could not be taken, although nothing is wrong.
type skipped string

func (s skipped) Error() string { return string(s) }

// run is a plan under way.
type run struct {
	Plan
	jobs Jobs
	// cannotRun is nil if tasks can.
	cannotRun error
	// show reports the progress of the current measure.
	show func(done, total int)
}

// Run carries out a plan. However it ends, it kills the jobs that it left unfinished and reports what it has.
func Run(ctx context.Context, c *client.Client, plan Plan, progress Progress) (report Report, err error) {
	if err := plan.Check(); err != nil {
		return report, err
	}
	nodes, err := c.Nodes(ctx, nil)
	if err != nil {
		return report, err
	}
	report.JobName = "bench-" + strings.ToLower(rand.Text()[:10])
	r := &run{Plan: plan, jobs: Jobs{Client: c, Name: report.JobName, Queue: plan.Queue, Hold: true}}
	if plan.Tasks == 0 {
		r.cannotRun = skipped("--tasks is 0")
	} else if !slices.ContainsFunc(nodes, func(node *api.Node) bool { return node.State == "ready" }) {
		r.cannotRun = skipped("no node is ready")
	}
	for _, measure := range []struct {
		Result
		take func(context.Context) (Summary, error)
	}{
		{Result{Name: "submission", Title: "one client's submission", Unit: "ms"}, r.submission},
		{Result{Name: "job", Title: "a no-op job, submitted to done", Unit: "ms"}, r.job},
		{Result{Name: "tasks", Title: "no-op tasks", Unit: "a second"}, r.tasks},
		{Result{Name: "submissions", Title: "submissions, one to a request", Unit: "a second"}, r.submissions},
		{Result{Name: "batches", Title: "submissions in batches", Unit: "a second"}, r.batches},
	} {
		r.show = func(done, total int) { progress(measure.Title, done, total) }
		value, err := measure.take(ctx)
		// Each measure starts with none of the last one's jobs waiting.
		cleanUpErr := r.cleanUp(ctx, &report, progress)
		switch {
		case err == nil:
			measure.Value = &value
		case errors.As(err, new(skipped)):
			measure.Skipped = err.Error()
		default:
			return report, errors.Join(fmt.Errorf("measuring %s: %w", measure.Title, err), cleanUpErr)
		}
		report.Results = append(report.Results, measure.Result)
		if cleanUpErr != nil {
			return report, cleanUpErr
		}
	}
	return report, nil
}

func (r *run) cleanUp(ctx context.Context, report *Report, progress Progress) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	killed, err := r.jobs.CleanUp(ctx, func(killed int) { progress("cleaning up", killed, 0) })
	report.Killed += killed
	if err != nil {
		return fmt.Errorf("jobs may be left; find them with 'jobtracker job list --name %s' and kill them: %w", r.jobs.Name, err)
	}
	return nil
}

// counting returns a function that shows the progress of work as it is done, and passes its error on.
func (r *run) counting(total int) func(amount int, err error) error {
	var done atomic.Int64
	return func(amount int, err error) error {
		r.show(int(done.Add(int64(amount))), total)
		return err
	}
}

func (r *run) submission(ctx context.Context) (Summary, error) {
	count := r.counting(timedSubmissions)
	return Latency(ctx, timedSubmissions, r.Limit, func() error { return count(1, r.jobs.Submit(ctx)) })
}

func (r *run) submissions(ctx context.Context) (Summary, error) {
	count := r.counting(r.Jobs)
	_, rate, err := Load{Callers: r.Clients, Calls: r.Jobs, For: r.Limit}.Run(ctx, func(int) error { return count(1, r.jobs.Submit(ctx)) })
	return Summarize([]float64{rate}), err
}

func (r *run) batches(ctx context.Context) (Summary, error) {
	count, size := r.counting(r.Jobs), min(r.Jobs, BatchSize)
	_, rate, err := Load{Callers: min(r.Clients, batchCallers), Calls: r.Jobs / size, For: r.Limit}.Run(ctx, func(int) error {
		return count(size, r.jobs.SubmitBatch(ctx, size, r.jobs.NoOp))
	})
	return Summarize([]float64{rate * float64(size)}), err
}

// runWithin is for jobs that wait for room, which a busy cluster may not have.
func (r *run) runWithin(ctx context.Context, tasks int, progress func(*api.Job)) error {
	if r.cannotRun != nil {
		return r.cannotRun
	}
	limited, cancel := context.WithTimeout(ctx, r.Limit)
	defer cancel()
	err := r.jobs.Run(limited, tasks, r.Parallel, progress)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return skipped(fmt.Sprintf("not done within %s; the queue may be busy", units.Duration(r.Limit)))
	}
	return err
}

func (r *run) job(ctx context.Context) (Summary, error) {
	count := r.counting(timedJobs)
	return Latency(ctx, timedJobs, r.Limit, func() error { return count(1, r.runWithin(ctx, 1, nil)) })
}

func (r *run) tasks(ctx context.Context) (Summary, error) {
	took, err := Millis(func() error {
		return r.runWithin(ctx, r.Tasks, func(job *api.Job) {
			for _, stage := range job.Stages {
				r.show(int(stage.Succeeded), r.Tasks)
			}
		})
	})
	return Summarize([]float64{float64(r.Tasks) * 1000 / took}), err
}
