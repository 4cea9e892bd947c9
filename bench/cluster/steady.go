//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/cli/bench"
)

// busyLoop keeps a CPU busy for a fraction of a second.
const busyLoop = `i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done`

// measureSteady counts the elections while every slot runs a busy task and 256 callers submit as fast as
// they can. No fault is caused, so there should be none.
func measureSteady(ctx context.Context, s *session) error {
	o := s.cluster.(*ours)
	first, err := o.term(ctx)
	if err != nil {
		return err
	}
	request := o.jobs.NoOp()
	request.Spec.GetCommand().Argv = []string{"sh", "-c", busyLoop}
	request.Spec.Array = &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: 1_000_000}}}
	busy, err := o.jobs.Client.Submit(ctx, request)
	if err != nil {
		return err
	}

	load := &churn{jobs: o.jobs}
	load.jobs.Hold = true
	start := time.Now()
	stopWatching := loop.Start(ctx, func(ctx context.Context) {
		for loop.Sleep(ctx, 15*time.Second) {
			if term, err := o.term(ctx); err == nil {
				log.Printf("%.0f s of %.0f: %d submissions, %d failed calls, %d elections",
					time.Since(start).Seconds(), s.steadyFor.Seconds(), load.accepted.Load(), load.failed.Load(), term-first)
			}
		}
	})
	took, err := bench.Millis(func() error {
		_, _, err := bench.Load{Callers: connections, Calls: math.MaxInt, For: s.steadyFor}.Run(ctx, func(caller int) error { return load.step(ctx, caller) })
		return err
	})
	stopWatching()

	last, termErr := o.term(ctx)
	job, jobErr := o.jobs.Client.Job(ctx, &api.GetJobRequest{Id: busy.Job.Id})
	if err := errors.Join(err, termErr, jobErr); err != nil {
		return err
	}
	s.record(steadyMinutesRow, took/60_000)
	s.record(steadyRateRow, float64(load.accepted.Load())*1000/took)
	s.record(steadyTasksRow, float64(job.Stages[0].Succeeded))
	s.record(steadyFailedRow, float64(load.failed.Load()))
	s.record(electionsRow, float64(last-first))
	if job.State != api.Job_RUNNING || job.Stages[0].Succeeded == 0 {
		return fmt.Errorf("the tasks were not busy throughout: their job is %s", job.State)
	}
	if last != first {
		return fmt.Errorf("the term went from %d to %d", first, last)
	}
	return nil
}

// churn submits held jobs and kills them soon after, so that it never meets the limit of unfinished jobs.
type churn struct {
	jobs             bench.Jobs
	ids              [connections][]string
	accepted, failed atomic.Int64
}

// step counts a call that failed for the moment, and carries on.
func (c *churn) step(ctx context.Context, caller int) (err error) {
	const killEvery = 100
	if ids := &c.ids[caller]; len(*ids) == killEvery {
		if _, err = c.jobs.Client.Kill(ctx, &api.KillJobsRequest{Ids: *ids}); err == nil {
			*ids = nil
		}
	} else {
		var response *api.SubmitJobResponse
		if response, err = c.jobs.Client.Submit(ctx, c.jobs.NoOp()); err == nil {
			*ids = append(*ids, response.Job.Id)
			c.accepted.Add(1)
		}
	}
	if errors.Is(err, client.ErrTryAgain) || errors.Is(err, client.ErrOutcomeUnknown) {
		if c.failed.Add(1) == 1 {
			log.Printf("the first failed call: %v", err)
		}
		return nil
	}
	return err
}

// term returns the highest Raft term of any server, which every election raises.
func (o *ours) term(ctx context.Context) (highest uint64, err error) {
	for _, server := range o.Servers {
		config := o.ClientConfig()
		config.Servers, config.Pinned, config.RetryFor = []string{server.Address}, true, callTimeout
		c, err := client.New(config)
		if err != nil {
			return 0, err
		}
		answer, err := c.Server(ctx)
		c.Close()
		if err != nil {
			return 0, errors.Join(err, server.Crash())
		}
		highest = max(highest, answer.Server.Term)
	}
	return highest, nil
}
