package workload

import (
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/testtask"
)

const (
	callsFile = "masters"
	// masterCPUs is so small that the masters of a queue still leave room for a container when its maximum is lowered.
	masterCPUs = 0.25
)

// beApplication makes a master that has a few containers succeed, and then finishes.
func beApplication(d *draft) {
	c := d.caller
	plan := &testtask.Application{
		Calls: c.path(callsFile), Workers: 1 + c.random.Int64N(4), CPUs: oneOf(c.random, 0.5, 1), Extras: c.chance(0.5), Silent: c.chance(0.5),
		Outcome: oneOf(c.random, api.Job_SUCCEEDED, api.Job_SUCCEEDED, api.Job_SUCCEEDED, api.Job_FAILED),
	}
	d.task.Application, d.task.For = plan, 200*time.Millisecond+c.upTo(600*time.Millisecond)
	d.spec.Resources.Cpus = masterCPUs
	d.spec.Kind = &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_Command{
		Command: &api.Command{Argv: []string{c.rig.Config.Binary, testtask.Mode, testtask.Master, d.name}},
	}}}
	d.plan.Tasks, d.plan.ContainerCPUs, d.plan.Expect = 0, plan.CPUs, plan.Outcome
	d.cost = float64(plan.Workers+3) * (plan.CPUs + masterCPUs) * d.task.For.Seconds()
}

// beFlakyApplication makes one whose first master exits without finishing, and now and then the second too.
func beFlakyApplication(d *draft) {
	beApplication(d)
	d.spec.Retries, d.task.Failures, d.cost = 1, 1, 2*d.cost
	if d.caller.chance(0.25) {
		d.task.Failures, d.plan.Expect = 1000, api.Job_FAILED
	}
}
