package workload

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/client"
)

// shape is a kind of job. A new capability of the tracker joins the workload as a new shape.
type shape struct {
	name string
	// movable jobs may be moved between queues, which takes them out of the check on queues' maximums.
	movable bool
	// adjust turns a short command job into this kind.
	adjust func(*draft)
}

// draft is a job being made.
type draft struct {
	*job
	caller *caller
	spec   *api.JobSpec
	task   testtask.Task
	// err is why it could not be made.
	err error
}

// unplaceable jobs wait for a node that never comes. They are cheap, so most calls are about them.
var unplaceable = &shape{"paper", true, func(d *draft) {
	d.spec.Constraints, d.spec.WaitForNode = []*api.Constraint{{Label: "name", Values: []string{"nowhere"}}}, true
	d.spec.Queue = oneOf(d.caller.random, defaultQueue, defaultQueue, etlQueue, batchQueue, nightQueue)
	d.task.Leaves, d.plan.Expect = nil, api.Job_KILLED
}}

// secondChance jobs fail, and succeed when they are retried.
var secondChance = &shape{"second-chance", false, func(d *draft) {
	d.task.Failures, d.plan.Expect, d.retried = 1, 0, true
}}

var workShapes = []*shape{
	secondChance,
	{"plain", true, func(*draft) {}},
	{"array", false, func(d *draft) {
		d.array(3 + d.caller.random.Int64N(6))
		d.spec.Array.MaxParallel = oneOf[int64](d.caller.random, 0, 2, 3)
	}},
	{"long", false, func(d *draft) {
		d.array(2)
		d.spec.Queue, d.spec.Resources.Cpus, d.task.For = defaultQueue, 0.5, 4*time.Second+d.caller.upTo(8*time.Second)
	}},
	{"no-rerun", false, func(d *draft) {
		d.array(2)
		d.spec.NoRerun, d.spec.Resources.Cpus, d.task.For = true, 0.5, time.Second+d.caller.upTo(3*time.Second)
	}},
	{"flaky", false, func(d *draft) { d.spec.Retries, d.task.Failures = 2, 1 }},
	{"doomed", false, func(d *draft) {
		d.spec.Retries, d.task.Failures, d.plan.Expect = 1, 1000, api.Job_FAILED
	}},
	{"overrun", false, func(d *draft) {
		d.spec.Timeout, d.task.For = durationpb.New(time.Second), testtask.Endless
		d.plan.Overruns, d.plan.Expect = true, api.Job_FAILED
	}},
	{"held", false, func(d *draft) { d.spec.Hold = true }},
	{"detaching", false, func(d *draft) { d.task.Detach = true }},
	{"dependent", false, dependOnAnother},
	{"shipping", false, shipFile},
	{"wordcount", false, countWords},
	{"application", false, beApplication},
	{"flaky-application", false, beFlakyApplication},
	{"pipeline", false, func(d *draft) { bePipeline(d, 700_000) }},
	{"broken-pipeline", false, beBrokenPipeline},
}

func (d *draft) array(tasks int64) {
	d.spec.Array, d.plan.Tasks = &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: tasks}}}, tasks
}

func dependOnAnother(d *draft) {
	registry := &d.caller.registry
	if other, id := registry.pick(d.caller.random, registry.workingOnes, false); id != "" && !other.retried {
		d.plan.After, d.plan.Condition = other.name, oneOf(d.caller.random, api.Dependency_SUCCESS, api.Dependency_SUCCESS, api.Dependency_FAILURE, api.Dependency_ANY)
		d.spec.After = []*api.Dependency{{JobId: id, Condition: d.plan.Condition}}
	}
}

func shipFile(d *draft) {
	d.array(2)
	path, text := d.caller.path("files", d.name), rand.Text()
	d.files, d.task.Shipped = []client.File{{Path: path, Name: "cargo"}}, map[string]string{"cargo": text}
	d.plan.Ships, d.err = true, os.WriteFile(path, []byte(text), 0o600)
}

// someSize is mostly small. The largest takes several pieces of the store.
func (c *caller) someSize(largest int64) int64 {
	return oneOf(c.random, 0, 200, 200, 200, 200, 5000, 5000, 5000, 5000, largest)
}

// someFiles are declared, not declared, both or neither.
func (c *caller) someFiles() (files []history.PlannedFile) {
	for _, file := range []history.PlannedFile{{Path: "out/result", Declared: true}, {Path: "out/summary", Declared: true}, {Path: "scratch/notes"}} {
		if c.chance(0.5) {
			file.Size = c.someSize(700_000)
			files = append(files, file)
		}
	}
	return files
}

// planWork makes a command's job declare its outputs. Tasks of other kinds print and leave nothing of their own.
func (d *draft) planWork() {
	if d.spec.GetCommand() == nil {
		d.task.PrintBytes, d.task.Leaves = 0, nil
	}
	d.prints, d.plan.Files = d.task.PrintBytes > 0, d.task.Leaves
	if slices.ContainsFunc(d.plan.Files, func(file history.PlannedFile) bool { return file.Declared }) {
		d.spec.Outputs = []string{"out/*"}
	}
}

// newJob makes a job of a shape. If that fails, as on a full disk, the run fails and the job is an unplaceable one.
func (c *caller) newJob(s *shape) *job {
	d := c.newDraft(c.registry.newName(s.name), s)
	s.adjust(d)
	if d.err != nil {
		c.recorder.With(func(h *history.History) {
			h.Final.Unsettled = append(h.Final.Unsettled, fmt.Sprintf("the harness could not make job %s: %v", d.name, d.err))
		})
		return c.newJob(unplaceable)
	}
	return d.finish()
}

// newDraft begins a short command job.
func (c *caller) newDraft(name string, s *shape) *draft {
	return &draft{
		caller: c,
		job:    &job{name: name, user: c.user, shape: s, plan: history.Plan{Tasks: 1, Expect: api.Job_SUCCEEDED}},
		task: testtask.Task{
			File: c.path(runsFile), For: 200*time.Millisecond + c.upTo(1500*time.Millisecond),
			Prints: c.path(printsFile), PrintBytes: c.someSize(100_000), Leaves: c.someFiles(),
		},
		spec: &api.JobSpec{
			Name: name, Queue: oneOf(c.random, defaultQueue, defaultQueue, etlQueue, batchQueue, cappedQueue),
			Priority:  c.somePriority(),
			Resources: &api.Resources{Cpus: oneOf(c.random, 0.5, 1, 1, 2)},
			// The name makes each job a program of its own, so that one's failures are not held against a node.
			Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{c.rig.Config.Binary, testtask.Mode, testtask.Command, name}}},
			// A jump of the clock by an hour would set off this limit, if it were measured by the wall clock.
			Timeout: durationpb.New(20 * time.Minute), KillGrace: durationpb.New(300 * time.Millisecond), RetryDelay: durationpb.New(100 * time.Millisecond),
		},
	}
}

// finish makes the job's request, and the plan that goes with it.
func (d *draft) finish() *job {
	d.planWork()
	spec, plan := d.spec, &d.plan
	spec.Env, d.request = d.task.Env(), &api.SubmitJobRequest{Spec: spec}
	plan.Queue, plan.Priority, plan.Held, plan.CPUs = spec.Queue, spec.Priority, spec.Hold, spec.Resources.GetCpus()
	plan.Array = spec.Array != nil
	plan.MaxParallel, plan.Retries, plan.NoRerun = spec.Array.GetMaxParallel(), spec.Retries, spec.NoRerun
	d.cost += float64(plan.Tasks) * plan.CPUs * min(d.task.For, max(spec.Timeout.AsDuration(), time.Second)).Seconds()
	return d.job
}

func (c *caller) somePriority() api.Priority {
	return api.Priority_VERY_LOW + api.Priority(c.random.IntN(5))
}
