package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

// Submit a command, wait for it and read what it printed.
func Example() {
	ctx := context.Background()
	c, err := client.New(client.ConfigFromEnv())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	submitted, err := c.Submit(ctx, &api.SubmitJobRequest{Spec: &api.JobSpec{
		Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"echo", "hello"}}},
	}})
	if err != nil {
		log.Panic(err)
	}
	job, err := c.Wait(ctx, submitted.Job.Id, nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(job.State)

	for task, err := range c.Tasks(ctx, &api.ListTasksRequest{JobId: job.Id}) {
		if err != nil {
			log.Panic(err)
		}
		latest := task.Attempts[len(task.Attempts)-1]
		if _, err := io.Copy(os.Stdout, c.Log(ctx, &api.ReadLogRequest{AttemptId: latest.Id})); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// SUCCEEDED
	// hello
}

// An error matches both its reason and its class.
func ExampleError() {
	c, err := client.New(client.ConfigFromEnv())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	_, err = c.Submit(context.Background(), &api.SubmitJobRequest{Spec: &api.JobSpec{
		Queue: "no-such-queue",
		Kind:  &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}},
	}})
	fmt.Println(errors.Is(err, client.ErrUnknownQueue), errors.Is(err, client.ErrRefused), errors.Is(err, client.ErrOutcomeUnknown))
	// Output: true true false
}

// Watching from a status's cursor misses nothing that happens after it.
func ExampleClient_Watch() {
	ctx := context.Background()
	c, err := client.New(client.ConfigFromEnv())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	status, err := c.Status(ctx, nil)
	if err != nil {
		log.Panic(err)
	}
	submitted, err := c.Submit(ctx, &api.SubmitJobRequest{Spec: &api.JobSpec{
		Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"false"}}},
	}})
	if err != nil {
		log.Panic(err)
	}
	for event, err := range c.Watch(ctx, &api.WatchEventsRequest{After: status.Cursor}) {
		if err != nil {
			log.Panic(err)
		}
		if event.JobId == submitted.Job.Id && event.State.Ended() {
			fmt.Println(event.Type, event.State)
			break
		}
	}
	// Output: JOB_UPDATED FAILED
}
