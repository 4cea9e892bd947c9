package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"example.com/jobtracker/internal/cli/bench"
)

// contender is a command that writes its result to "out" in the working folder.
type contender struct {
	name  string
	argv  []string
	env   []string
	check func(out string) error
}

func shell(name, script string, check func(string) error) contender {
	return contender{name: name, argv: []string{"sh", "-c", script}, check: check}
}

// jobs returns a streaming job as a contender on the local runner, and on the cluster if there is one.
func (b *benchmark) jobs(check func(string) error, args ...string) []contender {
	argv := slices.Concat([]string{b.binary, "streaming", "-output", "out"}, args)
	jobs := []contender{{name: "local runner", argv: slices.Concat(argv, []string{"-jt", "local"}), check: check}}
	if os.Getenv("JOBTRACKER_SERVERS") != "" {
		jobs = append(jobs, contender{name: "cluster", argv: argv, check: check})
	}
	return jobs
}

// hadoop returns a streaming job on Hadoop's local runner, if a class path was given. In args, generic
// options come first.
func (b *benchmark) hadoop(check func(string) error, args ...string) []contender {
	if b.hadoopClassPath == "" {
		return nil
	}
	java := []string{"java", "-cp", b.hadoopClassPath, "org.apache.hadoop.streaming.HadoopStreaming", "-D", "hadoop.tmp.dir=" + b.path("hadoop")}
	return []contender{{name: "Hadoop, local", argv: slices.Concat(java, args, []string{"-output", "out"}), check: check}}
}

func (b *benchmark) path(name string) string { return filepath.Join(b.dir, name) }

// once runs and checks a contender. It returns the time taken and the largest process's peak memory.
func (b *benchmark) once(ctx context.Context, c contender) (seconds, peakMiB float64, err error) {
	if err := os.RemoveAll(b.path("out")); err != nil {
		return 0, 0, err
	}
	cmd := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Dir, cmd.Env = b.dir, slices.Concat(os.Environ(), []string{"LC_ALL=C", "TMPDIR=" + b.dir}, c.env)
	start := time.Now()
	output, err := cmd.CombinedOutput()
	seconds = time.Since(start).Seconds()
	if err != nil {
		return 0, 0, fmt.Errorf("%s: %w\n%s", c.name, err, output)
	}
	if err := c.check(b.path("out")); err != nil {
		return 0, 0, fmt.Errorf("%s gave a wrong output: %w", c.name, err)
	}
	peakMiB = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	if runtime.GOOS == "darwin" { // which counts bytes, not KiB
		peakMiB /= 1024
	}
	return seconds, peakMiB, nil
}

func spread(samples []float64, verb, unit string) string {
	s := bench.Summarize(samples)
	return fmt.Sprintf(verb+unit+" ("+verb+" to "+verb+")", s.Median, s.Min, s.Max)
}

// race prints each contender's time and, if the first is a peer, how much faster each other is in the same round.
func (b *benchmark) race(ctx context.Context, title string, runs int, hasPeer bool, contenders []contender) ([][]float64, error) {
	fmt.Printf("\n%s\n", title)
	times := make([][]float64, len(contenders))
	for range runs {
		for i, c := range contenders {
			seconds, _, err := b.once(ctx, c)
			if err != nil {
				return nil, err
			}
			times[i] = append(times[i], seconds)
		}
	}
	for i, c := range contenders {
		fmt.Printf("  %-16s %s", c.name, spread(times[i], "%.3f", " s"))
		if hasPeer && i > 0 {
			var ratios []float64
			for round := range runs {
				ratios = append(ratios, times[0][round]/times[i][round])
			}
			fmt.Printf("   %s", spread(ratios, "%.2f", " times as fast"))
		}
		fmt.Println()
	}
	return times, nil
}

// taskMemory runs a local job one task at a time, so that the process's peak is a task's.
func (b *benchmark) taskMemory(ctx context.Context, local contender) error {
	local.env = []string{"GOMAXPROCS=1"}
	_, peak, err := b.once(ctx, local)
	if err == nil {
		fmt.Printf("  %-16s %.0f MiB at most, with a sort buffer of 100 MiB\n", "one task", peak)
	}
	return err
}
