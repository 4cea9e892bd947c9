package workload

import (
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

const (
	stepCPUs  = 0.25
	itemsFile = "out/items"
)

// beWorkflow makes a job one with no steps yet.
func (d *draft) beWorkflow() {
	d.spec = &api.JobSpec{Name: d.name, Queue: d.spec.Queue, Priority: d.spec.Priority, Kind: &api.JobSpec_Workflow{Workflow: &api.Workflow{}}}
	d.plan.Tasks, d.retried = 0, true
}

// newStep begins a short one that leaves an output of up to a size, and a file that no later step may get.
func (d *draft) newStep(name string, largest int64, needs ...history.Need) *draft {
	c := d.caller
	step := c.newDraft(history.StepName(d.name, name), d.shape)
	step.spec.Queue, step.spec.Priority, step.spec.Resources.Cpus = d.spec.Queue, d.spec.Priority, stepCPUs
	step.task.IsStep, step.task.For, step.task.PrintBytes = true, 50*time.Millisecond+c.upTo(400*time.Millisecond), 200
	step.task.Leaves = []history.PlannedFile{{Path: "out/result", Size: c.someSize(largest), Declared: true}, {Path: "scratch/notes", Size: 200}}
	step.plan.Workflow, step.plan.Needs, step.plan.Schedule = d.name, needs, d.plan.Schedule

	asked := &api.Step{Name: name, Spec: step.spec}
	for _, need := range needs {
		asked.Needs = append(asked.Needs, &api.Need{Step: need.Step, Condition: need.Condition})
	}
	workflow := d.spec.GetWorkflow()
	workflow.Steps, d.plan.Steps = append(workflow.Steps, asked), append(d.plan.Steps, name)
	return step
}

func (d *draft) finishSteps(steps ...*draft) {
	for _, step := range steps {
		d.steps = append(d.steps, step.finish())
		d.cost += step.cost
	}
}

// bePipeline makes a step that lists some items, an array with a task for each, and a step that reads the outputs of both.
func bePipeline(d *draft, largestOutput int64) {
	d.beWorkflow()
	items := 1 + d.caller.random.Int64N(3)
	extract := d.newStep("extract", largestOutput)
	extract.task.Leaves = append(extract.task.Leaves, history.PlannedFile{Path: itemsFile, Size: items * content.LineBytes, Declared: true})
	score := d.newStep("score", largestOutput, history.Need{Step: "extract"})
	score.spec.Array, score.plan.Items, score.plan.Tasks = &api.Array{Input: "inputs/extract/" + itemsFile}, itemsFile, items
	report := d.newStep("report", largestOutput, history.Need{Step: "extract"}, history.Need{Step: "score"})
	d.finishSteps(extract, score, report)
}

// beBrokenPipeline makes an array of which one task most often fails until it is retried, and a step for each way that it can end.
func beBrokenPipeline(d *draft) {
	const largestOutput = 5000
	d.beWorkflow()
	prepare := d.newStep("prepare", largestOutput)
	load := d.newStep("load", largestOutput, history.Need{Step: "prepare"})
	load.array(2)
	if d.caller.chance(0.8) {
		load.task.Failures, load.task.OnlyFailing, load.plan.Expect, d.plan.Expect = 1, "2", 0, 0
	}
	publish := d.newStep("publish", largestOutput, history.Need{Step: "load"})
	alert := d.newStep("alert", largestOutput, history.Need{Step: "load", Condition: api.Dependency_FAILURE})
	tidy := d.newStep("tidy", largestOutput, history.Need{Step: "load", Condition: api.Dependency_ANY}, history.Need{Step: "publish", Condition: api.Dependency_ANY})
	d.finishSteps(prepare, load, publish, alert, tidy)
}
