//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/cli/bench"
)

// logsQuiet is longer than a node waits between uploads, and shorter than a segment waits for its seal, which adds bytes too.
const logsQuiet = 1500 * time.Millisecond

// lines times an array whose tasks each print a line. The programs take turns, and at going first too.
func (b *benchmark) lines(ctx context.Context) error {
	fmt.Printf("\n%s tasks that print a line: medians (least to most) of %d rounds\n", bench.Figure(float64(b.lineTasks)), b.rounds)
	var ours, earlier, ratios, delays []float64
	turns := []func() error{func() error {
		rate, delay, err := b.printLines(ctx, b.binary, true)
		ours, delays = append(ours, rate), append(delays, delay.Seconds())
		return err
	}}
	if b.before != "" {
		turns = append(turns, func() error {
			rate, _, err := b.printLines(ctx, b.before, false)
			earlier = append(earlier, rate)
			return err
		})
	}
	for round := range b.rounds {
		for i := range turns {
			if err := turns[(round+i)%len(turns)](); err != nil {
				return err
			}
		}
	}
	fmt.Printf("  %-18s %s tasks a second\n", "with the store", spread(bench.Summarize(ours)))
	if b.before != "" {
		for round := range b.rounds {
			ratios = append(ratios, 100*ours[round]/earlier[round])
		}
		fmt.Printf("  %-18s %s tasks a second\n", "before", spread(bench.Summarize(earlier)))
		fmt.Printf("  %-18s %s %% of that in the same round\n", "the store keeps", spread(bench.Summarize(ratios)))
	}
	fmt.Printf("  %-18s %s s after the job's end\n", "logs in the store", spread(bench.Summarize(delays)))
	return nil
}

func (b *benchmark) printLines(ctx context.Context, binary string, hasStore bool) (rate float64, delay time.Duration, _ error) {
	err := b.trial(ctx, binary, func(ctx context.Context, c *cluster) error {
		id, took, err := c.runJob(ctx, "--array", fmt.Sprint("1-", b.lineTasks), "--", "printenv", "JOBTRACKER_TASK_INDEX")
		if err != nil {
			return err
		}
		rate = float64(b.lineTasks) / took.Seconds()
		if hasStore {
			if delay, err = c.awaitLogs(ctx); err != nil {
				return err
			}
			c.killNodes()
		}
		var logs strings.Builder
		if _, err := c.command(ctx, nil, &logs, "job", "logs", id); err != nil {
			return err
		}
		return checkLines(logs.String(), b.lineTasks)
	})
	return rate, delay, err
}

// awaitLogs returns how long the store's logs went on growing. That they are whole by then shows once the nodes are gone.
func (c *cluster) awaitLogs(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	var size int64
	var grew time.Duration
	for size == 0 || time.Since(began) < grew+logsQuiet {
		status, err := c.sdk.Status(ctx, nil)
		if err != nil {
			return 0, err
		}
		if stored := status.GetStore().GetLogBytes(); stored != size {
			size, grew = stored, time.Since(began)
		}
		loop.Sleep(ctx, 20*time.Millisecond)
	}
	return grew, nil
}

// checkLines wants each task's index once, with or without a label in front.
func checkLines(logs string, tasks int) error {
	seen := map[int]bool{}
	for line := range strings.Lines(logs) {
		line = strings.TrimSpace(line)
		index, _ := strconv.Atoi(line[strings.LastIndexAny(line, " \t")+1:])
		if index < 1 || index > tasks || seen[index] {
			return fmt.Errorf("the logs have the line %.100q, which is repeated or wrong", line)
		}
		seen[index] = true
	}
	if len(seen) != tasks {
		return fmt.Errorf("the logs have %d lines of %d", len(seen), tasks)
	}
	return nil
}

// fetch times the fetching of arrays whose tasks each leave a small file.
func (b *benchmark) fetch(ctx context.Context) error {
	fmt.Printf("\nTasks with a small result each\n")
	for _, tasks := range b.fetchTasks {
		if err := b.trial(ctx, b.binary, func(ctx context.Context, c *cluster) error { return c.fetchArray(ctx, tasks) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) fetchArray(ctx context.Context, tasks int64) error {
	id, took, err := c.runJob(ctx, "--array", fmt.Sprint("1-", tasks), "--output", "result", "--", "sh", "-c", `echo "$JOBTRACKER_TASK_INDEX" >result`)
	if err != nil {
		return err
	}
	c.killNodes()
	fetching, err := c.command(ctx, nil, nil, "job", "fetch", id, "--to", "fetched")
	if err != nil {
		return err
	}
	for index := int64(1); index <= tasks; index++ {
		text, err := os.ReadFile(filepath.Join(c.path("fetched"), fmt.Sprint(index), "result"))
		if err != nil || string(text) != fmt.Sprintln(index) {
			return errors.Join(fmt.Errorf("the result of task %d is %.100q", index, text), err)
		}
	}
	if files := countFiles(c.path("fetched")); files != tasks {
		return fmt.Errorf("%d files were fetched for %d tasks", files, tasks)
	}
	var onServers []int64
	for _, server := range c.Servers {
		onServers = append(onServers, countFiles(server.Dir))
	}
	fmt.Printf("  %-8s ran at %s a second; fetched in %.2f s, %s µs each, by a client of %d MiB; files in each server's folder: %v\n",
		bench.Figure(float64(tasks)), bench.Figure(float64(tasks)/took.Seconds()), fetching.took.Seconds(),
		bench.Figure(float64(fetching.took.Microseconds())/float64(tasks)), fetching.peakBytes>>20, onServers)
	return nil
}

func countFiles(dir string) (files int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error { // A server may delete some meanwhile.
		if err == nil && !entry.IsDir() {
			files++
		}
		return nil
	})
	return files
}
