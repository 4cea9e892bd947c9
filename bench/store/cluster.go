//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server/devcluster"
)

// cluster is one trial's.
type cluster struct {
	*devcluster.Cluster
	binary, dir string
	sdk         *client.Client
}

// trial lends a fresh cluster of two nodes with eight slots each, and leaves nothing of it.
func (b *benchmark) trial(ctx context.Context, binary string, use func(context.Context, *cluster) error) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, b.limit, fmt.Errorf("it took more than %v, which is -limit", b.limit))
	defer cancel()
	c := &cluster{binary: binary, dir: filepath.Join(b.dir, "trial")}
	defer func() { err = errors.Join(err, context.Cause(ctx), executor.RemoveAll(c.dir)) }()
	c.Cluster, err = devcluster.Start(ctx, devcluster.Config{Binary: binary, Dir: c.path("cluster"), Servers: 3, Nodes: 2, Secure: true, NodeFlags: []string{"--cpus", "8"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if c.sdk, err = client.New(c.ClientConfig()); err != nil {
		return err
	}
	defer c.sdk.Close()
	err = use(ctx, c)
	for _, member := range c.Members() {
		err = errors.Join(err, member.Crash())
	}
	return err
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

// cost is what one command took.
type cost struct {
	took      time.Duration
	peakBytes uint64
}

// command runs the command line, with none of this user's own settings.
func (c *cluster) command(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) (spent cost, _ error) {
	var said strings.Builder
	command := exec.CommandContext(ctx, c.binary, args...)
	command.Dir, command.Env = c.dir, append(c.Environ(), "HOME="+c.dir, "PATH="+os.Getenv("PATH"))
	command.Stdin, command.Stdout, command.Stderr = stdin, stdout, &said
	began := time.Now()
	if err := command.Start(); err != nil {
		return spent, err
	}
	// The figure that wait gives would count this process's memory too, which the child has until its exec.
	stopLooking := loop.Start(ctx, func(ctx context.Context) {
		for loop.Sleep(ctx, 20*time.Millisecond) {
			spent.peakBytes = max(spent.peakBytes, peakBytes(command.Process.Pid))
		}
	})
	err := command.Wait()
	took := time.Since(began)
	stopLooking()
	spent.took = took
	if err != nil {
		return spent, fmt.Errorf("jobtracker %s: %w\n%.2000s", strings.Join(args, " "), err, &said)
	}
	return spent, nil
}

// runJob submits a job, and waits for its success.
func (c *cluster) runJob(ctx context.Context, args ...string) (id string, took time.Duration, _ error) {
	began := time.Now()
	var printed strings.Builder
	if _, err := c.command(ctx, nil, &printed, append([]string{"submit"}, args...)...); err != nil {
		return "", 0, err
	}
	id = strings.TrimSpace(printed.String())
	_, err := c.command(ctx, nil, nil, "job", "wait", id)
	return id, time.Since(began), err
}

// killNodes leaves only the store to answer.
func (c *cluster) killNodes() {
	for _, node := range c.Nodes {
		node.Kill()
	}
}

// term rises with each election.
func (c *cluster) term(ctx context.Context) (term uint64, _ error) {
	status, err := c.sdk.Status(ctx, nil)
	for _, server := range status.GetServers() {
		term = max(term, server.GetTerm())
	}
	return term, err
}

// peakBytes is 0 for a process that has ended.
func peakBytes(pid int) uint64 {
	process, _ := procfs.NewProc(pid)
	status, _ := process.NewStatus()
	return status.VmHWM
}

// memory describes the peaks of a client, and of the members since they started.
func (c *cluster) memory(client cost) string {
	var server, manager, supervisor uint64
	for _, member := range c.Servers {
		server = max(server, peakBytes(member.PID()))
	}
	var managers []int
	for _, member := range c.Nodes {
		manager, managers = max(manager, peakBytes(member.PID())), append(managers, member.PID())
	}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && slices.Contains(managers, stat.PPID) {
			supervisor = max(supervisor, peakBytes(stat.PID))
		}
	}
	return fmt.Sprintf("MiB: client %d, server %d, node manager %d, supervisor %d", client.peakBytes>>20, server>>20, manager>>20, supervisor>>20)
}
