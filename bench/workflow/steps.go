//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

const passedFile = "note"

func command(argv ...string) *api.JobSpec {
	return &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: argv}}}
}

func stepName(position int) string { return fmt.Sprint("step-", position) }

// newStep makes one that leaves passedFile.
func newStep(position int, spec *api.JobSpec, needs ...int) *api.Step {
	spec.Outputs = []string{passedFile}
	step := &api.Step{Name: stepName(position), Spec: spec}
	for _, need := range needs {
		step.Needs = append(step.Needs, &api.Need{Step: stepName(need)})
	}
	return step
}

func writing(text string) *api.JobSpec {
	return command("sh", "-c", `printf %s "$0" >`+passedFile, text)
}

func copyingFrom(position int) *api.JobSpec {
	return command("cp", "inputs/"+stepName(position)+"/"+passedFile, passedFile)
}

// chainOf passes a text from each step to the next.
func chainOf(size int, text string) []*api.Step {
	steps := []*api.Step{newStep(0, writing(text))}
	for position := 1; position < size; position++ {
		steps = append(steps, newStep(position, copyingFrom(position-1), position-1))
	}
	return steps
}

// fanOf has a first step, a last one, and all the others side by side between them.
func fanOf(size int, text string) []*api.Step {
	steps := []*api.Step{newStep(0, writing(text))}
	var middle []int
	for position := 1; position < size-1; position++ {
		steps, middle = append(steps, newStep(position, copyingFrom(0), 0)), append(middle, position)
	}
	return append(steps, newStep(size-1, copyingFrom(1), middle...))
}

func (c *cluster) submit(ctx context.Context, steps []*api.Step) (id string, _ error) {
	response, err := c.sdk.Submit(ctx, &api.SubmitJobRequest{Spec: &api.JobSpec{Kind: &api.JobSpec_Workflow{Workflow: &api.Workflow{Steps: steps}}}})
	return response.GetJob().GetId(), err
}

// accept times the call that submits a large workflow.
func (b *benchmark) accept(ctx context.Context, c *cluster) error {
	fmt.Printf("\nA workflow of %s steps is accepted: medians (least to most) of %d rounds\n", count(b.steps), b.rounds)
	for _, shape := range []struct {
		name  string
		steps []*api.Step
	}{{"a chain", chainOf(b.steps, "text")}, {"a wide graph", fanOf(b.steps, "text")}} {
		var times []time.Duration
		for range b.rounds {
			began := time.Now()
			id, err := c.submit(ctx, shape.steps)
			if err != nil {
				return err
			}
			times = append(times, time.Since(began))
			if err := c.stopWorkflow(ctx, id, b.steps); err != nil {
				return err
			}
		}
		fmt.Printf("  %-14s %s\n", shape.name, spread(times))
	}
	return nil
}

// stopWorkflow leaves the cluster idle for the next round, and checks that all steps were there.
func (c *cluster) stopWorkflow(ctx context.Context, id string, steps int) error {
	results, err := c.sdk.Kill(ctx, &api.KillJobsRequest{Ids: []string{id}})
	if err != nil {
		return err
	} else if err := client.ResultError(results[0]); err != nil {
		return err
	}
	job, err := c.sdk.Wait(ctx, id, nil)
	if err == nil && len(job.GetSteps()) != steps {
		return fmt.Errorf("%s has %d steps of %d", id, len(job.GetSteps()), steps)
	}
	return err
}

// chain times a workflow from its submission until its client hears of its end.
func (b *benchmark) chain(ctx context.Context, c *cluster) error {
	fmt.Printf("\nA chain of %s steps that each copy the last one's small file: median (least to most) of %d rounds\n", count(b.chainSteps), b.rounds)
	var times []time.Duration
	for range b.rounds {
		text := rand.Text()
		steps := chainOf(b.chainSteps, text)
		began := time.Now()
		id, err := c.submit(ctx, steps)
		if err != nil {
			return err
		}
		job, err := c.sdk.Wait(ctx, id, nil)
		if err != nil {
			return err
		}
		times = append(times, time.Since(began))
		if job.GetState() != api.Job_SUCCEEDED {
			return fmt.Errorf("%s ended as %s: %s", id, job.GetState(), job.GetDiagnostics())
		}
		if err := c.expectOutput(ctx, id+"/"+stepName(b.chainSteps-1), text); err != nil {
			return err
		}
	}
	fmt.Printf("  %-14s %s\n", "to its end", spread(times))
	return nil
}

func (c *cluster) expectOutput(ctx context.Context, step, want string) error {
	file, err := c.sdk.OpenResult(ctx, step, 0, passedFile)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(file)
	if err == nil && string(text) != want {
		return fmt.Errorf("%s left %.100q, and the first step wrote %q", step, text, want)
	}
	return err
}
