//go:build linux

package main

import (
	"context"
	"syscall"
)

const (
	servers = 3
	// slots is how many tasks may run at once.
	slots = 16
)

// system is something to measure.
type system struct {
	name string
	// version fails if the system cannot run here.
	version func() (string, error)
	// start returns a cluster that is ready, or leaves no process behind. With no workers, jobs only wait.
	start  func(ctx context.Context, dir string, workers bool) (cluster, error)
	trials []string
	// tasks is the size of array that takes it a few seconds.
	tasks int
	// slow systems, whose jobs take a second, get fewer samples.
	slow bool
}

// cluster is a running system. What else it can do decides which measures it gets.
type cluster interface{ close() }

type runner interface {
	// runJob submits a job whose tasks run /bin/true, and waits until all have succeeded.
	runJob(ctx context.Context, tasks int) error
}

type served interface{ serverPIDs() []int }

// replicated is three servers with an HTTP API.
type replicated interface {
	served
	// leader waits until a server leads.
	leader(ctx context.Context) (server int, err error)
	// submission is a durable write through a server.
	submission(server int) request
	// stop waits for the server to end, and restart does not wait for it to be ready.
	stop(ctx context.Context, server int, signal syscall.Signal) error
	restart(ctx context.Context, server int) error
}

// ready closes a cluster that did not start.
func ready(c cluster, err error) (cluster, error) {
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}
