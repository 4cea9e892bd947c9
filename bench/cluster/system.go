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
	version    func() (string, error)
	newCluster func() cluster
	trials     []string
	// tasks is the size of array that takes it a few seconds.
	tasks int
	// slow systems, whose jobs take a second, get fewer samples.
	slow bool
}

// cluster is one throwaway instance of a system. What else it can do decides which measures it gets.
type cluster interface {
	// start waits until it is ready. With no workers, jobs only wait.
	start(ctx context.Context, dir string, workers bool) error
	// close leaves no process behind, also after a start that failed.
	close()
}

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
