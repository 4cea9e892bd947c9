//go:build linux

// Command workflow measures workflows and schedules through the SDK, and checks what they make.
// Each case gets a fresh, secure cluster of three servers and two nodes on loopback.
//
//	go run ./bench/workflow -binary bin/jobtracker
//	go run ./bench/workflow -only fire-held,idle -schedules 20000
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
	"syscall"
	"time"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server/devcluster"
)

type benchmark struct {
	binary, dir    string
	limit, idleFor time.Duration

	rounds, steps, chainSteps, schedules int
}

// cluster is one case's.
type cluster struct {
	*devcluster.Cluster
	sdk *client.Client
}

type measurement func(*benchmark, context.Context, *cluster) error

const allCases = "accept,chain,fire-held,fire-run,idle"

var cases = map[string]measurement{
	"accept": (*benchmark).accept, "chain": (*benchmark).chain, "fire-held": (*benchmark).fireHeld, "fire-run": (*benchmark).fireAndRun, "idle": (*benchmark).idle,
}

func main() {
	if err := measure(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measure() error {
	var b benchmark
	flag.StringVar(&b.binary, "binary", "bin/jobtracker", "the jobtracker program")
	flag.StringVar(&b.dir, "dir", os.TempDir(), "where to make the working folder")
	flag.DurationVar(&b.limit, "limit", 10*time.Minute, "the longest that one case may take")
	flag.IntVar(&b.rounds, "rounds", 5, "workflows of each shape in accept and chain")
	flag.IntVar(&b.steps, "steps", 1000, "steps of each workflow in accept")
	flag.IntVar(&b.chainSteps, "chain-steps", 100, "steps of each workflow in chain")
	flag.IntVar(&b.schedules, "schedules", 10_000, "schedules in fire-held, fire-run and idle")
	flag.DurationVar(&b.idleFor, "idle-for", 20*time.Second, "how long idle watches the leader, with schedules and without")
	only := flag.String("only", allCases, "the cases to run")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("it takes only flags, not %q", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return b.run(ctx, units.List(*only))
}

func (b *benchmark) run(ctx context.Context, names []string) (err error) {
	if b.rounds < 1 || b.chainSteps < 1 || b.schedules < 1 || b.steps < 3 || b.idleFor < time.Second {
		return errors.New("-rounds, -chain-steps and -schedules must be at least 1, -steps at least 3, and -idle-for at least 1s")
	}
	for _, name := range names {
		if cases[name] == nil {
			return fmt.Errorf("there is no case %q; choose from %s", name, allCases)
		}
	}
	for _, path := range []*string{&b.binary, &b.dir} {
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	fmt.Printf("%d cores, %s/%s. Three servers with TLS and tokens, and two nodes with eight slots each.\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	// One that fails costs the others nothing.
	for _, name := range names {
		if failure := b.trial(ctx, cases[name]); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return err
}

// trial lends a fresh cluster, and leaves nothing of it.
func (b *benchmark) trial(ctx context.Context, use measurement) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, b.limit, fmt.Errorf("it took more than %v, which is -limit", b.limit))
	defer cancel()
	dir, err := os.MkdirTemp(b.dir, "jobtracker-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, context.Cause(ctx), executor.RemoveAll(dir)) }()
	c := &cluster{}
	c.Cluster, err = devcluster.Start(ctx, devcluster.Config{Binary: b.binary, Dir: dir, Servers: 3, Nodes: 2, Secure: true, NodeFlags: []string{"--cpus", "8"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if c.sdk, err = client.New(c.ClientConfig()); err != nil {
		return err
	}
	defer c.sdk.Close()
	err = use(b, ctx, c)
	for _, member := range c.Members() {
		err = errors.Join(err, member.Crash())
	}
	return err
}

func count(n int) string { return bench.Figure(float64(n)) }

// spread describes some times in milliseconds.
func spread(times []time.Duration) string {
	var millis []float64
	for _, took := range times {
		millis = append(millis, float64(took)/float64(time.Millisecond))
	}
	s := bench.Summarize(millis)
	return fmt.Sprintf("%s ms (%s to %s)", bench.Figure(s.Median), bench.Figure(s.Min), bench.Figure(s.Max))
}
