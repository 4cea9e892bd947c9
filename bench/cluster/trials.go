//go:build linux

package main

import (
	"context"
	"log"
	"math"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/cli/bench"
)

const (
	jobsTrial        = "jobs"
	submissionsTrial = "submissions"
	failoverTrial    = "failover"
	blockedTrial     = "blocked"
	steadyTrial      = "steady"

	connections = 256
	roundLength = 2 * time.Second
	// batchesPerRound keeps all rounds together under the servers' limit of unfinished jobs.
	batchesPerRound = 300
)

// trial is the measures that share one fresh cluster.
type trial struct {
	name    string
	workers bool
	run     func(context.Context, *session) error
}

var trials = []trial{
	{jobsTrial, true, measureJobs},
	{submissionsTrial, false, measureSubmissions},
	{failoverTrial, false, measureFailover},
	{blockedTrial, true, measureBesideBlockedJobs},
	{steadyTrial, true, measureSteady},
}

// session is one trial of one system.
type session struct {
	options
	system  system
	cluster cluster
	results *results
}

func (s *session) record(row string, samples ...float64) {
	value := bench.Summarize(samples)
	log.Printf("%s: %s: %s", s.system.name, titleOf(row), spread(value))
	s.results.set(row, s.system.name, value)
}

func (s *session) sample(row string, rounds int, measure func() (float64, error)) error {
	if s.rounds > 0 {
		rounds = s.rounds
	}
	var samples []float64
	for range rounds {
		value, err := measure()
		if err != nil {
			return err
		}
		samples = append(samples, value)
	}
	s.record(row, samples...)
	return nil
}

// sampleLatency takes each round's median, so that the range shows how well that repeats.
func (s *session) sampleLatency(ctx context.Context, row string, call func() error) error {
	return s.sample(row, 5, func() (float64, error) {
		round, err := bench.Latency(ctx, 200, 400*time.Millisecond, call)
		return round.Median, err
	})
}

// memory returns each server's resident bytes.
func (s *session) memory() (resident []float64, err error) {
	for _, pid := range s.cluster.(served).serverPIDs() {
		bytes, err := residentBytes(pid)
		if err != nil {
			return nil, err
		}
		resident = append(resident, bytes)
	}
	return resident, nil
}

func measureJobs(ctx context.Context, s *session) error {
	r := s.cluster.(runner)
	if _, hasServers := s.cluster.(served); hasServers {
		if err := r.runJob(ctx, 1); err != nil { // the first is slower everywhere
			return err
		}
		if !loop.Sleep(ctx, 2*time.Second) {
			return ctx.Err()
		}
		resident, err := s.memory()
		if err != nil {
			return err
		}
		for i := range resident {
			resident[i] /= 1 << 20
		}
		s.record(idleRow, resident...)
		if err := s.sampleLatency(ctx, jobRow, func() error { return r.runJob(ctx, 1) }); err != nil {
			return err
		}
	}
	return s.sample(tasksRow, 3, func() (float64, error) {
		took, err := bench.Millis(func() error { return r.runJob(ctx, s.system.tasks) })
		return float64(s.system.tasks) * 1000 / took, err
	})
}

// submitters returns how many callers a system gets, and a function that submits as one of them.
func (s *session) submitters(ctx context.Context) (count int, submit func(caller int) error, done func(), err error) {
	if slurm, ok := s.cluster.(*slurm); ok {
		return slots, func(int) error { _, err := slurm.submit(ctx, "--hold"); return err }, func() {}, nil
	}
	c := s.cluster.(replicated)
	leader, err := c.leader(ctx)
	if err != nil {
		return 0, nil, nil, err
	}
	callers := make([]*caller, connections)
	for i := range callers {
		callers[i] = c.submission(leader).caller()
	}
	done = func() {
		for _, caller := range callers {
			caller.close()
		}
	}
	return connections, func(i int) error { return callers[i].call(callTimeout) }, done, nil
}

func measureSubmissions(ctx context.Context, s *session) error {
	callers, submit, done, err := s.submitters(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := s.sampleLatency(ctx, submissionRow, func() error { return submit(0) }); err != nil {
		return err
	}
	// Connections are made, and their memory is taken, before anything is counted.
	if _, _, err := (bench.Load{Callers: callers, Calls: math.MaxInt, For: roundLength / 4}).Run(ctx, submit); err != nil {
		return err
	}
	before, err := s.memory()
	if err != nil {
		return err
	}
	waiting := 0
	rate := func(load bench.Load, jobsPerCall int, call func(int) error) func() (float64, error) {
		return func() (float64, error) {
			calls, perSecond, err := load.Run(ctx, call)
			waiting += calls * jobsPerCall
			return perSecond * float64(jobsPerCall), err
		}
	}
	if err := s.sample(submissionsRow, 3, rate(bench.Load{Callers: callers, Calls: math.MaxInt, For: roundLength}, 1, submit)); err != nil {
		return err
	}
	switch c := s.cluster.(type) {
	case *etcd:
		return nil // it keeps no jobs
	case *ours:
		batch := func(int) error { return c.jobs.SubmitBatch(ctx, bench.BatchSize, c.jobs.NoOp) }
		load := bench.Load{Callers: 4, Calls: batchesPerRound * 3 / max(3, s.rounds), For: roundLength}
		if err := s.sample(batchesRow, 3, rate(load, bench.BatchSize, batch)); err != nil {
			return err
		}
	}
	after, err := s.memory()
	if err != nil {
		return err
	}
	for i := range after {
		after[i] = (after[i] - before[i]) / float64(waiting) / 1024
	}
	s.record(memoryRow, after...)
	s.record(waitingRow, float64(waiting))
	return nil
}

func measureBesideBlockedJobs(ctx context.Context, s *session) error {
	jobs := s.cluster.(*ours).jobs
	queues := []*api.Queue{{Name: "default"}, {Name: "full", MaxRunningJobs: 1}}
	if _, err := jobs.Client.ApplyQueues(ctx, &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues}}); err != nil {
		return err
	}
	// The first runs and blocks the rest, each of which has a size of its own.
	memory := int64(64 << 20)
	err := jobs.SubmitBatch(ctx, 100_001, func() *api.SubmitJobRequest {
		memory++
		request := jobs.NoOp()
		request.Spec.Queue, request.Spec.Resources = "full", &api.Resources{MemoryBytes: memory}
		request.Spec.GetCommand().Argv = []string{"sleep", "600"}
		return request
	})
	if err != nil {
		return err
	}
	return s.sampleLatency(ctx, blockedRow, func() error { return jobs.Run(ctx, 1, 0, nil) })
}
