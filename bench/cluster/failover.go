//go:build linux

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/cli/bench"
)

const (
	retryPause = 2 * time.Millisecond
	// settleFor lets a restarted server catch up. Chance is added, so that no stop keeps step with a heartbeat.
	settleFor = 600 * time.Millisecond
)

func measureFailover(ctx context.Context, s *session) error {
	c := s.cluster.(replicated)
	throughFollower := func(leader int) (func() error, func()) {
		caller := c.submission((leader + 1) % servers).caller()
		return func() error {
			return loop.Until(ctx, retryPause, func() error { return caller.call(failoverCallTimeout) })
		}, caller.close
	}
	kills := 7
	if s.system.slow {
		kills = 5
	}
	err := s.sample(killRow, kills, func() (float64, error) {
		return withLeader(ctx, c, throughFollower, func(leader int, submit func() error) (float64, error) {
			return bench.Millis(func() error { return errors.Join(c.stop(ctx, leader, syscall.SIGKILL), submit()) })
		})
	})
	if err != nil || s.system.name == nomadName { // Nomad hands nothing over on SIGTERM, by default
		return err
	}
	plannedStops := func(row string, via submitter) error {
		return s.sample(row, 5, func() (float64, error) {
			return withLeader(ctx, c, via, func(leader int, submit func() error) (float64, error) {
				return longestGap(submit, func() error { return c.stop(ctx, leader, syscall.SIGTERM) })
			})
		})
	}
	if err := plannedStops(stopRow, throughFollower); err != nil {
		return err
	}
	if o, ok := c.(*ours); ok {
		return plannedStops(stopSDKRow, func(int) (func() error, func()) { return func() error { return o.jobs.Submit(ctx) }, func() {} })
	}
	return nil
}

// submitter returns a function that keeps trying one submission until it is acknowledged.
type submitter func(leader int) (submit func() error, done func())

// withLeader takes a measure that stops the leader of a healthy cluster, and then starts that server again.
func withLeader(ctx context.Context, c replicated, via submitter, measure func(leader int, submit func() error) (float64, error)) (float64, error) {
	for server := range servers {
		if err := loop.Until(ctx, 50*time.Millisecond, func() error { return c.submission(server).into(new(any)) }); err != nil {
			return 0, err
		}
	}
	if !loop.Sleep(ctx, settleFor+rand.N(settleFor/2)) {
		return 0, ctx.Err()
	}
	leader, err := c.leader(ctx)
	if err != nil {
		return 0, err
	}
	submit, done := via(leader)
	defer done()
	if err := submit(); err != nil {
		return 0, err
	}
	millis, err := measure(leader, submit)
	if err != nil {
		return 0, err
	}
	return millis, c.restart(ctx, leader)
}

// longestGap submits without pause through an event and a few times more, and returns the most
// milliseconds between two acknowledgements.
func longestGap(submit, event func() error) (longest float64, err error) {
	const afterwards = 20
	over := make(chan error, 1)
	go func() { over <- event() }()
	for left := afterwards; left > 0 && err == nil; {
		var took float64
		took, err = bench.Millis(submit)
		longest = max(longest, took)
		if len(over) > 0 { // the event has ended
			left--
		}
	}
	return longest, errors.Join(err, <-over)
}
