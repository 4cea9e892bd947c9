//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/bench"
)

const (
	submitPause = 20 * time.Millisecond
	idleTime    = 3 * time.Second
)

// pipe times `run` from its start to its exit, in each direction.
func (b *benchmark) pipe(ctx context.Context) error {
	fmt.Printf("\nrun as a pipe\n")
	for _, way := range []struct {
		name string
		pass func(context.Context, *cluster, int64) (sum string, _ cost, _ error)
	}{{"out of run", b.pipeOut}, {"into run -i", b.pipeIn}} {
		for _, size := range b.pipeSizes {
			err := b.trial(ctx, b.binary, func(ctx context.Context, c *cluster) error {
				sum, spent, err := way.pass(ctx, c, size)
				if err != nil {
					return err
				}
				if err := expectEmitted(sum, size); err != nil {
					return err
				}
				fmt.Printf("  %-8s %-12s %s; %s\n", units.Bytes(size), way.name, speed(size, spent.took), c.memory(spent))
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *benchmark) pipeOut(ctx context.Context, c *cluster, size int64) (string, cost, error) {
	var sum summer
	spent, err := c.command(ctx, nil, &sum, "run", "--", b.self, emitMode, fmt.Sprint(size))
	return sum.String(), spent, err
}

func (b *benchmark) pipeIn(ctx context.Context, c *cluster, size int64) (string, cost, error) {
	input, writer, err := os.Pipe()
	if err != nil {
		return "", cost{}, err
	}
	var writing sync.WaitGroup
	defer writing.Wait()
	defer input.Close()
	writing.Go(func() {
		defer writer.Close()
		_ = emit(writer, size) // It fails only if the command has.
	})
	var sum strings.Builder
	spent, err := c.command(ctx, input, &sum, "run", "-i", "--", b.self, sumMode)
	return strings.TrimSpace(sum.String()), spent, err
}

// result times one large file on its way in and out, and the submissions that go on meanwhile.
func (b *benchmark) result(ctx context.Context) error {
	fmt.Printf("\nA result of %s\n", units.Bytes(b.resultSize))
	return b.trial(ctx, b.binary, func(ctx context.Context, c *cluster) error {
		// The task only moves the file, so that its time is the store's.
		if err := writeEmitted(c.path("large"), b.resultSize); err != nil {
			return err
		}
		firstTerm, err := c.term(ctx)
		if err != nil {
			return err
		}
		var id string
		for _, step := range []struct {
			name string
			do   func() (string, error)
		}{
			{"idle", func() (string, error) {
				loop.Sleep(ctx, idleTime)
				return c.memory(cost{}), nil
			}},
			{"stored", func() (_ string, err error) {
				var took time.Duration
				id, took, err = c.runJob(ctx, "--output", "result", "--", "mv", c.path("large"), "result")
				return speed(b.resultSize, took) + "; " + c.memory(cost{}), err
			}},
			{"fetched", func() (string, error) {
				spent, err := c.command(ctx, nil, nil, "job", "fetch", id, "--to", "fetched")
				return speed(b.resultSize, spent.took) + "; " + c.memory(spent), err
			}},
		} {
			stopSubmitting := c.keepSubmitting(ctx)
			figures, err := step.do()
			latency, failure := stopSubmitting()
			if err = errors.Join(err, failure); err != nil {
				return err
			}
			fmt.Printf("  %-8s %s\n  %-8s %s\n", step.name, figures, "", latency)
		}
		lastTerm, err := c.term(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("  elections: %d\n", lastTerm-firstTerm)
		return expectEmittedFile(c.path("fetched/result"), b.resultSize)
	})
}

// keepSubmitting submits held jobs, one after another, until stop describes how long they took.
func (c *cluster) keepSubmitting(ctx context.Context) (stop func() (string, error)) {
	jobs := bench.Jobs{Client: c.sdk, Hold: true}
	var millis []float64
	var failure error
	stopLoop := loop.Start(ctx, func(ctx context.Context) {
		for {
			took, err := bench.Millis(func() error { return jobs.Submit(ctx) })
			millis, failure = append(millis, took), err
			if err != nil || !loop.Sleep(ctx, submitPause) {
				return
			}
		}
	})
	return func() (string, error) {
		stopLoop()
		slices.Sort(millis)
		summary := bench.Summarize(millis)
		return fmt.Sprintf("%d submissions meanwhile, ms: median %s, 99%% %s, most %s",
			len(millis), bench.Figure(summary.Median), bench.Figure(millis[len(millis)*99/100]), bench.Figure(summary.Max)), failure
	}
}

// writeEmitted syncs, so that the file's own pages are not written out during the trial.
func writeEmitted(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(emit(file, size), file.Sync(), file.Close())
}

func expectEmittedFile(path string, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sum, err := checksum(file)
	if err != nil {
		return err
	}
	return expectEmitted(sum, size)
}
