//go:build linux

// Command store measures logs, pipes and results through the command line, and checks every byte that it moves.
// Each trial gets a fresh, secure cluster of three servers on loopback.
//
//	go run ./bench/store -binary bin/jobtracker -before path/to/an/earlier/jobtracker
//	go run ./bench/store -only fetch -fetch-tasks 10000,100000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/executor"
)

type benchmark struct {
	// self is this program, which tasks run to make and to check bytes.
	binary, before, self, dir string
	limit                     time.Duration

	rounds, lineTasks     int
	pipeSizes, fetchTasks []int64
	resultSize            int64
}

var workloads = map[string]func(*benchmark, context.Context) error{
	"lines": (*benchmark).lines, "pipe": (*benchmark).pipe, "result": (*benchmark).result, "fetch": (*benchmark).fetch,
}

func main() {
	var err error
	if isTask(os.Args) {
		err = runTask(os.Args)
	} else {
		err = measure()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measure() error {
	b := benchmark{pipeSizes: []int64{256 << 20, 2 << 30}, resultSize: 2 << 30, fetchTasks: []int64{4_000, 40_000}}
	flag.StringVar(&b.binary, "binary", "bin/jobtracker", "the jobtracker program")
	flag.StringVar(&b.before, "before", "", "a jobtracker with no store, which takes turns with it in lines")
	flag.StringVar(&b.dir, "dir", os.TempDir(), "where to make the working folder, which needs five times the largest size")
	flag.DurationVar(&b.limit, "limit", 10*time.Minute, "the longest that one trial may take")
	flag.IntVar(&b.rounds, "rounds", 5, "turns of each program in lines")
	flag.IntVar(&b.lineTasks, "line-tasks", 5000, "tasks that print a line")
	flag.Func("pipe-sizes", "the `sizes` to pass through run (default 256M,2G)", func(text string) (err error) {
		b.pipeSizes, err = parseList(text, units.ParseBytes)
		return err
	})
	flag.Func("result-size", "the `size` of the large result (default 2G)", func(text string) (err error) {
		b.resultSize, err = units.ParseBytes(text)
		return err
	})
	flag.Func("fetch-tasks", "the `numbers` of tasks with a small result each (default 4000,40000)", func(text string) (err error) {
		b.fetchTasks, err = parseList(text, func(item string) (int64, error) { return strconv.ParseInt(item, 10, 64) })
		return err
	})
	only := flag.String("only", "lines,pipe,result,fetch", "the workloads to run")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("it takes only flags, not %q", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return b.run(ctx, units.List(*only))
}

func parseList(text string, parse func(string) (int64, error)) (values []int64, _ error) {
	for _, item := range units.List(text) {
		value, err := parse(item)
		if err != nil {
			return nil, err
		} else if value < 1 {
			return nil, errors.New("each must be at least 1")
		}
		values = append(values, value)
	}
	if len(values) == 0 {
		return nil, errors.New("give at least one")
	}
	return values, nil
}

func (b *benchmark) run(ctx context.Context, names []string) (err error) {
	if b.rounds < 1 || b.lineTasks < 1 || b.resultSize < 1 {
		return errors.New("-rounds, -line-tasks and -result-size must be at least 1")
	}
	for _, name := range names {
		if workloads[name] == nil {
			return fmt.Errorf("there is no workload %q; choose from lines, pipe, result and fetch", name)
		}
	}
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	for _, path := range []*string{&b.binary, &b.before, &b.dir} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	if b.dir, err = os.MkdirTemp(b.dir, "jobtracker-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, executor.RemoveAll(b.dir)) }()
	fmt.Printf("%d cores, %s/%s. Three servers with TLS and tokens. Memory is the peak of the largest process of each kind.\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	// One that fails costs the others nothing.
	for _, name := range names {
		if failure := workloads[name](b, ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return err
}

func spread(s bench.Summary) string {
	return fmt.Sprintf("%s (%s to %s)", bench.Figure(s.Median), bench.Figure(s.Min), bench.Figure(s.Max))
}

func speed(bytes int64, took time.Duration) string {
	return fmt.Sprintf("%s MB/s, in %.1f s", bench.Figure(float64(bytes)/1e6/took.Seconds()), took.Seconds())
}
