// Command demo runs a word count on a real cluster on loopback, and kills the leader while tasks run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/server/devcluster"
)

// Every start of a task adds a line to a file named for that task. A mapper stays alive after its work
// until the gate opens, so that the leader dies in mid-job however small the input or fast the machine.
const (
	mapper = `#!/bin/sh
echo $$ >>"$DEMO/starts/$mapreduce_task_id"
LC_ALL=C tr -cs A-Za-z '\n' || exit
touch "$DEMO/at-gate"
until [ -e "$DEMO/gate-open" ]; do sleep 0.05; done
`
	reducer = `#!/bin/sh
echo $$ >>"$DEMO/starts/$mapreduce_task_id"
LC_ALL=C exec uniq -c
`
)

func main() {
	binary := flag.String("binary", "bin/jobtracker", "the jobtracker program")
	input := flag.String("input", "", "a text file or a folder of them (default: part of Go's own source)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *binary, *input)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	out     io.Writer
	dir     string
	cluster *devcluster.Cluster
	client  *client.Client
}

func (d *demo) sayf(format string, args ...any) { fmt.Fprintf(d.out, "==> "+format+"\n", args...) }

func run(ctx context.Context, out io.Writer, binary, input string) (err error) {
	d := &demo{out: out}
	if d.dir, err = os.MkdirTemp("", "jobtracker-demo-"); err != nil {
		return err
	}
	defer os.RemoveAll(d.dir)
	if input == "" {
		input = filepath.Join(d.dir, "go-source.txt")
		if err := gatherGoSource(ctx, input); err != nil {
			return err
		}
	}
	want, size, err := countWords(input)
	if err != nil {
		return err
	}

	starting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	began := time.Now()
	d.cluster, err = devcluster.Start(starting, devcluster.Config{
		Binary: binary, Dir: filepath.Join(d.dir, "cluster"), Servers: 3, Nodes: 2, NodeFlags: []string{"--cpus", "2"},
	})
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, d.cluster.Close()); err == nil {
			d.sayf("Stopped every process.")
		}
	}()
	if d.client, err = client.New(client.Config{Servers: d.cluster.Addresses()}); err != nil {
		return err
	}
	defer d.client.Close()
	d.sayf("Started 3 servers and 2 node managers, each a process of its own, in %s.", units.Duration(time.Since(began)))
	d.sayf("Counting the words in %s of text.", units.Bytes(size))
	if err := d.countThroughFailover(ctx, binary, input, size); err != nil {
		return err
	}
	if err := d.checkStarts(); err != nil {
		return err
	}
	return d.checkOutput(want)
}

func (d *demo) countThroughFailover(ctx context.Context, binary, input string, size int64) error {
	mapperPath, reducerPath := filepath.Join(d.dir, "map.sh"), filepath.Join(d.dir, "reduce.sh")
	if err := errors.Join(
		os.Mkdir(filepath.Join(d.dir, "starts"), 0o755),
		os.WriteFile(mapperPath, []byte(mapper), 0o755),
		os.WriteFile(reducerPath, []byte(reducer), 0o755),
	); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	job := exec.CommandContext(ctx, binary, "streaming", "--servers", strings.Join(d.cluster.Addresses(), ","),
		"-D", "mapreduce.job.name=word count",
		"-D", "mapreduce.input.fileinputformat.input.dir.recursive=true",
		"-D", fmt.Sprint("mapreduce.job.maps=", min(2+size/(64<<10), 8)),
		// A speculative attempt is a second start on purpose, which the count could not tell from a restart.
		"-D", "mapreduce.map.speculative=false", "-D", "mapreduce.reduce.speculative=false",
		"-files", mapperPath+","+reducerPath, "-cmdenv", "DEMO="+d.dir, "-fs", "file:///",
		"-input", input, "-output", filepath.Join(d.dir, "output"),
		"-mapper", "map.sh", "-reducer", "reduce.sh", "-numReduceTasks", "4")
	job.Env = append(os.Environ(), "JOBTRACKER_CA=", "JOBTRACKER_TOKEN=", "JOBTRACKER_CONFIG="+os.DevNull)
	job.Stdout, job.Stderr = d.out, d.out
	if err := job.Start(); err != nil {
		return err
	}
	failover := make(chan error)
	go func() {
		err := d.killLeader(ctx)
		if err != nil {
			cancel()
		}
		failover <- err
	}()
	jobErr := job.Wait()
	cancel()
	switch err := <-failover; {
	case err != nil && !errors.Is(err, context.Canceled):
		return err
	case jobErr != nil:
		return fmt.Errorf("the job did not succeed: %w", jobErr)
	case err != nil:
		return errors.New("the job ended before the leader could be killed")
	}
	return nil
}

func (d *demo) killLeader(ctx context.Context) error {
	atGate := func() error {
		_, err := os.Stat(filepath.Join(d.dir, "at-gate"))
		return err
	}
	if loop.Until(ctx, 10*time.Millisecond, atGate) != nil {
		return ctx.Err()
	}
	leader, err := d.cluster.Leader(ctx)
	if err != nil {
		return err
	}
	running, err := os.ReadDir(filepath.Join(d.dir, "starts"))
	if err != nil {
		return err
	}
	killed := time.Now()
	leader.Kill()
	// Reserving an ID is a write, so its answer marks the end of the gap.
	if _, err := d.client.ReserveID(ctx, &api.ReserveJobIDRequest{}); err != nil {
		return err
	}
	gap := time.Since(killed)
	successor, err := d.cluster.Leader(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(d.out)
	d.sayf("Killed the leader, %s (process %d), with SIGKILL. Tasks running: %d.", leader.Name, leader.PID(), len(running))
	d.sayf("%s is the new leader. The gap, from the kill to the next acknowledged write, was %s.\n", successor.Name, units.Duration(gap))
	return os.WriteFile(filepath.Join(d.dir, "gate-open"), nil, 0o644)
}
